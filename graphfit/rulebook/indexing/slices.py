"""Slices and splits."""

from itertools import accumulate, pairwise

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.views import data_of, keeps_scale, kept_ranges
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import (
    MAX_PIECES,
    accepted_form,
    cut,
    every_nth,
    folded,
    shaped,
    take,
    with_size,
)
from graphfit.rewrite.term import BOTH_FORMATS, Term, concat
from graphfit.rulebook.indexing._moves import sliced


def _slice(x: Term, kept: dict[int, range]) -> Term:
    if not all(kept.values()):
        return x.zeros([len(kept.get(axis, range(size))) for axis, size in enumerate(x.dims)])
    return Term(x.build, cut(x.build, x.tensor, kept))


def _picked(
    build: Builder, data: Tensor, kept: dict[int, range], like: Tensor, at_once: bool = True
) -> Tensor:
    if not all(kept.values()):
        return build.constant(np.zeros(like.dims, like.dtype), None, like.quantization)
    result = accepted_form(build, [lambda: cut(build, data, kept)] * at_once)
    if result is None:
        result = data
        for axis, indices in kept.items():
            result = take(build, result, axis, indices)
    return result if result.shape == like.shape or like.shape is None else shaped(build, result, like.shape)


@rule("merge-slices", root="Slice")
def merge_slices(node: Node, build: Builder) -> Proposal:
    """Merge two Slices in a row into one. Drop a Slice that keeps everything, and fold one that keeps
    nothing.

    A Slice that reverses an axis keeps its shape but is no such case.
    """
    kept, first = kept_ranges(node), node.inputs[0].made_by("Slice")
    if first is None or not kept or not all(kept.values()):
        return None if kept and all(kept.values()) else _slice(Term.of(node, build), kept).tensor
    merged = kept_ranges(first)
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
    axis, kept, offset = join.attrs["axis"] % join.output.rank, kept_ranges(node), 0
    indices = kept.get(axis)
    for part in join.inputs:
        span = range(offset, offset + part.dim(axis))
        if indices and indices[0] in span and indices[-1] in span:
            inside = range(indices.start - offset, indices.stop - offset, indices.step)
            return _slice(Term(build, part), {**kept, axis: inside}).tensor
        offset = span.stop
    return None


@rule(
    "slice-one-axis-at-a-time",
    root=("Slice", "SLICE", "STRIDED_SLICE", "REVERSE_V2"),
    formats=BOTH_FORMATS,
    cures_only=True,
)
def slice_one_axis_at_a_time(node: Node, build: Builder) -> Proposal:
    """Write a slice or reversal with plain bounds and no masks, and one axis at a time if need be.

    A dropped or new axis becomes a Reshape. A stride becomes one column of a reshaped tensor. A reversal
    becomes several slices, a Gather, or a product with a permutation matrix, which spreads an infinity or
    NaN. It does not cut a dynamic axis.
    """
    is_odd = node.op != "Slice" or not build.accepted(node)
    return _picked(build, node.inputs[0], kept_ranges(node), node.output, at_once=is_odd)


@rule("slice-to-gather", root="Slice", cures_only=True)
def slice_to_gather(node: Node, build: Builder) -> Proposal:
    """Write a Slice that steps or runs backwards as a Gather with constant indices."""
    x, kept = Term.of(node, build), kept_ranges(node)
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
    x, kept = Term.of(node, build), kept_ranges(node)
    if all(indices.step == 1 for indices in kept.values()) or not all(kept.values()):
        return None
    for axis, indices in kept.items():
        x = Term(build, every_nth(build, x.tensor, axis, indices if indices.step > 0 else indices[::-1]))
        x = x if indices.step > 0 else _reverse(x, axis)
    return x.tensor


def _reverse(x: Term, axis: int) -> Term:
    size = x.dims[axis]
    if size <= MAX_PIECES:
        return concat(sliced(x, axis, [range(index, index + 1) for index in reversed(range(size))]), axis)
    count = size // MAX_PIECES
    whole = count * MAX_PIECES
    rows = x.like(folded(x.build, x.slice(axis, 0, whole).tensor, axis, count, MAX_PIECES))
    body = _reverse(_reverse(rows, 1), 2).reshape(with_size(x.dims, axis, whole))
    return concat([_reverse(x.slice(axis, whole, size), axis), body], axis) if whole < size else body


@rule("split-to-slices", root=("Split", "SPLIT", "SPLIT_V", "UNPACK"), formats=BOTH_FORMATS, cures_only=True)
def split_to_slices(node: Node, build: Builder) -> Proposal:
    """Write a Split or UNPACK as one slice for each of its outputs. It does not split a dynamic axis."""
    data = data_of(node)
    if not keeps_scale(node):
        return None
    axis = np.asarray(node.arg("axis")).item() % data.rank
    edges = accumulate((1 if node.op == "UNPACK" else output.dim(axis) for output in node.outputs), initial=0)
    spans = zip(pairwise(edges), node.outputs, strict=True)
    return [_picked(build, data, {axis: range(*span)}, output) for span, output in spans]


@rule("slice-to-split", root="Slice", cures_only=True)
def slice_to_split(node: Node, build: Builder) -> Proposal:
    """Write a Slice without steps as one piece of a Split."""
    x, kept = Term.of(node, build), kept_ranges(node)
    if not all(indices and indices.step == 1 for indices in kept.values()):
        return None
    for axis, indices in kept.items():
        sizes = [size for size in (indices.start, len(indices), x.tensor.dim(axis) - indices.stop) if size]
        x = Term(build, build.multi("Split", len(sizes), x.tensor, axis=axis, split=sizes)[indices.start > 0])
    return x.tensor
