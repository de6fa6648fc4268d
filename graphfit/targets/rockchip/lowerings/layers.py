"""Layers that Rockchip's importer makes of other operators, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphfit.graph import Graph, Node, Tensor
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import Context, Lowered, between, like, lowering, whole_graph
from graphfit.simulate.lowerings.ort_patterns import as_layer_norm, find_gelu, next_node
from graphfit.targets.rockchip.facts import CHANNEL_GROUP

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

# The one layer that stays on the CPU when the importer has rewritten the operator.
LEFT_AS = {
    **dict.fromkeys(("Flatten", "Squeeze", "Unsqueeze"), "Reshape"),
    "Gemm": "Transpose",
    "MatMul": "Einsum",
    "Neg": "Mul",
    "Reciprocal": "Div",
    "ReduceL2": "ReduceSum",
    "Scatter": "ScatterElements",
    "Softmax": "exSoftmax13",
    "Upsample": "Resize",
}


def _fails(refusals: list[Refusal]) -> bool:
    return any(refusal.effect == "fail" for refusal in refusals)


@lowering("rknn-gelu", roots=["Erf"])
def fuse_gelu(erf: Node, context: Context) -> Lowered | None:
    """A spelled-out GELU is one layer."""
    found = find_gelu(erf)
    if found is None:
        return None
    x, nodes = found
    return Lowered(nodes, [like(nodes[0], "Gelu", [x], nodes[-1].outputs)], refusals=[])


@lowering("rknn-layer-norm", roots=["ReduceMean"])
def fuse_layer_norm(mean: Node, context: Context) -> Lowered | None:
    """A spelled-out layer norm is one layer."""
    return as_layer_norm(mean)


@lowering("rknn-one-group", roots=["InstanceNormalization"])
def fuse_group_norm(norm: Node, context: Context) -> Lowered | None:
    """PyTorch's GroupNorm, which flattens the image and restores it, if a group's channels come in eights."""
    flatten, restore = norm.inputs[0].made_by("Reshape"), next_node(norm, "Reshape")
    if not (flatten and restore and flatten.output.only_consumer) or context.support.refusals(norm):
        return None
    image = flatten.inputs[0]
    batch, groups = norm.output.dims[:2]
    is_aligned = groups == 1 or (image.rank > 2 and image.dim(1) % (groups * CHANNEL_GROUP) == 0)
    if batch != 1 or not is_aligned or image.dims != restore.output.dims:
        return None
    fused = like(norm, "GroupNormalization", [image], restore.outputs)
    return Lowered([norm, flatten, restore], [fused], refusals=[])


@lowering("rknn-gemm-rows", roots=["Gemm"])
def unflatten_rows(gemm: Node, context: Context) -> Lowered | None:
    """A Gemm between Reshapes, as onnxsim leaves a Linear layer, is the MatMul that it was."""
    flatten, restore = gemm.inputs[0].made_by("Reshape"), next_node(gemm, "Reshape")
    if not (flatten and restore) or gemm.arg("transA") or context.support.refusals(gemm):
        return None
    data = flatten.inputs[0]
    if data.rank not in (3, 4) or data.dim(-1) != gemm.inputs[0].dim(-1):
        return None
    product = between(gemm.output, (*data.dims[:-1], gemm.output.dim(-1)))
    into = [
        like(gemm, "MatMul", [data, gemm.inputs[1]], [product]),
        like(restore, inputs=[product, restore.inputs[1]]),
    ]
    return Lowered([gemm, restore], into, shared=[flatten], refusals=[])


def _layer_input(result: Tensor) -> Tensor | None:
    """What the dense layer that makes `result` reads, past the scales and shifts that are folded into it."""
    has_layer = False
    while result.only_consumer and (step := result.made_by("Add", "BatchNormalization", "Gemm", "MatMul")):
        fed, is_layer = [t for t in step.inputs if t and not t.is_constant], step.op in ("Gemm", "MatMul")
        if len(fed) != 1 or (is_layer and (has_layer or fed[0] is not step.inputs[0])):
            break
        result, has_layer = fed[0], has_layer or is_layer
    return result if has_layer else None


@lowering("rknn-added-layers", roots=["Add"])
def added_layers(add: Node, context: Context) -> Lowered | None:
    """It fails on the sum of two dense layers that read one tensor, as a distilled classifier's heads do."""
    first, second = map(_layer_input, add.inputs)
    if first is None or first is not second:
        return None
    note = f"{context.profile.name} fails on the sum of two dense layers that read one tensor, with TypeError"
    return Lowered([add], [like(add)], refusals=[context.refusal(add, note, fails=True)])


@lowering("rknn-glu", roots=["Split"])
def fuse_glu(split: Node, context: Context) -> Lowered | None:
    """The first half, gated by the second."""
    value, *rest = split.outputs
    gate, product = rest[0].only_consumer if len(rest) == 1 else None, value.only_consumer
    if not (gate and product and gate.op == "Sigmoid" and product.op == "Mul"):
        return None
    if gate.output.only_consumer is not product or value.dims != gate.output.dims or value.rank > 4:
        return None
    fused = like(split, "GLU", split.inputs[:1], product.outputs, {"axis": split.arg("axis", 0)})
    return Lowered([split, gate, product], [fused], refusals=[])


@lowering("rknn-one-pixel", roots=["Resize"])
def stretch_one_pixel(resize: Node, context: Context) -> Lowered | None:
    """As after a global pool. The mode makes no difference then."""
    is_pixel = resize.inputs[0].dims[2:] == (1, 1) and not _fails(context.support.refusals(resize))
    return Lowered([resize], [like(resize)], refusals=[]) if is_pixel else None


@lowering("rknn-einsum", roots=["Einsum"])
def einsum_as_product(einsum: Node, context: Context) -> Lowered | None:
    """A product with a constant matrix becomes a Conv, along whichever axis."""
    data, *others = einsum.inputs
    if len(others) != 1 or not others[0].is_constant or others[0].rank != 2:
        return None
    is_dense = data.is_float and data.is_static and data.rank == einsum.output.rank <= 4
    return Lowered([einsum], [like(einsum)], refusals=[]) if is_dense else None


@lowering("rknn-and", roots=["And"])
def and_as_product(node: Node, context: Context) -> Lowered | None:
    """And becomes a product of floats. The Cast back to bool may be on the CPU, unless another undoes it."""
    is_undone = not node.output.is_output and all(reader.op == "Cast" for reader in node.output.consumers)
    if is_undone or context.support.refusals(node):
        return None
    product = between(node.output, node.output.dims)
    product.dtype = np.dtype(np.float32)
    if not context.support.refusals(like(node, "Cast", [product])):
        return None
    note = f"{context.profile.name} computes And on floats, and casts the result to bool on the CPU"
    return Lowered([node], [like(node, "Cast")], refusals=[context.refusal(node, note)])


@whole_graph("rknn-and-casts")
def cast_for_and(plan: Plan, graph: Graph) -> None:
    """Each operand of an And is cast to float on the NPU, straight after the comparison that makes it."""
    for step in graph.nodes:
        origin = plan.listed[step][0]
        for index, mask in enumerate(step.inputs if origin.op == "And" else ()):
            if mask.producer and mask.is_static and plan.is_accepted(origin):
                cast = like(step, "Cast", [mask], [between(mask, mask.dims)])
                plan.insert(cast, origin, mask.producer.order + 1)
                plan.verdicts[cast] = []
                plan.rewire(step, index, cast.output)


@lowering("rknn-names", roots=list(LEFT_AS))
def rename(node: Node, context: Context) -> Lowered | None:
    """A refused operator is listed under the name that the compiler gives it."""
    refusals = context.support.refusals(node)
    if not refusals or _fails(refusals):
        return None
    return Lowered([node], [like(node, LEFT_AS[node.op])], refusals=refusals)
