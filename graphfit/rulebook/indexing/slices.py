"""Slices and splits."""

from itertools import accumulate, pairwise

import numpy as np

from graphfit.graph import Node, Unknown
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import around, cut, with_size
from graphfit.rewrite.term import Term, concat
from graphfit.rulebook.indexing._moves import sliced

MAX_PIECES = 64


def slice_ranges(node: Node) -> dict[int, range]:
    """The indices that a Slice keeps, for each axis that it changes."""
    data, starts = node.inputs[0], node.arg("starts")
    axes, steps = node.arg("axes", range(len(starts))), node.arg("steps", [1] * len(starts))
    kept = {}
    for axis, start, end, step in zip(axes, starts, node.arg("ends"), steps, strict=True):
        size = data.dim(axis)
        if step == 0 or (step < 0 and end >= np.iinfo(np.int32).max):
            raise Unknown(f"runtimes disagree on what {node.name} keeps")
        start, end = start + size * (start < 0), end + size * (end < 0)
        last = size if step > 0 else size - 1
        indices = range(min(max(start, 0), last), min(max(end, 0 if step > 0 else -1), last), step)
        if indices != range(size):
            kept[axis % data.rank] = indices
    return kept


def _slice(x: Term, kept: dict[int, range]) -> Term:
    if not all(kept.values()):
        return x.zeros([len(kept.get(axis, range(size))) for axis, size in enumerate(x.dims)])
    return Term(x.build, cut(x.build, x.tensor, kept))


@rule("merge-slices", root="Slice")
def merge_slices(node: Node, build: Builder) -> Proposal:
    """Merge two Slices in a row into one. Drop a Slice that keeps everything, and fold one that keeps
    nothing.

    A Slice that reverses an axis keeps its shape but is no such case.
    """
    kept, first = slice_ranges(node), node.inputs[0].made_by("Slice")
    if first is None or not kept or not all(kept.values()):
        return None if kept and all(kept.values()) else _slice(Term.of(node, build), kept).tensor
    merged = slice_ranges(first)
    for axis, inner in kept.items():
        outer = merged.get(axis, range(first.output.dim(axis)))
        start, step = outer[inner.start], outer.step * inner.step
        merged[axis] = range(start, start + step * len(inner), step)
    return _slice(Term.of(first, build), merged).tensor


@rule("slice-of-concat", root="Slice")
def slice_of_concat(node: Node, build: Builder) -> Proposal:
    """Slice one input of a Concat instead of its result, if nothing is kept of the others."""
    join = node.inputs[0].made_by("Concat")
    if join is None:
        return None
    axis, kept, offset = join.attrs["axis"] % join.output.rank, slice_ranges(node), 0
    indices = kept.get(axis)
    for part in join.inputs:
        span = range(offset, offset + part.dim(axis))
        if indices and indices[0] in span and indices[-1] in span:
            inside = range(indices.start - offset, indices.stop - offset, indices.step)
            return _slice(Term(build, part), {**kept, axis: inside}).tensor
        offset = span.stop
    return None


@rule("slice-one-axis-at-a-time", root="Slice", cures_only=True)
def slice_one_axis_at_a_time(node: Node, build: Builder) -> Proposal:
    """Write a Slice as one for each axis, with bounds that count from the front and lie within the axis."""
    x = Term.of(node, build)
    for axis, indices in slice_ranges(node).items():
        x = _slice(x, {axis: indices})
    return x.tensor


@rule("slice-to-gather", root="Slice", cures_only=True)
def slice_to_gather(node: Node, build: Builder) -> Proposal:
    """Write a Slice that steps or runs backwards as a Gather with constant indices."""
    x, kept = Term.of(node, build), slice_ranges(node)
    if all(indices.step == 1 for indices in kept.values()) or not all(kept.values()):
        return None
    for axis, indices in kept.items():
        x = _slice(x, {axis: indices}) if indices.step == 1 else x.gather(axis, np.array(indices))
    return x.tensor


@rule("unstride-slice", root="Slice", cures_only=True)
def unstride_slice(node: Node, build: Builder) -> Proposal:
    """Write a Slice that steps or runs backwards with Slices that do neither.

    Every n-th element is the first column of the axis folded into rows of n. An axis is reversed by joining
    its pieces in the opposite order, in two rounds if it has more than 64.
    """
    x, kept = Term.of(node, build), slice_ranges(node)
    if all(indices.step == 1 for indices in kept.values()) or not all(kept.values()):
        return None
    for axis, indices in kept.items():
        x = (
            _every_nth(x, axis, indices)
            if indices.step > 0
            else _reverse(_every_nth(x, axis, indices[::-1]), axis)
        )
    return x.tensor


def _every_nth(x: Term, axis: int, indices: range) -> Term:
    start, step, count, size = indices.start, indices.step, len(indices), x.dims[axis]
    if step == 1 or count == 1:
        return x.slice(axis, start, start + count)
    if count * step > size:
        return concat([_every_nth(x, axis, indices[:-1]), x.slice(axis, indices[-1], indices[-1] + 1)], axis)
    origin = min(start, size - count * step)
    rows = x.slice(axis, origin, origin + count * step).reshape(_folded(x, axis, count, step))
    return rows.slice(2, start - origin, start - origin + 1).reshape(with_size(x.dims, axis, count))


def _reverse(x: Term, axis: int) -> Term:
    size = x.dims[axis]
    if size <= MAX_PIECES:
        return concat(sliced(x, axis, [range(index, index + 1) for index in reversed(range(size))]), axis)
    count = size // MAX_PIECES
    whole = count * MAX_PIECES
    rows = x.slice(axis, 0, whole).reshape(_folded(x, axis, count, MAX_PIECES))
    body = _reverse(_reverse(rows, 1), 2).reshape(with_size(x.dims, axis, whole))
    return concat([_reverse(x.slice(axis, whole, size), axis), body], axis) if whole < size else body


def _folded(x: Term, axis: int, rows: int, columns: int) -> list[int]:
    before, _, after = around(x.dims, axis)
    return [before, rows, columns, after]


@rule("split-to-slices", root="Split", cures_only=True)
def split_to_slices(node: Node, build: Builder) -> Proposal:
    """Write a Split as one Slice for each of its outputs."""
    x, axis = Term.of(node, build), node.attrs["axis"] % node.inputs[0].rank
    edges = accumulate((output.dim(axis) for output in node.outputs), initial=0)
    return [_slice(x, {axis: range(start, stop)}).tensor for start, stop in pairwise(edges)]


@rule("slice-to-split", root="Slice", cures_only=True)
def slice_to_split(node: Node, build: Builder) -> Proposal:
    """Write a Slice without steps as one piece of a Split."""
    x, kept = Term.of(node, build), slice_ranges(node)
    if not all(indices and indices.step == 1 for indices in kept.values()):
        return None
    for axis, indices in kept.items():
        sizes = [size for size in (indices.start, len(indices), x.tensor.dim(axis) - indices.stop) if size]
        x = Term(build, build.multi("Split", len(sizes), x.tensor, axis=axis, split=sizes)[indices.start > 0])
    return x.tensor
