"""Operators that move elements without computing on them, and resizes."""

import math
from dataclasses import replace
from itertools import permutations
from typing import Any

from graphfit.formats.tflite.operators import RESIZES
from graphfit.probing.choices import require
from graphfit.probing.tflite.sketch import Call, Dims, Sketch, recipe, resized


def _chosen_axes(s: Sketch, rank: int, usual: str = "inner") -> list[int]:
    every = list(range(rank))
    sets = {"inner": every[1:-1] or every[-1:], "last": every[-1:], "first": every[:1], "all": every}
    sets |= {"second": every[1:2], "last but one": every[-2:-1], "all but first": every[1:], "none": []}
    return sets[s.pick("axes", usual, *sets)]


@recipe("RESHAPE")
def reshape(s: Sketch) -> Call:
    shape = s.shape()
    count, rank = math.prod(shape), s.pick("new rank", 2, 0, 1, 3, 4, 5, 6, 7)
    require(rank > 0 or count == 1)
    last = shape[-1] if shape and rank > 1 else 1
    rows = s.pick("rest goes to", "last", "first", "middle")
    new = [1] * rank
    if rank:
        new[-1] = last
        new[{"last": -1, "first": 0, "middle": rank // 2}[rows]] *= count // last
    if rank and s.flag("has -1"):
        new[-1] = -1
    if rank and s.flag("shape is an option"):
        return s.call(s.data(shape), new_shape=tuple(new))
    return s.call(s.data(shape), s.setting("shape", new))


@recipe("SQUEEZE")
def squeeze(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis = s.axis(len(shape), 0)
    return s.call(s.data(resized(shape, axis, 1)), squeeze_dims=() if s.flag("every axis") else (axis,))


@recipe("EXPAND_DIMS")
def expand_dims(s: Sketch) -> Call:
    shape = s.shape(3, 0, 1, 2, 4, 5, 6)
    return s.call(s.data(shape), s.setting("axis", s.axis(len(shape) + 1, 0), wide=True))


@recipe("TRANSPOSE")
def transpose(s: Sketch) -> Call:
    shape = s.shape(least=1)
    every = tuple(range(len(shape)))
    orders = [(*every[:1], *every[2:], *every[1:2]), every, every[::-1], (*every[:-2], *every[:-3:-1])]
    orders += permutations(every) if len(shape) <= 4 else [(0, 1, 3, 2, *every[4:]), (*every[1:], 0)]
    order = s.pick("order", *orders)
    back = len(shape) * s.flag("negative")
    return s.call(s.data(shape), s.setting("perm", [axis - back for axis in order]))


@recipe("CONCATENATION", "PACK")
def join(s: Sketch) -> Call:
    stacks = s.op == "PACK"
    shape = s.shape(3, 0, 1, 2, 4, 5, pivots=(0,)) if stacks else s.shape(least=1)
    others = [s.rescaled(s.data(shape, "second"), "second")] * s.pick("others", 1, 0, 2, 4, 5, 16)
    options: dict[str, Any] = {} if stacks else s.activation()
    return s.call(s.data(shape), *others, axis=s.axis(len(shape) + stacks), **options)


@recipe("SPLIT", "SPLIT_V", "UNPACK")
def split(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis, count = s.axis(len(shape)), s.pick("parts", 2, 1, 3, 4, 5, 12)
    results = [s.result()] * count
    if s.op == "UNPACK":
        return s.call(s.data(resized(shape, axis, count)), results=results, axis=axis)
    data = s.data(resized(shape, axis, shape[axis] * count))
    if s.op == "SPLIT":
        return s.call(s.setting("axis", axis), data, results=results)
    sizes = [shape[axis]] * (count - 1) + [-1 if s.flag("has -1") else shape[axis]]
    return s.call(data, s.setting("size_splits", sizes, wide=True), s.setting("axis", axis), results=results)


@recipe("PAD", "PADV2", "MIRROR_PAD")
def pad(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axes, amount = _chosen_axes(s, len(shape)), s.pick("amount", (1, 1), (0, 1), (2, 0), (3, 3))
    paddings = s.setting("paddings", [amount if n in axes else (0, 0) for n in range(len(shape))], wide=True)
    if s.op == "MIRROR_PAD":
        mode = s.pick("mode", "REFLECT", "SYMMETRIC")
        require(all(shape[axis] >= max(amount) + (mode == "REFLECT") for axis in axes))
        return s.call(s.data(shape), paddings, mode=mode)
    if s.op == "PAD":
        return s.call(s.data(shape), paddings)
    value = s.data((1,) if s.flag("value is a list") else (), "value", "stored")
    return s.call(s.data(shape), paddings, value)


def _starts(s: Sketch, shape: Dims) -> list[int]:
    axes = _chosen_axes(s, len(shape))
    return [int(axis in axes and size > 1) for axis, size in enumerate(shape)]


@recipe("SLICE")
def slice_(s: Sketch) -> Call:
    shape = s.shape(least=1)
    begin, to_end = _starts(s, shape), s.flag("size is -1")
    sizes = [-1 if to_end else size - start for size, start in zip(shape, begin, strict=True)]
    return s.call(s.data(shape), s.setting("begin", begin, wide=True), s.setting("size", sizes, wide=True))


@recipe("STRIDED_SLICE")
def strided_slice(s: Sketch) -> Call:
    shape = s.shape(least=1, pivots=(1,))
    rank, axes, step = len(shape), _chosen_axes(s, len(shape)), s.pick("step", 1, 2, 3, -1, pivots=(2,))
    begin, end = _starts(s, shape), list(shape)
    strides = [step if axis in axes else 1 for axis in range(rank)]
    for axis in axes if step < 0 else ():
        begin[axis], end[axis] = shape[axis] - 1, -shape[axis] - 1
    if s.flag("negative begin"):
        begin = [start - size for start, size in zip(begin, shape, strict=True)]
    if step > 0 and s.flag("negative end"):
        end = [-1 if size > 2 else size for size in shape]
    masks: dict[str, Any] = {name: s.pick(name, 0, 1, 2**rank - 1) for name in ("begin_mask", "end_mask")}
    special = s.pick("special", "none", "shrink_axis_mask", "new_axis_mask", "ellipsis_mask", "offset")
    if special != "none":
        masks[special] = 1 if special == "offset" else 1 << s.pick("special axis", *range(rank))
    given = rank - (rank > 1 and s.flag("fewer settings than axes"))
    parts = {"begin": begin, "end": end, "strides": strides}
    return s.call(s.data(shape), *(s.setting(name, value[:given]) for name, value in parts.items()), **masks)


@recipe("TILE", "BROADCAST_TO")
def repeat(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axes = _chosen_axes(s, len(shape), "last")
    if s.op == "TILE":
        multiples = [2 if axis in axes else 1 for axis in range(len(shape))]
        return s.call(s.data(shape), s.setting("multiples", multiples, wide=True))
    narrow = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return s.call(s.data(narrow[s.flag("adds an axis") :]), s.setting("shape", shape, wide=True))


@recipe("REVERSE_V2")
def reverse(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axes = _chosen_axes(s, len(shape), "last")
    require(axes)
    return s.call(s.data(shape), s.setting("axis", axes))


@recipe("REVERSE_SEQUENCE")
def reverse_sequence(s: Sketch) -> Call:
    shape = s.shape(least=2)
    return s.call(s.data(shape), s.setting("lengths", [1] * shape[0]), seq_dim=1, batch_dim=0)


@recipe("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def space_and_depth(s: Sketch) -> Call:
    (batch, height, width, depth), block = s.shape(4), s.pick("block", 2, 1, 3, 4)
    if s.op == "SPACE_TO_DEPTH":
        return s.call(s.data((batch, height * block, width * block, depth)), block_size=block)
    return s.call(s.data((batch, height, width, depth * block * block)), block_size=block)


@recipe("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def space_and_batch(s: Sketch) -> Call:
    batch, *sizes, depth = s.shape(4, 3)
    blocks, edge = [s.pick("block", 2, 1, 3)] * len(sizes), s.pick("edge", 0, 1)
    edges = s.setting("edges", [(0, edge)] * len(sizes))
    if s.op == "SPACE_TO_BATCH_ND":
        shape = (batch, *(size * blocks[0] - edge for size in sizes), depth)
    else:
        shape = (batch * math.prod(blocks), *sizes, depth)
    return s.call(s.data(shape), s.setting("block_shape", blocks), edges)


@recipe(*RESIZES)
def resize(s: Sketch) -> Call:
    shape = s.shape(4)
    if s.flag("one pixel"):
        shape = (shape[0], 1, 1, shape[3])
    mode = s.pick(
        "mode", "plain", "half_pixel_centers", "align_corners", pivots=("half_pixel_centers", "align_corners")
    )
    factor = s.pick("factor", 2, 1, 3, 4, 8, 16, 1.5, 0.5, 0.25)
    other = s.pick("width factor", 0, 1, 2, 4) or factor
    corners = s.flag("factor is between corners", mode == "align_corners")
    sizes = [
        int((size - corners) * by) + corners for size, by in zip(shape[1:3], (factor, other), strict=True)
    ]
    require(min(sizes) > 0)
    options: dict[str, Any] = {} if mode == "plain" else {mode: True}
    return s.call(s.data(shape), s.setting("size", sizes), **options)


@recipe("DYNAMIC_UPDATE_SLICE")
def update_slice(s: Sketch) -> Call:
    shape = s.shape(least=1)
    update = s.data(resized(shape, s.axis(len(shape), 1), 1), "update")
    start = s.setting("start", [0] * len(shape), wide=True)
    return s.call(s.data(shape), update, replace(start, origin=s.pick("start origin", "fed", "stored")))
