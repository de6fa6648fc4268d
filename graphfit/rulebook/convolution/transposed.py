"""ConvTranspose in plainer forms, and as Conv.

Its full result has stride * (size - 1) + kernel span elements along each axis. All its ways of setting the
output's size only crop that result, or extend it.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import around, best_form, cut, pad, pad_or_crop, with_size
from graphfit.rulebook._windows import Sweep, borders, declared_sweeps, window_settings
from graphfit.rulebook.convolution._convs import plain_weights, spread_out


def _crops(conv: Node) -> list[Sweep]:
    """Sweeps whose `begin` and `end` are what is cut from the full result; a negative `end` extends it."""
    sweeps, auto_pad = declared_sweeps(conv), conv.attrs.get("auto_pad", "NOTSET")
    extras = conv.attrs.get("output_padding") or [0] * len(sweeps)
    is_same, cropped = auto_pad.startswith("SAME"), []
    for sweep, extra, wanted in zip(sweeps, extras, conv.output.dims[2:], strict=True):
        full, begin = sweep.stride * (sweep.size - 1) + sweep.span, sweep.begin
        if conv.attrs.get("output_shape") or is_same:
            total = max(full + extra - wanted, 0)
            begin = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        if is_same and not conv.attrs.get("output_shape") and (extra or wanted != sweep.size * sweep.stride):
            raise Unknown(f"runtimes disagree on the size of {conv.output.name}")
        cropped.append(replace(sweep, begin=begin, end=full - begin - wanted))
    return cropped


def _as_filters(weights: Array, groups: int) -> Array:
    """(in, out / groups, ...) as Conv's (out, in / groups, ...), with the kernel reversed."""
    grouped = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    filters = grouped.reshape(-1, *grouped.shape[2:])
    return np.flip(filters, tuple(range(2, filters.ndim))).copy()


def _convolved(
    build: Builder, conv: Node, data: Tensor, filters: Array, sweeps: list[Sweep], bias: Array | None
) -> Tensor:
    """A Conv whose pads may be negative."""
    data = pad_or_crop(build, data, [min(s.begin, 0) for s in sweeps], [min(s.end, 0) for s in sweeps])
    settings = window_settings([replace(s, begin=max(s.begin, 0), end=max(s.end, 0)) for s in sweeps])
    biases = [] if bias is None else [bias]
    return build.op("Conv", data, filters, *biases, group=conv.attrs["group"], **settings)


@rule("plain-conv-transpose", root="ConvTranspose", cures_only=True)
def plain_conv_transpose(conv: Node, build: Builder) -> Proposal:
    """Replace a ConvTranspose's output_shape, auto_pad and output_padding by pads, or by a Slice and a Pad.

    They all only crop or extend the full result. Where it is extended, the bias is added afterwards.

    It needs static sizes.
    """
    sweeps, bias = _crops(conv), conv.input(2)
    begins, ends = borders(sweeps)
    cleared: dict[str, Any] = dict.fromkeys(("auto_pad", "output_shape", "output_padding", "pads"))
    if not any(begins + ends) and all(conv.attrs.get(name) in (None, "NOTSET") for name in cleared):
        return None

    def with_pads() -> Tensor | None:
        if min(ends) < 0:
            return None
        settings: dict[str, Any] = {**cleared, "pads": begins + ends}
        return build.again(conv, *conv.inputs, **settings)

    def cropped_afterwards() -> Tensor:
        is_extended = min(ends) < 0
        full = build.again(conv, *conv.inputs[: 2 if is_extended else 3], **cleared)
        result = pad_or_crop(build, full, [-n for n in begins], [-n for n in ends])
        if bias is None or not is_extended:
            return result
        return build.op("Add", result, build.reshape(bias, [bias.size] + [1] * len(sweeps)))

    return best_form(build, with_pads, cropped_afterwards)


@rule("conv-transpose-by-subpixels", root="ConvTranspose", cures_only=True)
def conv_transpose_by_subpixels(conv: Node, build: Builder) -> Proposal:
    """Do a 1-D or 2-D ConvTranspose as a Conv that gives each output phase a channel, and a pixel shuffle.

    With stride s, the outputs s q + r for one r use only every s-th weight: they are an ordinary
    convolution. The shuffle becomes DepthToSpace where the target has it. No zeros are multiplied, unless
    the kernel is dilated.

    It needs static sizes and plain constant weights.
    """
    sweeps = _crops(conv)
    if len(sweeps) > 2:
        return None
    weights = spread_out(plain_weights(conv), [sweep.dilation for sweep in sweeps])
    strides, sizes = [sweep.stride for sweep in sweeps], conv.output.dims[2:]
    weights = np.pad(weights, [(0, 0), (0, 0), *((0, -s.span % s.stride) for s in sweeps)])
    kernel = [size // stride for size, stride in zip(weights.shape[2:], strides, strict=True)]
    split = weights.reshape(
        *weights.shape[:2], *(n for pair in zip(kernel, strides, strict=True) for n in pair)
    )
    by_phase = split.transpose(0, 1, *range(3, split.ndim, 2), *range(2, split.ndim, 2))
    filters = _as_filters(by_phase.reshape(len(weights), -1, *kernel), conv.attrs["group"])
    phases = [
        Sweep(s.size, k, begin=k - 1 - s.begin // s.stride, end=-(-(s.begin + size) // s.stride) - s.size)
        for s, k, size in zip(sweeps, kernel, sizes, strict=True)
    ]
    if any(s.size + min(s.begin, 0) + min(s.end, 0) < 1 for s in phases):
        return None
    bias = conv.input(2)
    repeated = None if bias is None else np.repeat(bias.array(), math.prod(strides))
    image = _shuffled(build, _convolved(build, conv, conv.inputs[0], filters, phases, repeated), strides)
    firsts = [sweep.begin % sweep.stride for sweep in sweeps]
    return cut(build, image, {2 + i: range(first, first + sizes[i]) for i, first in enumerate(firsts)})


def _shuffled(build: Builder, phases: Tensor, strides: list[int]) -> Tensor:
    batch, depth, *sizes = phases.dims
    channels, rank = depth // math.prod(strides), len(sizes)
    if channels == depth:
        return phases
    blocks = build.reshape(phases, [batch * channels, *strides, *sizes])
    woven = build.transpose(blocks, [0, *(axis for i in range(1, rank + 1) for axis in (rank + i, i))])
    return build.reshape(woven, [batch, channels, *np.multiply(sizes, strides).tolist()])


@rule("conv-transpose-by-zeros", root="ConvTranspose", cures_only=True)
def conv_transpose_by_zeros(conv: Node, build: Builder) -> Proposal:
    """Do a ConvTranspose as a Conv, with the kernel reversed, on an input with zeros between its pixels.

    It works for any rank, groups and dilation, but most products are with zero, so
    conv-transpose-by-subpixels is cheaper where that applies.

    It needs static sizes and plain constant weights.
    """
    data, sweeps, bias = conv.inputs[0], [], conv.input(2)
    filters = _as_filters(plain_weights(conv), conv.attrs["group"])
    for axis, sweep in enumerate(_crops(conv), start=2):
        if sweep.stride > 1:
            before, size, after = around(data.dims, axis)
            rows = pad(
                build, build.reshape(data, [1, before * size, 1, after]), [0, 0], [sweep.stride - 1, 0]
            )
            data = build.reshape(rows, with_size(data.dims, axis, size * sweep.stride))
        begin, end = sweep.span - 1 - sweep.begin, sweep.span - sweep.stride - sweep.end
        if data.dim(axis) + min(begin, 0) + min(end, 0) < 1:
            return None
        sweeps.append(replace(sweep, stride=1, begin=begin, end=end))
    return _convolved(build, conv, data, filters, sweeps, None if bias is None else bias.array())
