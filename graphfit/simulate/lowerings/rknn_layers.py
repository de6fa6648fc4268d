"""Layers that Rockchip's importer makes of other operators, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphfit.graph import Graph, Node
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, whole_graph
from graphfit.simulate.lowerings.ort_patterns import find_gelu
from graphfit.simulate.lowerings.ort_removals import IS_NO_OP

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

# The one layer that stays on the CPU when the importer has rewritten the operator.
LEFT_AS = {"And": "Cast", "Reciprocal": "Div"} | dict.fromkeys(("Flatten", "Squeeze", "Unsqueeze"), "Reshape")


@whole_graph("rknn-unread")
def remove_unread(plan: Plan, graph: Graph) -> None:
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


@lowering("rknn-names", roots=list(LEFT_AS))
def rename(node: Node, context: Context) -> Lowered | None:
    refusals = context.support.refusals(node)
    return Lowered([node], [like(node, LEFT_AS[node.op])], refusals=refusals) if refusals else None
