"""Operators that write elements by index."""

from functools import partial

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import along, best_form, storable
from graphfit.rewrite.term import FLOAT16_WHOLE_NUMBERS, Term, where
from graphfit.rulebook.indexing._moves import constant_indices, positions_of, put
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
        return put(x, nd_positions(x, indices), updates, combine, indices.dims[-1]).tensor
    return put(x, element_positions(x, indices, node.attrs["axis"]), updates, combine).tensor


@rule("resolve-tensor-scatter", root="TensorScatter", cures_only=True)
def resolve_tensor_scatter(node: Node, build: Builder) -> Proposal:
    """Write an update of a key or value cache at constant offsets as Slices and Concats."""
    cache, update = Term.of(node, build), Term.of(node, build, 1)
    axis = node.attrs["axis"] % cache.rank
    starts = np.array(node.arg("write_indices", [0] * cache.dims[0]))
    coordinates = list(np.indices(update.dims[: axis + 1], sparse=True))
    written = coordinates[axis] + starts.reshape(coordinates[0].shape)
    if starts.min(initial=0) < 0 or (node.attrs["mode"] == "linear" and written.max() >= cache.dims[axis]):
        return Skip("it writes outside the cache")
    coordinates[axis] = written % cache.dims[axis]
    return put(cache, positions_of(coordinates, cache.dims[: axis + 1]), update, depth=axis + 1).tensor


@rule("tensor-scatter-to-where", root="TensorScatter", cures_only=True)
def tensor_scatter_to_where(node: Node, build: Builder) -> Proposal:
    """Write the update of a key or value cache with one token, at a run-time position, as a Where.

    The mask compares the position with the number of each slot. A position beyond a linear cache writes
    nothing, instead of being an error.
    """
    cache, update, given = Term.of(node, build), Term.of(node, build, 1), node.input("write_indices")
    axis = node.attrs["axis"] % cache.rank
    if given is None or given.is_constant or update.dims[axis] != 1:
        return None
    position, count = Term(build, given), cache.dims[axis]
    if node.attrs["mode"] == "circular":
        position = position.op("Mod", count)
    position = position.reshape([given.size] + [1] * (cache.rank - 1))
    slots = along(np.arange(count), axis, cache.rank)

    def compared(dtype: type) -> Tensor:
        return position.cast(dtype).op("Equal", slots).tensor

    types = [np.int32, np.int64] + [np.float32] * (count <= FLOAT16_WHOLE_NUMBERS)
    mask = best_form(build, *(partial(compared, dtype) for dtype in types))
    return where(Term(build, mask), update, cache).tensor


@rule("resolve-constant-unpool", root="MaxUnpool", cures_only=True)
def resolve_constant_unpool(node: Node, build: Builder) -> Proposal:
    """Write a MaxUnpool with constant indices as a Gather from its input and zeros."""
    x = Term.of(node, build)
    blank = x.zeros(storable(node.arg("output_shape") or node.output.dims))
    return put(blank, constant_indices(Term.of(node, build, 1), blank.tensor.size), x).tensor
