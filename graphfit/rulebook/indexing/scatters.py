"""Operators that write elements by index."""

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import Term
from graphfit.rulebook.indexing._moves import constant_indices, places, put
from graphfit.rulebook.indexing.gathers import element_positions, nd_positions

COMBINE = {"none": None, "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@rule("resolve-constant-scatter", root=("Scatter", "ScatterElements", "ScatterND"), cures_only=True)
def resolve_constant_scatter(node: Node, build: Builder) -> Proposal:
    """Write a scatter with constant indices as Slices and Concats, or as a Gather from data and updates.

    This is how PyTorch exports `x[:, 2:4] = y`. Of several updates to one element the last wins; with a
    reduction, up to 8 are combined.
    """
    x, indices, updates = (Term(build, tensor) for tensor in node.inputs)
    combine = COMBINE[node.attrs.get("reduction", "none")]
    if combine and x.dtype.kind not in "fiu":
        return Skip(f"it combines values of type {x.dtype}")
    if node.op == "ScatterND":
        return put(x, nd_positions(x, indices), updates, combine).tensor
    return put(x, element_positions(x, indices, node.attrs["axis"]), updates, combine).tensor


@rule("resolve-tensor-scatter", root="TensorScatter", cures_only=True)
def resolve_tensor_scatter(node: Node, build: Builder) -> Proposal:
    """Write an update of a key or value cache at constant offsets as Slices and Concats."""
    cache, update = Term.of(node, build), Term.of(node, build, 1)
    axis = node.attrs["axis"] % cache.rank
    starts = np.array(node.arg("write_indices", [0] * cache.dims[0]))
    coordinates = list(np.indices(update.dims, sparse=True))
    written = coordinates[axis] + starts.reshape(coordinates[0].shape)
    if starts.min(initial=0) < 0 or (node.attrs["mode"] == "linear" and written.max() >= cache.dims[axis]):
        return Skip("it writes outside the cache")
    coordinates[axis] = written % cache.dims[axis]
    return put(cache, places(cache)[tuple(coordinates)], update).tensor


@rule("resolve-constant-unpool", root="MaxUnpool", cures_only=True)
def resolve_constant_unpool(node: Node, build: Builder) -> Proposal:
    """Write a MaxUnpool with constant indices as a Gather from its input and zeros."""
    x = Term.of(node, build)
    blank = x.zeros(node.arg("output_shape") or node.output.dims)
    return put(blank, constant_indices(Term.of(node, build, 1), blank.tensor.size), x).tensor
