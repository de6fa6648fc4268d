"""Make a decoder that counts its cache to find a token's position read that from an input.

With the cache's length frozen, such positions are constants that start at that length. They are
absolute only where they pick a row of a table or become the angle of a rotation.
"""

from collections.abc import Callable

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder
from graphfit.rewrite.editor import Editor
from graphfit.rewrite.term import Term

LARGEST_OFFSET = 2  # Some tables keep their first rows for padding.
STEPS_TO_ANGLE = 8
POSITION_INPUT = {"Gather": 1, "Cast": 0, "com.microsoft.RotaryEmbedding": 1, "RotaryEmbedding": 3}


def read_positions_from(position: Callable[[], Tensor], editor: Editor, length: int, count: int) -> None:
    """`position` is called only if the model has a use for it."""
    graph = editor.model.graph
    for node in list(graph.nodes):
        build = Builder(graph)
        if node.op == "Slice" and (offset := _rows_offset(node, length, count)) is not None:
            rows = _like(Term(build, position()), (count,), offset)
            new = build.op("Gather", node.inputs[0], rows.tensor, axis=0)
        elif (old := _position_operand(node)) and (offset := _offset(old, length, count)) is not None:
            rows = _like(Term(build, position()), old.dims, offset).cast(old.dtype)
            new = build.again(node, *(rows.tensor if tensor is old else tensor for tensor in node.inputs))
        else:
            continue
        editor.replace({node.output: new}, build, node)
        editor.infer_again(new.consumers)  # They were constant.


def _like(position: Term, shape: tuple[int, ...], offset: int) -> Term:
    """All sequences of a batch were at one position in the original, if its tensor is of one row."""
    rows = position if position.tensor.size == np.prod(shape) else position.slice(0, 0, 1)
    return (rows + offset if offset else rows).reshape(shape)


def _is_table(tensor: Tensor) -> bool:
    return tensor.is_float and tensor.is_static and tensor.rank == 2 and not tensor.is_input


def _position_operand(node: Node) -> Tensor | None:
    if node.op == "Gather" and not (_is_table(node.inputs[0]) and node.attrs["axis"] == 0):
        return None
    if node.op == "Cast" and not (node.output.is_float and _becomes_angle(node.output)):
        return None
    return node.input(POSITION_INPUT[node.op]) if node.op in POSITION_INPUT else None


def _becomes_angle(tensor: Tensor) -> bool:
    readers = list(tensor.consumers) if tensor.is_constant else []
    for _ in range(STEPS_TO_ANGLE):
        if any(node.op in ("Sin", "Cos") for node in readers):
            return True
        readers = list(
            {after: None for node in readers if node.is_constant for after in node.output.consumers}
        )
    return False


def _offset(tensor: Tensor, length: int, count: int) -> int | None:
    if not tensor.is_constant or tensor.is_float or not tensor.size or tensor.size % count:
        return None
    offsets = np.unique(tensor.array().reshape(-1, count) - np.arange(count) - length)
    return int(offsets[0]) if len(offsets) == 1 and 0 <= offsets[0] <= LARGEST_OFFSET else None


def _rows_offset(node: Node, length: int, count: int) -> int | None:
    table = node.inputs[0]
    if not (node.is_constant and _is_table(table)) or node.output.dims != (count, table.dim(1)):
        return None
    offset = node.arg("starts")[0] - length
    return offset if node.arg("axes", [0]) == [0] and 0 <= offset <= LARGEST_OFFSET else None
