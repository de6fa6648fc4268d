"""Operators that read elements by index."""

import math
from collections.abc import Callable

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.views import keeps_scale
from graphfit.numerics.ranges import Ranges
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import MAX_CONSTANT, shape_of, shaped, storable, take_by_product, take_by_slices
from graphfit.rewrite.schedule import DROP_UNIFORM_LOOKUP
from graphfit.rewrite.term import (
    BOTH_FORMATS,
    FLOAT16_MAX,
    FLOAT16_WHOLE_NUMBERS,
    Term,
    is_dequantized,
)
from graphfit.rulebook.indexing._moves import constant_indices, pick, places, positions_of, take

GATHER_ND = ("GatherND", "GATHER_ND")
MAX_TABLE_ROWS = FLOAT16_WHOLE_NUMBERS


@rule("gather-to-slices", root="Gather", formats=BOTH_FORMATS, cures_only=True)
def gather_to_slices(node: Node, build: Builder) -> Proposal:
    """Write a Gather with constant indices as slices and a concatenation, if they form at most 64 runs."""
    return _constant_gather(node, build, take_by_slices)


@rule("tflite-gather-to-dense", root="Gather", formats=["tflite"], cures_only=True)
def gather_to_dense(node: Node, build: Builder) -> Proposal:
    """Write a GATHER with constant indices as a product with a matrix of zeros and ones.

    That is bit-exact on integers and finite floats, but spreads an infinity or NaN along the axis.
    """
    return _constant_gather(node, build, take_by_product)


def _constant_gather(
    node: Node, build: Builder, form: Callable[[Builder, Tensor, int, list[int]], Tensor]
) -> Tensor | None:
    data, axis = node.inputs[0], node.attrs["axis"] % node.inputs[0].rank
    if node.is_constant or not keeps_scale(node):
        return None
    indices = constant_indices(Term.of(node, build, 1), data.dim(axis)).ravel().tolist()
    return shaped(build, form(build, data, axis, indices), shape_of(node.output))


@rule(DROP_UNIFORM_LOOKUP, root=("Gather", "GatherElements", "GatherND"))
def drop_uniform_lookup(node: Node, build: Builder) -> Proposal:
    """Put a constant in place of a lookup in an integer table that holds one value, whatever the indices.

    RoBERTa reads its token types from such a table of zeros, by positions that it computes from the tokens.
    """
    table, result = node.inputs[0], node.output
    if node.is_constant or result.type_name not in ("int32", "int64") or not table.is_constant:
        return None
    if is_dequantized(result) or not table.size or np.ptp(values := table.array()):
        return None
    return build.constant(np.full(storable(result.dims), values.flat[0]))


@rule("plain-gather-indices", root="Gather", cures_only=True)
def plain_gather_indices(node: Node, build: Builder) -> Proposal:
    """Give a Gather a vector of int32 indices, and reshape its result. Constant ones count from the front.

    Narrowing loses nothing: an index that does not fit int32 is out of bounds. A lookup in a quantised table
    is left to `dequantize-table`, since a compiler that takes it as plain integers cannot dequantise them.
    """
    x, indices, axis = Term.of(node, build), Term.of(node, build, 1), node.attrs["axis"]
    if x.tensor.dim(axis) > np.iinfo(np.int32).max or is_dequantized(node.output):
        return None
    plain = indices.cast(np.int32)
    if indices.tensor.is_constant and (indices.tensor.array() < 0).any():
        plain = plain.like(constant_indices(indices, x.tensor.dim(axis)))
    if plain is not indices and (result := x.op("Gather", plain, axis=axis)).accepted:
        return result.tensor
    if plain is indices and indices.rank == 1:
        return None
    return x.op("Gather", plain.reshape([plain.tensor.size]), axis=axis).reshape(node.output.dims).tensor


@rule("lookup-to-matmul", root="Gather", cures_only=True, min_opset=11)
def lookup_to_matmul(node: Node, build: Builder) -> Proposal:
    """Look rows up in a small constant table by multiplying it with a one-hot matrix.

    The table must have at most 2048 rows, which float16 can count, and values within float16's range, since
    0 times infinity is NaN. An index that is out of bounds gives zeros instead of an error.
    """
    table, indices = Term.of(node, build), Term.of(node, build, 1)
    if not table.tensor.is_constant or not table.tensor.is_float or node.attrs["axis"] % table.rank:
        return None
    count = table.dims[0]
    if count > MAX_TABLE_ROWS or not Ranges()(table.tensor).within(-FLOAT16_MAX, FLOAT16_MAX):
        return Skip(f"{table.tensor.name} has too many rows, or values beyond float16")
    column = indices.cast(np.float32).reshape([indices.tensor.size, 1])
    hot = column.op("Equal", np.arange(count)).cast(table.dtype)
    if Ranges()(indices.tensor).low < 0:
        hot = hot + column.op("Equal", np.arange(-count, 0)).cast(table.dtype)
    return (hot @ table.tensor.array().reshape(count, -1)).reshape(node.output.dims).tensor


def element_positions(x: Term, indices: Term, axis: int) -> Array:
    """The flat positions that GatherElements reads, or that ScatterElements writes."""
    coordinates = list(np.indices(indices.dims, sparse=True))
    coordinates[axis] = constant_indices(indices, x.dims[axis])
    return positions_of(coordinates, x.dims)


def nd_positions(x: Term, indices: Term, batch_dims: int = 0) -> Array:
    """The flat positions, among the axes that they index, of the rows that GatherND or ScatterND moves."""
    depth = batch_dims + indices.dims[-1]
    values = constant_indices(indices, x.dims[batch_dims:depth])
    batches = np.indices(values.shape[:-1], sparse=True)[:batch_dims]
    return positions_of([*batches, *np.moveaxis(values, -1, 0)], x.dims[:depth])


@rule("resolve-constant-gather", root=("GatherElements", *GATHER_ND), formats=BOTH_FORMATS, cures_only=True)
def resolve_constant_gather(node: Node, build: Builder) -> Proposal:
    """Write a GatherElements or GatherND with constant indices as slices and a Concat, or as one Gather."""
    x, indices = Term.of(node, build), Term.of(node, build, 1)
    if node.is_constant or not keeps_scale(node):
        return None
    if node.op == "GatherElements":
        return pick(x, element_positions(x, indices, node.attrs["axis"])).tensor
    batch_dims = node.attrs.get("batch_dims", 0)
    rows, width = nd_positions(x, indices, batch_dims), math.prod(x.dims[batch_dims + indices.dims[-1] :])
    if rows.size * width > MAX_CONSTANT:
        return (
            take(x.reshape([x.tensor.size // width, width]), 0, rows.ravel()).reshape(node.output.dims).tensor
        )
    return pick(x, (rows[..., None] * width + np.arange(width)).reshape(node.output.dims)).tensor


@rule("plain-gather-nd", root="GatherND", cures_only=True)
def plain_gather_nd(node: Node, build: Builder) -> Proposal:
    """Give a GatherND a list of coordinates, no batch axes of size 1, and rows of one axis.

    Exporters write a deformable convolution with such batch axes, and with more axes than targets take.
    """
    x, indices, batch_dims = Term.of(node, build), Term.of(node, build, 1), node.attrs.get("batch_dims", 0)
    if math.prod(x.dims[:batch_dims]) != 1:
        return Skip("its batch axes hold more than one table")
    depth = batch_dims + indices.dims[-1]
    table = x.reshape([*x.dims[batch_dims:depth], math.prod(x.dims[depth:])])
    listed = indices.reshape([math.prod(indices.dims[:-1]), indices.dims[-1]])
    if table.tensor is x.tensor and listed.tensor is indices.tensor:
        return None
    return table.op("GatherND", listed).reshape(node.output.dims).tensor


@rule("gather-rows", root=("GatherElements", *GATHER_ND), formats=BOTH_FORMATS, cures_only=True)
def gather_rows(node: Node, build: Builder) -> Proposal:
    """Write a GatherElements or GatherND that only picks whole rows, by run-time indices, as a Gather.

    That is a GatherND with one coordinate, or a GatherElements whose indices are one vector repeated by
    Expand or Tile along every other axis, as a detector selects its best boxes.
    """
    x, indices = Term.of(node, build), Term.of(node, build, 1)
    if node.op in GATHER_ND:
        axis = node.attrs.get("batch_dims", 0)
        if indices.dims[-1] != 1 or not keeps_scale(node) or any(size != 1 for size in x.dims[:axis]):
            return None
    else:
        axis, repeat = node.attrs["axis"] % x.rank, indices.tensor.made_by("Expand", "Tile")
        if any(size != x.dims[other] for other, size in enumerate(indices.dims) if other != axis):
            return None
        count = indices.dims[axis]
        indices = Term.of(repeat, build) if repeat else indices
        aligned = (1,) * (x.rank - indices.rank) + indices.dims
        if not aligned[axis] == indices.tensor.size == count:
            return None
    return x.op("Gather", indices.reshape([indices.tensor.size]), axis=axis).reshape(node.output.dims).tensor


@rule("resolve-constant-compress", root="Compress")
def resolve_constant_compress(node: Node, build: Builder) -> Proposal:
    """Write a Compress with a constant condition as Slices and a Concat, or as one Gather."""
    x = Term.of(node, build)
    positions = np.compress(node.inputs[1].array(), places(x), node.attrs.get("axis"))
    return pick(x, positions).tensor if positions.size else None


@rule("resolve-reverse-sequence", root="ReverseSequence", cures_only=True)
def resolve_reverse_sequence(node: Node, build: Builder) -> Proposal:
    """Write a ReverseSequence with constant lengths as Slices and a Concat, or as one Gather."""
    x, lengths = Term.of(node, build), node.inputs[1].array()
    positions = places(x)
    by_batch = np.moveaxis(positions, (node.attrs["batch_axis"], node.attrs["time_axis"]), (0, 1))
    if not ((lengths >= 0) & (lengths <= by_batch.shape[1])).all():
        return Skip("a length is out of bounds")
    for sequence, length in zip(by_batch, lengths, strict=True):
        sequence[:length] = sequence[:length][::-1].copy()
    return pick(x, positions).tensor
