"""Small patterns that ONNX Runtime turns into one standard operator."""

from __future__ import annotations

import math

from graphfit.graph import Node, Tensor
from graphfit.simulate.lowerings import Context, Lowered, like, lowering


def next_node(node: Node | None, *ops: str) -> Node | None:
    """The one reader of the node's output, if it is one of these operators."""
    reader = node.output.only_consumer if node else None
    return reader if reader and reader.op in ops else None


def other_input(node: Node, known: Tensor) -> Tensor:
    return node.inputs[node.inputs[0] is known]


def holds(tensor: Tensor, value: float) -> bool:
    is_single = tensor.is_constant and tensor.size == 1
    return is_single and math.isclose(tensor.scalar(), value, rel_tol=1e-3)


def find_gelu(erf: Node) -> tuple[Tensor, list[Node]] | None:
    """The input and the nodes of x * 0.5 * (1 + erf(x / sqrt(2))), the last node last."""
    scale, add = erf.inputs[0].made_by("Div"), next_node(erf, "Add")
    product = next_node(add, "Mul")
    if scale is None or add is None or product is None or next_node(scale, "Erf") is None:
        return None
    if not holds(scale.inputs[1], math.sqrt(2)) or not holds(other_input(add, erf.output), 1):
        return None
    x, factor = scale.inputs[0], other_input(product, add.output)
    if factor is x:
        half = next_node(product, "Mul")
        is_gelu = half is not None and holds(other_input(half, product.output), 0.5)
        return (x, [scale, erf, add, product, half]) if half and is_gelu else None
    half = factor.made_by("Mul")
    is_gelu = half is not None and x in half.inputs and holds(other_input(half, x), 0.5)
    return (x, [scale, erf, add, half, product]) if half and is_gelu and factor.only_consumer else None


@lowering("ort-gelu", roots=["Erf"])
def fuse_gelu(erf: Node, context: Context) -> Lowered | None:
    """A spelled-out GELU is fused, from opset 20."""
    found = find_gelu(erf) if erf.graph.dialect.opset >= 20 else None
    if found is None:
        return None
    x, nodes = found
    return Lowered(nodes, [like(nodes[0], "Gelu", [x], nodes[-1].outputs, {"approximate": "none"})])


def find_layer_norm(mean: Node) -> tuple[list[Tensor], list[Node], int] | None:
    """The inputs, the nodes and the first axis of a layer normalisation that starts at this ReduceMean."""
    x, centre = mean.inputs[0], next_node(mean, "Sub")
    if centre is None or centre.inputs[0] is not x or len(centre.output.consumers) != 2:
        return None
    square = next((node for node in centre.output.consumers if node.op == "Pow"), None)
    chain = [mean, centre]
    node = square
    for following in ("ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add", ""):
        if node is None:
            return None
        chain.append(node)
        node = next_node(node, following)
    *_, divide, scale, shift = chain
    axes = sorted(axis % x.rank for axis in mean.arg("axes", []))
    if divide.inputs[0] is not centre.output or not axes or axes != list(range(axes[0], x.rank)):
        return None
    weights = [other_input(scale, divide.output), other_input(shift, scale.output)]
    if not all(tensor.is_constant and tensor.rank == len(axes) for tensor in weights):
        return None
    return [x, *weights], chain, axes[0] - x.rank


@lowering("ort-layer-norm", roots=["ReduceMean"])
def fuse_layer_norm(mean: Node, context: Context) -> Lowered | None:
    """A spelled-out layer norm is fused, from opset 17."""
    return as_layer_norm(mean) if mean.graph.dialect.opset >= 17 else None


def as_layer_norm(mean: Node) -> Lowered | None:
    found = find_layer_norm(mean)
    if found is None:
        return None
    inputs, nodes, axis = found
    attrs = {"axis": axis, "epsilon": 1e-5, "stash_type": 1}
    return Lowered(nodes, [like(mean, "LayerNormalization", inputs, nodes[-1].outputs, attrs)])


@lowering("ort-relu-clip", roots=["Clip"])
def fuse_relu_into_clip(clip: Node, context: Context) -> Lowered | None:
    """A Relu before a Clip becomes its lower bound."""
    relu, low = clip.inputs[0].made_by("Relu"), clip.input("min")
    if relu is None or relu.output.only_consumer is not clip or (low and not low.is_constant):
        return None
    return Lowered([clip, relu], [like(clip, inputs=[relu.inputs[0], *clip.inputs[1:]])])


@lowering("ort-not-where", roots=["Where"])
def fold_not_into_where(where: Node, context: Context) -> Lowered | None:
    """A Not before a Where swaps its branches instead."""
    condition, chosen, otherwise = where.inputs
    negation = condition.made_by("Not")
    if negation is None or condition.only_consumer is not where:
        return None
    return Lowered([where, negation], [like(where, inputs=[negation.inputs[0], otherwise, chosen])])


@lowering("ort-div-mul", roots=["Div"])
def fuse_reciprocal_into_division(divide: Node, context: Context) -> Lowered | None:
    """1 / x * y becomes y / x."""
    product = next_node(divide, "Mul")
    if product is None or not holds(divide.inputs[0], 1) or product.inputs[0] is product.inputs[1]:
        return None
    fused = like(
        divide, inputs=[other_input(product, divide.output), divide.inputs[1]], outputs=product.outputs
    )
    fused.order = product.order
    return Lowered([divide, product], [fused])
