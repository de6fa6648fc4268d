"""Read and replace the weights of a float ONNX model."""

from collections.abc import Mapping

from graphfit.graph import Array, Model, Node, Tensor
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Editor


def set_constants(model: Model, values: Mapping[Tensor, Array]) -> None:
    build = Builder(model.graph)
    Editor(model).replace({old: build.constant(new, old.dtype) for old, new in values.items()}, build)


def owns_constants(node: Node) -> bool:
    """Whether its inputs after the first are stored, and no other node reads them."""
    operands = [tensor for tensor in node.inputs[1:] if tensor]
    return bool(operands) and all(each.is_stored and each.only_consumer is node for each in operands)


def is_plain_layer(node: Node) -> bool:
    """A convolution or a dense layer with float weights of its own."""
    if node.op not in ("Conv", "Gemm", "MatMul") or not owns_constants(node) or node.inputs[0].is_constant:
        return False
    weights, bias = node.inputs[1], node.input(2)
    if weights.type_name != "float32" or (node.op != "Conv" and weights.rank != 2) or not weights.size:
        return False
    is_scaled = any(node.attrs.get(name, 1.0) != 1.0 for name in ("alpha", "beta"))
    has_row_bias = bias is None or bias.dims == (weights.dims[0 if _has_rows(node) else 1],)
    return has_row_bias and not is_scaled and not node.attrs.get("transA")


def _has_rows(node: Node) -> bool:
    return node.op == "Conv" or bool(node.attrs.get("transB"))


def as_filters(node: Node, weights: Array) -> Array:
    """A layer's weights as (group, output, input, tap)."""
    rows = weights if _has_rows(node) else weights.T
    groups = node.attrs.get("group", 1)
    return rows.reshape(groups, len(rows) // groups, rows.shape[1], -1)


def as_stored(node: Node, filters: Array) -> Array:
    shape = node.inputs[1].dims
    return filters.reshape(shape) if _has_rows(node) else filters.reshape(shape[::-1]).T.copy()
