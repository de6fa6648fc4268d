"""Restate one operator on as few axes as it needs. Results keep the order of elements, not the shape."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphfit.graph import Node, Tensor, Unknown
from graphfit.graph.axes import around
from graphfit.graph.views import REDUCTIONS, kept_ranges, padding_of, reduced_axes
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import best_form, cut, pad
from graphfit.rulebook.rank._shared import broadcast_plan, merged_axes, merged_dims
from graphfit.rulebook.transposes._movers import ARG_EXTREMES, BROADCASTING, QUANTIZERS, SOFTMAXES, UNARY

View = Callable[[Tensor, Sequence[int]], Tensor]
Narrow = Callable[[Node, Builder, View], list[Tensor]]


def is_pointwise(node: Node) -> bool:
    """Whether the node treats every element of its first input alike, by constant settings."""
    is_known = node.op in UNARY or node.op in QUANTIZERS
    return is_known and all(t.is_constant and t.size == 1 for t in node.inputs[1:] if t)


def _unary(node: Node, build: Builder, view: View) -> list[Tensor]:
    data = node.inputs[0]
    if node.op in QUANTIZERS and node.inputs[1].size > 1:
        if node.attrs.get("block_size"):
            raise Unknown(f"{node.name} works in blocks")
        return _along_axis(node, build, view)
    longer = [size for size in data.dims if size != 1] or [1]
    dims = longer if len(longer) <= 3 else [math.prod(longer[:-2]), *longer[-2:]]
    return [build.again(node, view(data, dims), *node.inputs[1:])]


def _broadcasting(node: Node, build: Builder, view: View) -> list[Tensor]:
    plan = broadcast_plan([tensor.dims for tensor in node.inputs])
    if len(plan[0]) == 1:
        # Targets limit each size too, so one long axis is the worst shape.
        last = next(size for size in reversed(node.output.dims) if size != 1)
        plan = [[size // last, last] if size > 1 else [1] for (size,) in plan]
    return [build.again(node, *(view(t, dims or [1]) for t, dims in zip(node.inputs, plan, strict=True)))]


def _reduction(node: Node, build: Builder, view: View) -> list[Tensor]:
    data, axes = node.inputs[0], reduced_axes(node)
    # A reduced axis of size 1 must stay where it is the only one: ReduceL2 and others still change values.
    pinned = axes[:1] if all(data.dim(axis) == 1 for axis in axes) else []
    groups = merged_axes([axis in axes for axis in range(data.rank)], data.dims, pinned)
    merged = [index for index, group in enumerate(groups) if group[0] in axes]
    if not merged:
        raise Unknown(f"{node.name} reduces no axis")
    return [build.again(node, view(data, merged_dims(data.dims, groups)), axes=merged, keepdims=1)]


def _around(view: View, data: Tensor, axis: int) -> Tensor:
    """With the axis as axis 1, and as the last one where nothing follows it."""
    dims = around(data.dims, axis % data.rank)
    return view(data, dims if dims[2] > 1 else dims[:2])


def _along_axis(node: Node, build: Builder, view: View) -> list[Tensor]:
    data, axis = node.inputs[0], node.attrs.get("axis", 0)
    if node.op in SOFTMAXES and node.version < 13:
        return [
            build.again(node, view(data, [math.prod(data.dims[:axis]), math.prod(data.dims[axis:])]), axis=1)
        ]
    count = len(node.inputs) if node.op == "Concat" else 1
    inputs = [_around(view, tensor, axis) for tensor in node.inputs[:count]] + node.inputs[count:]
    return build.multi(node.op, len(node.outputs), *inputs, **{**node.attrs, "axis": 1})


def _gather(node: Node, build: Builder, view: View) -> list[Tensor]:
    data, indices = node.inputs
    return [build.again(node, _around(view, data, node.attrs["axis"]), view(indices, [indices.size]), axis=1)]


def _axis_by_axis(
    build: Builder,
    view: View,
    data: Tensor,
    axes: list[int],
    apply: Callable[[Tensor, dict[int, int]], Tensor],
    sizes: Sequence[int] = (),
) -> Tensor:
    """Apply what treats each of `axes` on its own. `apply` gets the new place of each."""

    def in_passes(count: int) -> Tensor:
        result, dims = data, list(sizes or data.dims)
        for some in (axes[first : first + count] for first in range(0, len(axes), count)):
            groups = merged_axes([None] * len(dims), dims, some)
            places = {axis: groups.index([axis]) for axis in some}
            result = apply(view(result, merged_dims(dims, groups)), places)
            for axis, place in places.items():
                dims[axis] = result.dim(place)
        return result

    if not axes:
        return view(data, [data.size])
    return best_form(build, lambda: in_passes(len(axes)), lambda: in_passes(1))


def _slice(node: Node, build: Builder, view: View) -> list[Tensor]:
    kept = kept_ranges(node)

    def apply(part: Tensor, places: dict[int, int]) -> Tensor:
        return cut(build, part, {place: kept[axis] for axis, place in places.items()})

    return [_axis_by_axis(build, view, node.inputs[0], sorted(kept), apply)]


def _spread(values: Sequence[int], places: dict[int, int], rank: int, neutral: int) -> list[int]:
    by_place = {place: values[axis] for axis, place in places.items()}
    return [by_place.get(place, neutral) for place in range(rank)]


def _pad(node: Node, build: Builder, view: View) -> list[Tensor]:
    data, old = node.inputs[0], padding_of(node)

    def apply(part: Tensor, places: dict[int, int]) -> Tensor:
        begins, ends = (_spread(amounts, places, part.rank, 0) for amounts in (old.begins, old.ends))
        return pad(build, part, begins, ends, old.value, old.mode)

    return [_axis_by_axis(build, view, data, list(filter(old.touches, range(data.rank))), apply)]


def _repeat(node: Node, build: Builder, view: View) -> list[Tensor]:
    sizes = node.output.dims
    dims = (1,) * (len(sizes) - node.inputs[0].rank) + node.inputs[0].dims
    repeats = [new // old for old, new in zip(dims, sizes, strict=True)]

    def apply(part: Tensor, places: dict[int, int]) -> Tensor:
        counts = np.array(_spread(repeats, places, part.rank, 1), np.int64)
        return build.op(node.op, part, counts if node.op == "Tile" else counts * part.dims)

    axes = [axis for axis, count in enumerate(repeats) if count != 1]
    return [_axis_by_axis(build, view, node.inputs[0], axes, apply, dims)]


def _matmul(node: Node, build: Builder, view: View) -> list[Tensor]:
    left, right = node.inputs
    if min(left.rank, right.rank) < 2:
        raise Unknown(f"{node.name} multiplies by a vector")
    batches = broadcast_plan([left.dims[:-2], right.dims[:-2]])
    if math.prod(batches[1]) == 1:
        batches[1] = []
    return [
        build.op("MatMul", *(view(t, [*b, *t.dims[-2:]]) for t, b in zip(node.inputs, batches, strict=True)))
    ]


NARROW: dict[str, Narrow] = {
    **dict.fromkeys(UNARY | QUANTIZERS, _unary),
    **dict.fromkeys(BROADCASTING, _broadcasting),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(SOFTMAXES | ARG_EXTREMES | {"Concat", "Split", "LpNormalization", "TopK"}, _along_axis),
    "Gather": _gather,
    "Slice": _slice,
    "Pad": _pad,
    "Tile": _repeat,
    "Expand": _repeat,
    "MatMul": _matmul,
}
