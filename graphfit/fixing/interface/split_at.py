"""Cut a model in two at a tensor, and fix each part by itself.

This is for a model that is too large for the accelerator, or in which a size comes from the data. The
first part computes the tensor, and the outputs that do not depend on it. The second, `NAME.tail.onnx`, is
fed by name from the first's outputs and the original inputs. Each part returns the outputs that it computes.

`--shape` and `--pin` may name a tensor that passes between the parts, to make the later one static.
`A,B` cuts once, after both tensors. Repeat the flag for more parts: `NAME.part2.onnx` and so on lie between.
"""

from collections.abc import Sequence
from pathlib import Path

from graphfit.errors import InputError, suggest
from graphfit.fixing.interface.split_tail import Cut, cut_before, keep_first_part, keep_tail, working_nodes
from graphfit.formats import load
from graphfit.graph import Graph, Model, Node, Tensor
from graphfit.rewrite.boundary import drop_unused_inputs, fold_shapes, set_outputs
from graphfit.rewrite.editor import Editor

RULE = "split-at"
FLAG = "--split-at TENSOR"


def write_parts(model: Model, places: Sequence[str], paths: Sequence[Path]) -> None:
    """One more path than places. The model is used up."""
    order = {tensor: index for index, node in enumerate(model.graph.nodes) for tensor in node.outputs}
    in_turn = sorted(
        (_named(model, place) for place in places), key=lambda cut: max(map(order.__getitem__, cut))
    )
    for number, names in enumerate([[tensor.name for tensor in tensors] for tensors in in_turn]):
        rest = (
            paths[-1] if number == len(places) - 1 else paths[-1].with_name(f"rest{number}{paths[-1].suffix}")
        )
        _split(model, names, paths[number], rest)
        model = load(rest, name=model.name)


def _named(model: Model, place: str) -> list[Tensor]:
    """A node's name, as findings give it, stands for its output."""
    nodes = working_nodes(model.graph)
    known = {node.name: node.output for node in nodes} | {
        t.name: t for node in nodes for t in node.outputs if t
    }
    names = [place] if place in known else [name.strip() for name in place.split(",")]
    for name in names:
        if name not in known:
            problem = f"--split-at names '{name}', which no node of the main graph computes from the inputs"
            raise InputError(f"{model.name}: {problem}{suggest(name, known)}")
    return [known[name] for name in names]


def _split(model: Model, names: Sequence[str], first: Path, second: Path) -> None:
    editor, graph = Editor(model), model.graph
    fold_shapes(editor)
    cut = _cut_after(
        graph, [tensor for node in graph.nodes for tensor in node.outputs if tensor.name in names]
    )
    problem = f"{model.name}: --split-at {','.join(names)}"
    if cut is None:
        raise InputError(f"{problem}: that leaves one of the parts empty")
    if vague := [tensor.name for tensor in cut.tensors if tensor.dtype is None or tensor.shape is None]:
        raise InputError(
            f"{problem}: '{vague[0]}' would pass between the parts, and its type or rank is unknown"
        )
    start, later = editor.journal.position, [tensor for tensor in graph.outputs if tensor not in cut.tensors]
    keep_first_part(editor, cut)
    drop_unused_inputs(editor)
    model.dialect.write(model, first)
    editor.journal.seek(start)
    keep_tail(editor, cut)
    set_outputs(editor, later)
    drop_unused_inputs(editor)
    model.dialect.write(model, second)


def _cut_after(graph: Graph, tensors: Sequence[Tensor]) -> Cut | None:
    nodes = working_nodes(graph)
    before = _producers(nodes, set(tensors))
    reached = set(tensors)
    for node in nodes:
        if node not in before and not reached.isdisjoint(node.reads()):
            reached.update(node.outputs)
    # An output that needs nothing of the first part, such as a later layer's cache, would only be handed on.
    fed = {output for node in before for output in node.outputs}
    for node in nodes:
        if not fed.isdisjoint(node.reads()):
            fed.update(node.outputs)
    first = _producers(nodes, {*tensors, *(t for t in graph.outputs if t in fed and t not in reached)})
    return cut_before(graph, {node for node in nodes if node not in first})


def _producers(nodes: Sequence[Node], needed: set[Tensor]) -> set[Node]:
    found = set()
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            found.add(node)
            needed.update(node.reads())
    return found
