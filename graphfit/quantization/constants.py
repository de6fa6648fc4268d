"""Read and replace the weights of a float model."""

from collections.abc import Mapping

import numpy as np

from graphfit.graph import Array, Model, Node, Tensor
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Editor

#: The axes of each layer's weights, from the output's to the input's and then the window's.
WEIGHT_AXES = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "FULLY_CONNECTED": (0, 1),
    "MatMul": (1, 0),
}


def set_constants(model: Model, values: Mapping[Tensor, Array]) -> None:
    build = Builder(model.graph)
    Editor(model).replace({old: build.constant(new, old.dtype) for old, new in values.items()}, build)


def owns_constants(node: Node) -> bool:
    """Whether its inputs after the first are stored, and no other node reads them."""
    operands = [tensor for tensor in node.inputs[1:] if tensor]
    return bool(operands) and all(each.is_stored and each.only_consumer is node for each in operands)


def is_plain_layer(node: Node) -> bool:
    """A convolution or a dense layer with float weights of its own."""
    if (
        node.op not in ("Conv", "Gemm", *WEIGHT_AXES)
        or not owns_constants(node)
        or node.inputs[0].is_constant
    ):
        return False
    weights, bias = node.inputs[1], node.input(2)
    if weights.type_name != "float32" or weights.rank != len(_axes(node)) or not weights.size:
        return False
    if node.op == "FULLY_CONNECTED" and (node.inputs[0].shape or (0,))[-1] != weights.dims[1]:
        return False
    is_scaled = any(node.attrs.get(name, 1.0) != 1.0 for name in ("alpha", "beta"))
    has_row_bias = bias is None or bias.dims == (weights.dims[_axes(node)[0]],)
    return has_row_bias and not is_scaled and not node.attrs.get("transA")


def channel_axis(node: Node) -> int:
    return 1 if node.op in ("Conv", "MaxPool") else -1


def _axes(node: Node) -> tuple[int, ...]:
    if node.op == "Gemm":
        return (0, 1) if node.attrs.get("transB") else (1, 0)
    return WEIGHT_AXES.get(node.op) or tuple(range(node.inputs[1].rank))


def window_of(node: Node) -> tuple[int, ...]:
    return tuple(node.inputs[1].dims[axis] for axis in _axes(node)[2:])


def as_filters(node: Node, weights: Array) -> Array:
    """A layer's weights as (group, output, input, tap)."""
    rows = weights.transpose(_axes(node))
    groups = (
        node.inputs[0].dim(-1) // rows.shape[1] if node.op.endswith("_2D") else node.attrs.get("group", 1)
    )
    return rows.reshape(groups, len(rows) // groups, rows.shape[1], -1)


def as_stored(node: Node, filters: Array) -> Array:
    rows = filters.reshape([node.inputs[1].dims[axis] for axis in _axes(node)])
    return np.ascontiguousarray(rows.transpose(np.argsort(_axes(node))))
