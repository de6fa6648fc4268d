"""Find the nodes on which a toolchain fails, by giving it ever smaller pieces of the model."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path

from graphfit.fixing.interface.split_tail import Cut, keep_tail
from graphfit.graph import Model, Node
from graphfit.rewrite.editor import Editor
from graphfit.runtimes import Placement

NEAR_A_NAMED_NODE = 6
LIKENESS = 0.6
COMPARED_CHARACTERS = 300


def nodes_at_fault(
    model: Model, failure: Placement, path: Path, place: Callable[[Path], Placement | None]
) -> list[Node]:
    """The shortest stretch found that fails as the whole does. `place` gives None once time is up."""
    nodes = [node for node in model.graph.nodes if not _only_reads_constants(node)]
    editor = Editor(model)

    @cache
    def fails(start: int, end: int) -> bool:
        answer = place(path) if _write_piece(editor, nodes[start:end], path) else None
        return answer is not None and _is_alike(answer, failure)

    start, end = _near_named_node(nodes, failure.error or "") or (0, len(nodes))
    if (start, end) != (0, len(nodes)) and not fails(start, end):
        start, end = 0, len(nodes)
    # Halves compile faster than the long stretches that a bisection of the ends would start with.
    while end - start > 1:
        half, quarter = (end - start + 1) // 2, (end - start) // 4
        starts = (start, end - half, start + quarter)
        if (found := next((each for each in starts if fails(each, each + half)), None)) is None:
            break
        start, end = found, found + half
    end = start + 1 + bisect_left(range(start + 1, end), True, key=lambda last: fails(start, last))
    start += bisect_left(range(start + 1, end), True, key=lambda first: not fails(first, end))
    return nodes[start:end]


def _only_reads_constants(node: Node) -> bool:
    return node.is_constant or all(tensor.is_constant for tensor in node.reads())


def _near_named_node(nodes: Sequence[Node], error: str) -> tuple[int, int] | None:
    words = set(re.split(r"[\s'\",()\[\]]+", error))
    for index, node in enumerate(nodes):
        if node.name in words or node.output.name in words:
            return max(0, index - NEAR_A_NAMED_NODE), min(len(nodes), index + NEAR_A_NAMED_NODE)
    return None


def _write_piece(editor: Editor, nodes: Sequence[Node], path: Path) -> bool:
    """False if the piece cannot stand alone, since the type or rank of a tensor at its edge is not known."""
    graph, journal, inside = editor.model.graph, editor.journal, dict.fromkeys(nodes)
    read = dict.fromkeys(tensor for node in nodes for tensor in node.reads())
    inputs = [
        t for t in read if t.producer and t.producer not in inside and not _only_reads_constants(t.producer)
    ]
    made = (tensor for node in nodes for tensor in node.outputs if tensor)
    outputs = [t for t in made if t.is_output or any(reader not in inside for reader in t.consumers)]
    if not outputs or any(tensor.dtype is None or tensor.shape is None for tensor in (*inputs, *outputs)):
        return False
    start = journal.position
    for tensor in (*graph.outputs, *outputs):
        journal.set(tensor, "is_output", tensor in outputs)
    journal.set(graph, "outputs", outputs)
    keep_tail(editor, Cut(inside, inputs))
    editor.model.dialect.write(editor.model, path)
    journal.seek(start)
    return True


def _is_alike(piece: Placement, whole: Placement) -> bool:
    """A piece may fail for a cause of its own, such as the type of an input that the cut has made."""
    if piece.loads or (piece.crashed, piece.timed_out) != (whole.crashed, whole.timed_out):
        return False
    first, second = (re.sub(r"\d+", "", each.error or "")[:COMPARED_CHARACTERS] for each in (piece, whole))
    return piece.timed_out or SequenceMatcher(None, first, second, autojunk=False).ratio() >= LIKENESS
