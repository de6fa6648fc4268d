"""Repeat the keys or values that all heads of an attention share, by joining copies of them.

A compiler that broadcasts them on the CPU then finds one for each head.
"""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule

MOST_HEADS = 32


@rule("repeat-shared-heads", root="MatMul", cures_only=True)
def repeat_shared_heads(product: Node, build: Builder) -> Proposal:
    each, shared = product.inputs
    if shared.is_constant or not each.rank == shared.rank == 4:
        return None
    if shared.dim(1) != 1 or not 1 < each.dim(1) <= MOST_HEADS:
        return None
    return build.op("MatMul", each, build.op("Concat", *[shared] * each.dim(1), axis=1))
