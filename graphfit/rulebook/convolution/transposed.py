"""ConvTranspose in plainer forms, and as Conv.

Its full result has stride * (size - 1) + kernel span elements along each axis. All its ways of setting the
output's size only crop that result, or extend it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.axes import around
from graphfit.graph.windows import Conv, Sweep
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import best_form, cut, pad, pad_or_crop, with_size
from graphfit.rewrite.term import BOTH_FORMATS
from graphfit.rulebook.convolution._convs import (
    by_phase,
    depth_to_space,
    plain_filters,
    spread_out,
)
from graphfit.rulebook.tflite._declare import approximate


def _convolved(
    build: Builder,
    conv: Conv,
    data: Tensor,
    sweeps: list[Sweep],
    filters: Array,
    channels: Array | None = None,
) -> Tensor | None:
    """A plain convolution with the kernel reversed, whose pads may be negative."""
    crops = [
        replace(s, size=data.dim(a), begin=min(s.begin, 0), end=min(s.end, 0))
        for a, s in zip(conv.axes, sweeps, strict=True)
    ]
    if any(crop.padded_size < 1 for crop in crops):
        return None
    padded = [replace(s, begin=max(s.begin, 0), end=max(s.end, 0)) for s in sweeps]
    flipped = np.flip(filters, tuple(range(2, filters.ndim)))
    return conv.emit(build, pad_or_crop(build, data, *conv.borders(crops)), padded, flipped, channels)


@rule("plain-conv-transpose", root="ConvTranspose", cures_only=True)
def plain_conv_transpose(conv: Node, build: Builder) -> Proposal:
    """Replace a ConvTranspose's output_shape, auto_pad and output_padding by pads, or by a Slice and a Pad.

    They all only crop or extend the full result. Where it is extended, the bias is added afterwards.

    It needs static sizes.
    """
    view = Conv.of(conv)
    sweeps, bias = view.sweeps(), view.bias
    begins, ends = view.borders(sweeps)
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


@rule(
    "conv-transpose-by-subpixels",
    root=("ConvTranspose", "TRANSPOSE_CONV"),
    formats=BOTH_FORMATS,
    cures_only=True,
)
def conv_transpose_by_subpixels(node: Node, build: Builder) -> Proposal:
    """Do a 1-D or 2-D transposed float convolution as a plain one and a pixel shuffle.

    With stride s, the outputs s q + r for one r use only every s-th weight: they are an ordinary
    convolution, and each such phase gets a channel. The shuffle becomes DepthToSpace where the target has it.
    No zeros are multiplied, unless the kernel is dilated.

    It needs static sizes and plain constant weights.
    """
    return _by_subpixels(Conv.of(node), build) if node.output.is_float else None


@approximate("tflite-integer-transpose-conv-to-conv", root="TRANSPOSE_CONV")
def integer_transpose_conv_to_conv(node: Node, build: Builder) -> Proposal:
    """As `conv-transpose-by-subpixels`, for quantised data. The two kernels may round one step apart."""
    return _by_subpixels(Conv.of(node), build) if node.output.quantization else None


def _by_subpixels(conv: Conv, build: Builder) -> Tensor | None:
    if len(conv.kernel) > 2:
        return None
    # From (out, in, phase, *taps) to a filter for each output channel and phase, as the shuffle orders them.
    phases = by_phase(spread_out(plain_filters(conv), conv.dilations), conv.strides).swapaxes(1, 2)
    channels = np.indices(phases.shape[:2])[0]
    if conv.views.channels_last:
        phases, channels = phases.swapaxes(0, 1), channels.T
    sweeps, kept = [], {}
    for axis, sweep, taps in zip(conv.axes, conv.sweeps(), phases.shape[3:], strict=True):
        (skipped, first), size = divmod(sweep.begin, sweep.stride), conv.node.output.dim(axis)
        end = -(-(sweep.begin + size) // sweep.stride) - sweep.size
        sweeps.append(Sweep(sweep.size, taps, begin=taps - 1 - skipped, end=end))
        kept[axis] = range(first, first + size)
    result = _convolved(
        build, conv, conv.data, sweeps, phases.reshape(-1, *phases.shape[2:]), channels.ravel()
    )
    return result and cut(build, depth_to_space(build, result, conv.strides), kept)


@rule("conv-transpose-by-zeros", root="ConvTranspose", cures_only=True)
def conv_transpose_by_zeros(node: Node, build: Builder) -> Proposal:
    """Do a ConvTranspose as a Conv, with the kernel reversed, on an input with zeros between its pixels.

    It works for any rank, groups and dilation, but most products are with zero, so
    conv-transpose-by-subpixels is cheaper where that applies.

    It needs static sizes and plain constant weights.
    """
    conv, data, sweeps = Conv.of(node), node.inputs[0], []
    for axis, sweep in enumerate(conv.sweeps(), start=2):
        if sweep.stride > 1:
            before, size, after = around(data.dims, axis)
            rows = pad(
                build, build.reshape(data, [1, before * size, 1, after]), [0, 0], [sweep.stride - 1, 0]
            )
            data = build.reshape(rows, with_size(data.dims, axis, size * sweep.stride))
        begin, end = sweep.span - 1 - sweep.begin, sweep.span - sweep.stride - sweep.end
        sweeps.append(replace(sweep, stride=1, begin=begin, end=end))
    return _convolved(build, conv, data, sweeps, plain_filters(conv))
