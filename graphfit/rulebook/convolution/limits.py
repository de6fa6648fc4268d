"""Convolutions whose dilation, groups, stride or kernel the target refuses."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.windows import Conv, Sweep
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import accepted_form, best_form, combine, cut, join, pad, pad_or_crop
from graphfit.rewrite.term import BOTH_FORMATS
from graphfit.rulebook.convolution._convs import (
    MAX_GROWN_WEIGHTS,
    by_phase,
    plain_filters,
    space_to_depth,
    spread_out,
)
from graphfit.rulebook.tflite._declare import approximate

CONVOLUTIONS = ("Conv", "ConvTranspose", "CONV_2D")
MAX_PARTS = 32
KERNEL_LIMITS = (256, 128, 64, 31, 16, 15, 11, 8, 7, 5, 3, 1)


@rule("undilate-kernel", root=(*CONVOLUTIONS, "DEPTHWISE_CONV_2D"), formats=BOTH_FORMATS, cures_only=True)
def undilate_kernel(node: Node, build: Builder) -> Proposal:
    """Replace a convolution's dilation by zeros between the weights.

    It needs plain constant weights, and does not apply where they would grow tenfold to over 4 million.
    """
    conv = Conv.of(node)
    if max(conv.dilations) == 1:
        return None
    dense = spread_out(plain_filters(conv), conv.dilations)
    return replace(conv, dilations=[1] * len(conv.kernel)).emit(build, conv.data, filters=dense)


@rule("dilated-conv-by-phases", root="Conv", cures_only=True)
def dilated_conv_by_phases(node: Node, build: Builder) -> Proposal:
    """Do a dilated 2-D Conv as an undilated one on a batch of sub-sampled images.

    With dilation d, pixels meet only those a multiple of d away. Each of those phases becomes an image of
    the batch, and the results are woven back. The multiply-accumulates stay about the same.

    It needs static sizes and stride 1.
    """
    conv = Conv.of(node)
    sweeps = conv.sweeps()
    if len(sweeps) != 2 or any(s.stride > 1 for s in sweeps) or all(s.dilation == 1 for s in sweeps):
        return None
    (batch, channels), (down, across) = conv.data.dims[:2], (sweep.dilation for sweep in sweeps)
    spare = [-sweep.padded_size % sweep.dilation for sweep in sweeps]
    begins, ends = conv.borders(sweeps)
    padded = pad(build, conv.data, begins, np.add(ends, spare).tolist())
    height, width = padded.dim(2) // down, padded.dim(3) // across
    phases = build.transpose(
        build.reshape(padded, [batch * channels, height, down, width, across]), [2, 4, 0, 1, 3]
    )
    images = build.reshape(phases, [down * across * batch, channels, height, width])
    dense = [Sweep(size, sweep.kernel) for size, sweep in zip((height, width), sweeps, strict=True)]
    result = conv.emit(build, images, dense)
    _, filters, height, width = result.dims
    woven = build.transpose(
        build.reshape(result, [down, across, batch * filters, height, width]), [2, 3, 0, 4, 1]
    )
    image = build.reshape(woven, [batch, filters, height * down, width * across])
    return pad_or_crop(build, image, [0, 0], [-amount for amount in spare])


@rule("ungroup-conv", root=CONVOLUTIONS, formats=BOTH_FORMATS, cures_only=True)
def ungroup_conv(node: Node, build: Builder) -> Proposal:
    """Do a grouped float convolution as one for each group, or as one with block-diagonal weights.

    Up to 32 groups are sliced apart and their results joined. More become one convolution whose weights are
    zero between groups; where those would be very large, up to 64 groups are sliced apart after all.

    It needs plain constant weights.
    """
    return _ungrouped(Conv.of(node), build) if node.output.is_float else None


@approximate("tflite-integer-groups-to-convolutions", root="CONV_2D")
def integer_groups_to_convolutions(node: Node, build: Builder) -> Proposal:
    """As `ungroup-conv`, for quantised data. The two kernels round ties differently."""
    return _ungrouped(Conv.of(node), build) if node.output.quantization else None


def _ungrouped(conv: Conv, build: Builder) -> Tensor | None:
    groups, plain = conv.groups, replace(conv, groups=1)
    if groups <= 1 or len(filters := plain_filters(conv)) % groups:
        return None
    depth = filters.shape[1]

    def apart(limit: int) -> Tensor | None:
        if groups > limit:
            return None
        parts = []
        for index, own in enumerate(np.arange(len(filters)).reshape(groups, -1)):
            piece = cut(build, conv.data, {conv.channel_axis: range(index * depth, (index + 1) * depth)})
            parts.append(plain.emit(build, piece, filters=filters[own], channels=own))
        return join(build, parts, conv.channel_axis)

    def block_diagonal() -> Tensor | None:
        if filters.size * groups > MAX_GROWN_WEIGHTS:
            return None
        dense = np.zeros((groups, len(filters) // groups, groups, depth, *conv.kernel), filters.dtype)
        dense[range(groups), :, range(groups)] = np.split(filters, groups)
        return plain.emit(build, conv.data, filters=dense.reshape(len(filters), -1, *conv.kernel))

    return best_form(build, partial(apart, MAX_PARTS), block_diagonal, partial(apart, 2 * MAX_PARTS))


@rule("unstride-conv", root=("Conv", "CONV_2D"), formats=BOTH_FORMATS, cures_only=True)
def unstride_conv(node: Node, build: Builder) -> Proposal:
    """Do a strided convolution as one with stride 1, on an input whose pixels moved into the channels.

    With stride s, each block of s pixels along an axis becomes s channels, and the kernel is folded the
    same way. A patch embedding becomes a 1x1 convolution.

    It needs a static image and plain constant weights. It does not apply in 3-D, or to TFLite's groups.
    """
    conv = Conv.of(node)
    channels_last = conv.views.channels_last
    if len(conv.kernel) > 2 or max(conv.strides) == 1 or (channels_last and conv.groups > 1):
        return None
    sweeps, phases = conv.sweeps(), by_phase(spread_out(plain_filters(conv), conv.dilations), conv.strides)
    taps = phases.shape[3:]
    folded = [Sweep(sweep.count + size - 1, size) for sweep, size in zip(sweeps, taps, strict=True)]
    needed = [
        replace(s, end=new.size * s.stride - s.size - s.begin) for s, new in zip(sweeps, folded, strict=True)
    ]
    data = space_to_depth(build, pad_or_crop(build, conv.data, *conv.borders(needed)), conv.strides)
    filters = (phases.swapaxes(1, 2) if channels_last else phases).reshape(len(phases), -1, *taps)
    return conv.emit(build, data, folded, filters)


def _in_tiles(build: Builder, conv: Conv, padded: Tensor, sweeps: list[Sweep], limit: int) -> Tensor | None:
    corners = list(product(*(range(0, sweep.kernel, limit) for sweep in sweeps)))
    if len(corners) > MAX_PARTS:
        return None
    weights, terms = plain_filters(conv), list[Tensor]()
    for corner in corners:
        tile = weights[(slice(None),) * 2 + tuple(slice(first, first + limit) for first in corner)]
        spans = {
            axis: range(sweep.tap(first)[0], sweep.tap(first + tile.shape[axis] - 1)[-1] + 1)
            for axis, (sweep, first) in enumerate(zip(sweeps, corner, strict=True), start=2)
        }
        own = [replace(s.unpadded(), kernel=size) for s, size in zip(sweeps, tile.shape[2:], strict=True)]
        own = [replace(sweep, dilation=1) if sweep.kernel == 1 else sweep for sweep in own]
        terms.append(conv.emit(build, cut(build, padded, spans), own, tile))
        conv = replace(conv, bias=None)
    return combine(build, "Add", terms)


@rule("split-large-kernel", root="Conv", cures_only=True)
def split_large_kernel(node: Node, build: Builder) -> Proposal:
    """Do a Conv whose kernel is above the target's limit as a sum of Convs with tiles of that kernel.

    Each tile convolves the part of the padded input that it meets. The rule picks the largest tile that
    the target takes.

    It needs static sizes and plain constant weights, and does not apply where it would take over 32 tiles.
    """
    conv = Conv.of(node)
    sweeps = conv.sweeps()
    limits = [limit for limit in KERNEL_LIMITS if limit < max(sweep.kernel for sweep in sweeps)]
    if not limits or build.accepted(node):
        return None
    padded = pad(build, conv.data, *conv.borders(sweeps))
    return accepted_form(build, (partial(_in_tiles, build, conv, padded, sweeps, limit) for limit in limits))
