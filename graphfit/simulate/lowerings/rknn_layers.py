"""Layers that Rockchip's importer makes of other operators, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphfit.graph import Graph, Node, Tensor
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, whole_graph
from graphfit.simulate.lowerings.ort_patterns import find_gelu
from graphfit.simulate.lowerings.ort_removals import IS_NO_OP

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

# The one layer that stays on the CPU when the importer has rewritten the operator.
LEFT_AS = {"Reciprocal": "Div"} | dict.fromkeys(("Flatten", "Squeeze", "Unsqueeze"), "Reshape")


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
    return Lowered([node], [like(node, "Reshape", node.inputs[:1], node.outputs[:1])], refusals=[])


@lowering("rknn-gelu", roots=["Erf"], members=["Div", "Add", "Mul"], reach=3)
def fuse_gelu(erf: Node, context: Context) -> Lowered | None:
    found = find_gelu(erf)
    if found is None:
        return None
    x, nodes = found
    return Lowered(nodes, [like(nodes[0], "Gelu", [x], nodes[-1].outputs)], refusals=[])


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


@lowering("rknn-shuffles", roots=["Transpose"])
def merge_shuffle(transpose: Node, context: Context) -> Lowered | None:
    """A Transpose on axes that a Reshape has just split becomes layers on four axes."""
    data = transpose.inputs[0]
    if data.rank <= 4 or not data.made_by("Reshape"):
        return None
    is_left = data.rank > 5 and data.dim(0) > 1 and min(data.dims) > 1
    note = f"{context.profile.name} transposes a batch on {data.rank} axes on the CPU"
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


@lowering("rknn-names", roots=list(LEFT_AS))
def rename(node: Node, context: Context) -> Lowered | None:
    refusals = context.support.refusals(node)
    return Lowered([node], [like(node, LEFT_AS[node.op])], refusals=refusals) if refusals else None
