"""Convolutions whose dilation, groups, stride or kernel the target refuses."""

import math
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import accepted_form, best_form, combine, cut, join, pad, pad_or_crop
from graphfit.rulebook._windows import Sweep, borders, sweeps_of
from graphfit.rulebook.convolution._convs import convolve, plain_weights, spread_out

CONVOLUTIONS = ("Conv", "ConvTranspose")
MAX_PARTS = 32
MAX_GROWN_WEIGHTS = 1 << 22
KERNEL_LIMITS = (256, 128, 64, 31, 16, 15, 11, 8, 7, 5, 3, 1)


@rule("undilate-kernel", root=CONVOLUTIONS, cures_only=True)
def undilate_kernel(conv: Node, build: Builder) -> Proposal:
    """Replace a convolution's dilation by zeros between the weights.

    It needs plain constant weights, and does not apply where the kernel would grow more than tenfold
    beyond a few thousand weights; dilated-conv-by-phases covers those.
    """
    dilations = conv.attrs.get("dilations") or [1]
    if max(dilations) == 1:
        return None
    weights = plain_weights(conv)
    spans = [(size - 1) * step + 1 for size, step in zip(weights.shape[2:], dilations, strict=True)]
    if math.prod(weights.shape[:2]) * math.prod(spans) > max(10 * weights.size, 4096):
        return None
    dense = spread_out(weights, dilations)
    return build.again(conv, conv.inputs[0], dense, *conv.inputs[2:], dilations=None, kernel_shape=spans)


@rule("dilated-conv-by-phases", root="Conv", cures_only=True)
def dilated_conv_by_phases(conv: Node, build: Builder) -> Proposal:
    """Do a dilated 2-D Conv as an undilated one on a batch of sub-sampled images.

    With dilation d, pixels meet only those a multiple of d away. Each of those phases becomes an image of
    the batch, and the results are woven back. The multiply-accumulates stay about the same.

    It needs static sizes and stride 1.
    """
    sweeps = sweeps_of(conv)
    if len(sweeps) != 2 or any(s.stride > 1 for s in sweeps) or all(s.dilation == 1 for s in sweeps):
        return None
    (batch, channels), (down, across) = conv.inputs[0].dims[:2], (sweep.dilation for sweep in sweeps)
    spare = [-sweep.padded_size % sweep.dilation for sweep in sweeps]
    begins, ends = borders(sweeps)
    padded = pad(build, conv.inputs[0], begins, np.add(ends, spare).tolist())
    height, width = padded.dim(2) // down, padded.dim(3) // across
    phases = build.transpose(
        build.reshape(padded, [batch * channels, height, down, width, across]), [2, 4, 0, 1, 3]
    )
    images = build.reshape(phases, [down * across * batch, channels, height, width])
    dense = [Sweep(size, sweep.kernel) for size, sweep in zip((height, width), sweeps, strict=True)]
    result = convolve(build, conv, images, conv.inputs[1], dense)
    _, filters, height, width = result.dims
    woven = build.transpose(
        build.reshape(result, [down, across, batch * filters, height, width]), [2, 3, 0, 4, 1]
    )
    image = build.reshape(woven, [batch, filters, height * down, width * across])
    return pad_or_crop(build, image, [0, 0], [-amount for amount in spare])


@rule("ungroup-conv", root=CONVOLUTIONS, cures_only=True)
def ungroup_conv(conv: Node, build: Builder) -> Proposal:
    """Do a grouped convolution as one for each group, or as an ungrouped one with block-diagonal weights.

    Up to 32 groups are sliced apart and their results joined. More become one convolution whose weights are
    zero between groups.

    It needs plain constant weights, and does not apply where the block-diagonal ones would be very large.
    """
    groups, data, bias = conv.attrs["group"], conv.inputs[0], conv.input(2)
    if groups == 1:
        return None
    blocks = np.split(plain_weights(conv), groups)

    def apart() -> Tensor | None:
        if groups > MAX_PARTS:
            return None
        width, parts = data.dim(1) // groups, []
        for index, block in enumerate(blocks):
            own_bias = [np.split(bias.array(), groups)[index]] if bias else []
            channels = cut(build, data, {1: range(index * width, (index + 1) * width)})
            parts.append(build.again(conv, channels, block, *own_bias, group=1))
        return join(build, parts, 1)

    def block_diagonal() -> Tensor | None:
        if conv.inputs[1].size * groups > MAX_GROWN_WEIGHTS:
            return None
        rows, columns, *kernel = blocks[0].shape
        dense = np.zeros((groups, rows, groups, columns, *kernel), blocks[0].dtype)
        dense[range(groups), :, range(groups)] = blocks
        return build.again(conv, data, dense.reshape(groups * rows, -1, *kernel), *conv.inputs[2:], group=1)

    return best_form(build, apart, block_diagonal)


@rule("unstride-conv", root="Conv", cures_only=True)
def unstride_conv(conv: Node, build: Builder) -> Proposal:
    """Do a Conv with a large stride as one with stride 1 on an input whose pixels moved into the channels.

    With stride s, each block of s pixels along an axis becomes s channels, and the kernel is folded the
    same way. A patch embedding becomes a 1x1 Conv.

    It needs static sizes and plain constant weights, and does not apply to dilated or 3-D convolutions.
    """
    sweeps = sweeps_of(conv)
    if len(sweeps) > 2 or all(s.stride == 1 for s in sweeps) or any(s.dilation > 1 for s in sweeps):
        return None
    weights, (batch, channels) = plain_weights(conv), conv.inputs[0].dims[:2]
    kernel = [-(-sweep.kernel // sweep.stride) for sweep in sweeps]
    folded = [Sweep(sweep.count + size - 1, size) for sweep, size in zip(sweeps, kernel, strict=True)]
    pairs = list(zip(sweeps, folded, strict=True))
    ends = [new.size * old.stride - old.size - old.begin for old, new in pairs]
    data = pad_or_crop(build, conv.inputs[0], [sweep.begin for sweep in sweeps], ends)
    # Axis 0 holds all that is not spatial; then each spatial axis is a block number and a place in the block.
    perm = [0, *range(2, 2 * len(pairs) + 1, 2), *range(1, 2 * len(pairs), 2)]
    blocks = build.reshape(
        data, [batch * channels, *(n for old, new in pairs for n in (new.size, old.stride))]
    )
    depth = channels * math.prod(sweep.stride for sweep in sweeps)
    data = build.reshape(build.transpose(blocks, perm), [batch, depth, *(sweep.size for sweep in folded)])
    filled = np.pad(
        weights, [(0, 0), (0, 0), *((0, new.kernel * old.stride - old.kernel) for old, new in pairs)]
    )
    filled = filled.reshape(-1, *(n for old, new in pairs for n in (new.kernel, old.stride)))
    return convolve(build, conv, data, filled.transpose(perm).reshape(len(weights), -1, *kernel), folded)


def _in_tiles(build: Builder, conv: Node, padded: Tensor, sweeps: list[Sweep], limit: int) -> Tensor | None:
    corners = list(product(*(range(0, sweep.kernel, limit) for sweep in sweeps)))
    if len(corners) > MAX_PARTS:
        return None
    weights, terms = plain_weights(conv), list[Tensor]()
    for corner in corners:
        tile = weights[(slice(None),) * 2 + tuple(slice(first, first + limit) for first in corner)].copy()
        spans = {
            axis: range(sweep.tap(first)[0], sweep.tap(first + tile.shape[axis] - 1)[-1] + 1)
            for axis, (sweep, first) in enumerate(zip(sweeps, corner, strict=True), start=2)
        }
        own = [replace(s.unpadded(), kernel=size) for s, size in zip(sweeps, tile.shape[2:], strict=True)]
        own = [replace(sweep, dilation=1) if sweep.kernel == 1 else sweep for sweep in own]
        terms.append(convolve(build, conv, cut(build, padded, spans), tile, own, biased=not terms))
    return combine(build, "Add", terms)


@rule("split-large-kernel", root="Conv", cures_only=True)
def split_large_kernel(conv: Node, build: Builder) -> Proposal:
    """Do a Conv whose kernel is above the target's limit as a sum of Convs with tiles of that kernel.

    Each tile convolves the part of the padded input that it meets. The rule picks the largest tile that
    the target takes.

    It needs static sizes and plain constant weights, and does not apply where it would take over 32 tiles.
    """
    sweeps = sweeps_of(conv)
    limits = [limit for limit in KERNEL_LIMITS if limit < max(sweep.kernel for sweep in sweeps)]
    if not limits or build.accepted(conv):
        return None
    padded = pad(build, conv.inputs[0], *borders(sweeps))
    return accepted_form(build, (partial(_in_tiles, build, conv, padded, sweeps, limit) for limit in limits))
