"""Layers that Rockchip's importer makes of other operators, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from graphfit.graph import Graph, Node, Tensor
from graphfit.simulate.lowerings import Context, Lowered, between, like, lowering, whole_graph
from graphfit.simulate.lowerings.ort_patterns import LAYER_NORM_PARTS, as_layer_norm, find_gelu, next_node
from graphfit.simulate.lowerings.ort_removals import IS_NO_OP

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

# The one layer that stays on the CPU when the importer has rewritten the operator.
LEFT_AS = {"Reciprocal": "Div", "ReduceL2": "ReduceSum", "Scatter": "ScatterElements"}
LEFT_AS |= dict.fromkeys(("Flatten", "Squeeze", "Unsqueeze"), "Reshape")
# Orders of axes that it has layers for.
CHANNEL_SHUFFLE = (0, 2, 1, 3, 4)
PIXEL_SHUFFLE, PIXEL_UNSHUFFLE = (0, 1, 4, 2, 5, 3), (0, 1, 3, 5, 2, 4)


def _is_zero(tensor: Tensor) -> bool:
    return tensor.is_stored and tensor.shape in ((), (1,)) and tensor.scalar() == 0


@whole_graph("rknn-unread")
def remove_unread(plan: Plan, graph: Graph) -> None:
    """A product with 0 is folded first. Exporters keep an input that way."""
    for step in graph.nodes:
        is_zero = step.op in ("Cast", "Mul") and any(_is_zero(tensor) for tensor in step.inputs)
        if is_zero and step.output.is_static and not step.output.is_output:
            plan.remove(step)
            zeros = np.zeros(step.output.dims, step.output.dtype)
            step.output.is_constant, step.output.value, step.output.producer = True, zeros, None
    for step in graph.nodes[::-1]:
        plan.remove_if_unread(step)


@lowering("rknn-no-ops", roots=list(IS_NO_OP))
def remove_no_op(node: Node, context: Context) -> Lowered | None:
    if not IS_NO_OP[node.op](node):
        return None
    if not node.output.is_output or node.inputs[0].producer:
        return Lowered([node], forward=node.inputs[:1])
    return Lowered([node], [like(node, "Reshape", node.inputs[:1], node.outputs[:1])], refusals=[])


@lowering("rknn-gelu", roots=["Erf"], members=["Div", "Add", "Mul"], reach=3)
def fuse_gelu(erf: Node, context: Context) -> Lowered | None:
    found = find_gelu(erf)
    if found is None:
        return None
    x, nodes = found
    return Lowered(nodes, [like(nodes[0], "Gelu", [x], nodes[-1].outputs)], refusals=[])


@lowering("rknn-layer-norm", roots=["ReduceMean"], members=LAYER_NORM_PARTS, reach=5)
def fuse_layer_norm(mean: Node, context: Context) -> Lowered | None:
    return as_layer_norm(mean)


@lowering("rknn-glu", roots=["Split"], members=["Sigmoid", "Mul"], reach=2)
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


@lowering("rknn-patch-merging", roots=["Concat"], members=["Slice"], reach=2)
def fuse_patch_merging(concat: Node, context: Context) -> Lowered | None:
    """The four phases of an image, joined: Swin's patch merging, and YOLOv5's Focus."""
    slices, sources = dict[Node, None](), set()
    for tensor in concat.inputs:
        source = tensor
        while (cut := source.made_by("Slice")) and set(cut.arg("steps", [1])) == {2}:
            slices[cut], source = None, cut.inputs[0]
        sources.add(source if source.size == 4 * tensor.size else None)
    image = sources.pop()
    members = {concat, *slices}
    is_private = all(not cut.output.is_output and members.issuperset(cut.output.consumers) for cut in slices)
    if len(concat.inputs) != 4 or sources or image is None or image.rank != 4 or not is_private:
        return None
    return Lowered([concat, *slices], [like(concat, "SpaceToDepth", [image])], refusals=[])


@lowering("rknn-image-shuffles", roots=["Transpose"], members=["Reshape"])
def shuffle_as_convolution(transpose: Node, context: Context) -> Lowered | None:
    """ShuffleNet's channel shuffle, and a pixel shuffle. The Reshapes on either side go too."""
    split, merge = transpose.inputs[0].made_by("Reshape"), next_node(transpose, "Reshape")
    if not (split and merge and split.output.only_consumer):
        return None
    image, result, order = split.inputs[0], merge.output, tuple(transpose.arg("perm") or ())
    if not image.rank == result.rank == 4 or split.output.dims[-2:] != image.dims[2:]:
        return None
    is_channel_shuffle = order == CHANNEL_SHUFFLE and image.dims == result.dims
    if not is_channel_shuffle and order != PIXEL_SHUFFLE:
        return None
    return Lowered([transpose, split, merge], [like(transpose, "Conv", [image], [result])], refusals=[])


@lowering("rknn-shuffles", roots=["Transpose"])
def merge_shuffle(transpose: Node, context: Context) -> Lowered | None:
    """A Transpose on axes that a Reshape has just split joins those that stay together."""
    data = transpose.inputs[0]
    if data.rank <= 4 or not data.made_by("Reshape"):
        return None
    dims, order = data.dims, tuple(transpose.arg("perm") or reversed(range(data.rank)))
    places = {axis: place for place, axis in enumerate(axis for axis in range(data.rank) if dims[axis] > 1)}
    moved = [places[axis] for axis in order if axis in places]
    groups = 1 + sum(after != before + 1 for before, after in pairwise(moved))
    is_square_unshuffle = order == PIXEL_UNSHUFFLE and dims[0] == 1 and dims[2:4] == dims[4:]
    is_left = groups > 4 and order != PIXEL_SHUFFLE and not is_square_unshuffle
    note = f"{context.profile.name} transposes at most 4 groups of axes, and this Transpose has {groups}"
    return Lowered([transpose], [like(transpose)], refusals=[context.refusal(transpose, note)] * is_left)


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
    """And becomes a product of floats. The Cast back to bool is on the CPU, unless another undoes it."""
    is_undone = not node.output.is_output and all(reader.op == "Cast" for reader in node.output.consumers)
    if is_undone or context.support.refusals(node):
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
    refusals = context.support.refusals(node)
    return Lowered([node], [like(node, LEFT_AS[node.op])], refusals=refusals) if refusals else None
