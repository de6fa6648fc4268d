"""Operators that move data without computing on it."""

import math
from itertools import permutations
from typing import Any

from graphfit.probing.choices import require
from graphfit.probing.onnx.sketch import Call, Sketch, recipe

INT64_MAX = 2**63 - 1


@recipe("Reshape")
def reshape(s: Sketch) -> Call:
    shape = s.shape()
    count, rank = math.prod(shape), s.pick("new rank", 3, 0, 1, 2, 4, 5, 6, 7)
    require(rank or count == 1)
    kept = shape[: max(rank - 1, 0)] if s.flag("keeps leading sizes", True) else ()
    target = [*kept, math.prod(shape[len(kept) :])]
    while len(target) < rank:
        target += [2, target.pop() // 2] if target[-1] % 2 == 0 else [1]
    target = target[:rank]
    spelling = s.pick("spelling", "plain", "minus one", "zero")
    if spelling == "minus one":
        require(rank and count)
        target[-1] = -1
    elif spelling == "zero":
        require(kept)
        target[0] = 0
    settings = s.option("allowzero", 1) if spelling != "zero" else {}
    require(0 not in shape or settings or 0 in kept)
    return s.call(s.data(shape), shape=target, **settings)


@recipe("Flatten")
def flatten(s: Sketch) -> Call:
    shape = s.shape(least=1)
    return s.call(s.data(shape), axis=len(shape) if s.flag("past the end") else s.axis(len(shape), 1))


@recipe("Squeeze")
def squeeze(s: Sketch) -> Call:
    shape = list(s.shape(least=1))
    axis = s.axis(len(shape), 2)
    shape[axis] = 1
    return s.call(s.data(tuple(shape)), axes=[axis] if s.flag("has axes", True) else None)


@recipe("Unsqueeze")
def unsqueeze(s: Sketch) -> Call:
    shape = s.shape(3, 0, 1, 2, 4, 5, 6)
    axes = [0, len(shape) + 1] if s.flag("two axes") else [s.axis(len(shape) + 1, 1)]
    return s.call(s.data(shape), axes=axes)


@recipe("Transpose")
def transpose(s: Sketch) -> Call:
    shape = s.shape(least=1)
    order = tuple(range(len(shape)))
    if len(shape) <= 4:
        others = list(permutations(order))
    else:
        others = [
            (0, 2, 1, *order[3:]),
            (0, *order[2:], 1),
            (0, 1, 3, 2, *order[4:]),
            order[::2] + order[1::2],
        ]
    return s.call(s.data(shape), perm=s.pick("perm", order[:-2] + order[:-3:-1], None, *others))


@recipe("Concat")
def concat(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis = s.axis(len(shape), 1)
    other = list(shape)
    other[axis] = s.pick("other size", 4, 1, 3, 0)
    rest = [
        s.operand("rest", tuple(other), constant=False) for _ in range(s.size("inputs", 2, 1, 3, cap=70) - 1)
    ]
    inputs = [s.data(shape), *rest]
    return s.call(*(inputs[::-1] if s.flag("swapped") else inputs), axis=axis)


@recipe("Split")
def split(s: Sketch) -> Call:
    shape = list(s.shape(least=1))
    axis, parts = s.axis(len(shape), 1), s.size("parts", 2, 1, 3, cap=70)
    form = s.pick("form", "sizes", "equal", "uneven sizes", "uneven", "empty part")
    each = max(shape[axis] // parts, 2)
    sizes = [each] * (parts - 1) + [{"uneven sizes": 1, "uneven": each - 1, "empty part": 0}.get(form, each)]
    shape[axis] = sum(sizes)
    if form not in ("equal", "uneven"):
        return s.call(s.data(tuple(shape)), outputs=parts, axis=axis, split=sizes)
    require(form == "equal" or s.has("num_outputs"))
    return s.call(
        s.data(tuple(shape)), outputs=parts, axis=axis, num_outputs=parts if s.version >= 18 else None
    )


@recipe("Slice")
def slice_(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis = s.axis(len(shape))
    size = shape[axis]
    step = s.pick("step", 1, 2, 3, -1, -2, pivots=(-1,)) if s.has("steps") else 1
    forward = {"part": (size // 4, size - size // 4), "to the end": (size // 2, INT64_MAX), "one": (0, 1)}
    forward |= {"negative": (-size, -1), "whole": (0, size), "nothing": (size, size)}
    backward = {"whole": (size, -size - 1), "part": (size - 1, 0), "to the end": (-1, -INT64_MAX)}
    ranges = forward if step > 0 else backward
    start, end = ranges[s.pick("range", *ranges)]
    values: dict[str, Any] = {"starts": [start], "ends": [end], "axes": [axis], "steps": [step]}
    if len(shape) > 1 and s.flag("two axes"):
        for name, value in zip(values, (0, 1, (axis - 1) % len(shape), 1), strict=True):
            values[name].insert(0, value)
    if step == 1 and not (s.has("steps") and s.flag("has steps", True)):
        del values["steps"]
    if s.version >= 10 and s.pick("index type", "int64", "int32") == "int32":
        require(abs(end) < 2**31)
        return s.call(s.data(shape), *(s.setting(name, value, "int32") for name, value in values.items()))
    return s.call(s.data(shape), **values)


@recipe("Expand")
def expand(s: Sketch) -> Call:
    target = s.shape(least=1)
    axis = s.axis(len(target)) % len(target)
    narrow = (*target[:axis], 1, *target[axis + 1 :])
    sources = {"one axis": narrow, "lower rank": narrow[1:], "scalar": (), "ones": (1,) * len(target)}
    source = sources[s.pick("source", *sources)]
    if s.flag("short shape"):
        target = (target[axis],) + (1,) * (len(target) - axis - 1)
    return s.call(s.data(source), shape=target)


@recipe("Tile")
def tile(s: Sketch) -> Call:
    shape = s.shape(least=1)
    times = s.size("times", 2, 1, 3, cap=300)
    repeats = [2 if s.flag("every axis") else 1] * len(shape)
    repeats[s.axis(len(shape))] = times
    return s.call(s.data(shape), repeats=repeats)


@recipe("Pad")
def pad(s: Sketch) -> Call:
    shape = s.shape(least=1)
    rank = len(shape)
    modes = ("constant", "reflect", "edge", *(["wrap"] if s.version >= 19 else []))
    mode = s.pick("mode", *modes, pivots=("reflect", "edge"))
    places = {"spatial": range(rank)[-2:], "last": [rank - 1], "first": [0], "channel": [1 % rank]}
    places |= {"last but one": [(rank - 2) % rank], "channel and last": sorted({1 % rank, rank - 1})}
    axes = list((places | {"all": range(rank)})[s.pick("padded axes", *places, "all")])
    amount = s.size("amount", 1, 2, 7, 8, -1, -3, cap=300)
    before, after = s.pick("sides", (1, 1), (0, 1), (1, 0), (1, -1))
    require(all(shape[axis] + amount * (before + after) >= 0 for axis in axes))
    listed = axes if s.has("axes") and s.flag("has axes") else None
    pads = [amount * side * (axis in axes) for side in (before, after) for axis in listed or range(rank)]
    fill = s.pick("fill", None, 0, 1)
    if s.version < 11:
        return s.call(s.data(shape), pads=pads, mode=mode, value=None if fill is None else float(fill))
    value = None if fill is None else s.setting("constant_value", fill, s.dtype)
    return s.call(s.data(shape), pads=pads, mode=mode, constant_value=value, axes=listed)


@recipe("CenterCropPad")
def center_crop_pad(s: Sketch) -> Call:
    return s.call(s.data((4, 6, 8)), shape=s.pick("shape", (4, 4, 4), (4, 8, 10), (4, 4, 10)))


@recipe("DepthToSpace", "SpaceToDepth")
def blocks(s: Sketch) -> Call:
    batch, channels, height, width = s.shape(4, cap=4200)
    block = s.size("blocksize", 2, 1, 3, 4, cap=20)
    deep, wide = (channels * block * block, height, width), (channels, height * block, width * block)
    data = s.data((batch, *(deep if s.op == "DepthToSpace" else wide)))
    return s.call(data, blocksize=block, **s.option("mode", "CRD"))


@recipe("Trilu")
def triangle(s: Sketch) -> Call:
    return s.call(s.data(s.shape(least=2)), **s.options(k=(1, -1), upper=(0,)))


@recipe("ReverseSequence")
def reverse_sequence(s: Sketch) -> Call:
    time_axis = s.pick("time_axis", 0, 1)
    return s.call(s.data((2, 2, 4)), sequence_lens=[1, 2], time_axis=time_axis, batch_axis=1 - time_axis)


@recipe("Shape", "Size")
def shape_of(s: Sketch) -> Call:
    s.use_types(qdq=False)
    return s.call(s.data(s.shape()), **s.options(start=(1, -1), end=(-1, 2)))
