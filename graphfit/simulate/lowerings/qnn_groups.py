"""Patterns that the QNN provider takes as a whole, although it would refuse some of their nodes."""

from __future__ import annotations

from graphfit.graph import Node
from graphfit.simulate.lowerings import Context, Lowered, like, lowering
from graphfit.simulate.lowerings.ort_patterns import find_gelu, next_node


@lowering("qnn-gelu", roots=["Erf"], members=["Div", "Add", "Mul"], reach=3)
def group_gelu(erf: Node, context: Context) -> Lowered | None:
    found = find_gelu(erf)
    if found is None:
        return None
    x, nodes = found
    gelu = like(erf, "Gelu", [x], nodes[-1].outputs, {"approximate": "none"})
    return None if context.support.refusals(gelu) else Lowered(nodes, [gelu], is_group=True)


@lowering("qnn-rank-6", roots=["Transpose"], members=["Reshape"])
def group_rank_6_transpose(transpose: Node, context: Context) -> Lowered | None:
    """Reshape, Transpose and Reshape run at rank 5 if the Transpose leaves an axis of size 1 in place."""
    split, merge = transpose.inputs[0].made_by("Reshape"), next_node(transpose, "Reshape")
    if split is None or merge is None or split.output.only_consumer is None or split.output.rank != 6:
        return None
    perm = transpose.attrs.get("perm", ())
    if not any(split.output.dims[axis] == 1 for place, axis in enumerate(perm) if place == axis):
        return None
    whole = like(merge, inputs=[split.inputs[0], merge.inputs[1]])
    if context.support.refusals(whole) or not split.inputs[1].is_constant:
        return None
    return Lowered([split, transpose, merge], [whole], is_group=True)
