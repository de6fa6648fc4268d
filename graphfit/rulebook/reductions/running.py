"""Compute CumSum or CumProd by adding or multiplying ever further shifted copies.

After the step with shift s, each element holds the total of the 2 * s elements up to it, so an axis of n
takes log2(n) steps. A product with a triangular matrix would be shorter, but its zeros would turn one
infinite element into NaN everywhere.
"""

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import storable, with_size
from graphfit.rewrite.term import Term, concat


@rule("cumulate-by-doubling", root=("CumProd", "CumSum"), cures_only=True)
def cumulate_by_doubling(node: Node, build: Builder) -> Proposal:
    x = Term.of(node, build)
    axis = np.asarray(node.arg("axis")).item() % x.rank
    size, (op, neutral) = x.dims[axis], ("Add", 0) if node.op == "CumSum" else ("Mul", 1)
    if x.tensor.size == 0:
        return None

    def shifted(data: Term, distance: int) -> Term:
        filler = data.like(np.full(storable(with_size(data.dims, axis, distance)), neutral))
        if distance == size:
            return filler
        if node.attrs["reverse"]:
            return concat([data.slice(axis, distance, size), filler], axis)
        return concat([filler, data.slice(axis, 0, size - distance)], axis)

    if node.attrs["exclusive"]:
        x = shifted(x, 1)
    for step in range((size - 1).bit_length()):
        x = x.op(op, shifted(x, 2**step))
    return x.tensor
