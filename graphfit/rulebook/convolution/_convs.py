"""What the rules on convolutions share."""

import math
from collections.abc import Sequence

import numpy as np

from graphfit.graph import Array, Tensor, Unknown
from graphfit.graph.windows import Conv
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import is_plain_constant, product, reshape, shape_of

MAX_GROWN_WEIGHTS = 1 << 22


def plain_filters(conv: Conv) -> Array:
    if not is_plain_constant(conv.weights):
        raise Unknown(f"the weights of {conv.node.name} are not plain constants")
    return conv.filters()


def spread_out(weights: Array, dilations: list[int]) -> Array:
    """A dilated kernel as a dense one, with zeros in the gaps."""
    spans = [(size - 1) * step + 1 for size, step in zip(weights.shape[2:], dilations, strict=True)]
    if math.prod([*weights.shape[:2], *spans]) > max(10 * weights.size, MAX_GROWN_WEIGHTS):
        raise Unknown("without its dilation the kernel would be too large")
    dense = np.zeros((*weights.shape[:2], *spans), weights.dtype)
    dense[tuple(slice(None, None, step) for step in (1, 1, *dilations))] = weights
    return dense


def by_phase(filters: Array, strides: Sequence[int]) -> Array:
    """As (out, in, phase, *taps), where a phase holds the weights that lie whole strides apart."""
    pairs = [(-(-size // stride), stride) for size, stride in zip(filters.shape[2:], strides, strict=True)]
    spare = [(0, math.prod(pair) - size) for pair, size in zip(pairs, filters.shape[2:], strict=True)]
    split = np.pad(filters, [(0, 0), (0, 0), *spare]).reshape(*filters.shape[:2], *np.ravel(pairs))
    phases = split.transpose(0, 1, *range(3, split.ndim, 2), *range(2, split.ndim, 2))
    return phases.reshape(*filters.shape[:2], -1, *(taps for taps, _ in pairs))


def swapped(build: Builder, data: Tensor, four: Sequence[int | None]) -> Tensor:
    """The data as four axes, with the middle two exchanged."""
    return data if 1 in four[1:3] else build.transpose(reshape(build, data, four), [0, 2, 1, 3])


def space_to_depth(build: Builder, data: Tensor, block: Sequence[int]) -> Tensor:
    """Move blocks of pixels into the channels. Where those come last, a pixel's channels stay together."""
    views, batch = build.graph.dialect.views, shape_of(data)[0]
    sizes = [data.dim(axis) // size for axis, size in zip(views.spatial_axes(data.rank), block, strict=True)]
    if views.channels_last:
        moved = swapped(build, data, [product([batch, sizes[0]]), block[0], sizes[1], block[1] * data.dim(3)])
        return reshape(build, moved, [batch, *sizes, math.prod(block) * data.dim(3)])
    pairs = (n for pair in zip(sizes, block, strict=True) for n in pair)
    blocks = reshape(build, data, [product([batch, data.dim(1)]), *pairs])
    moved = build.transpose(blocks, [0, *range(2, blocks.rank, 2), *range(1, blocks.rank, 2)])
    return reshape(build, moved, [batch, data.dim(1) * math.prod(block), *sizes])


def depth_to_space(build: Builder, data: Tensor, block: Sequence[int]) -> Tensor:
    """The inverse of `space_to_depth`."""
    views, batch, rank = build.graph.dialect.views, shape_of(data)[0], len(block)
    sizes = [data.dim(axis) for axis in views.spatial_axes(data.rank)]
    grown, depth = (
        np.multiply(sizes, block).tolist(),
        data.dim(-1 if views.channels_last else 1) // math.prod(block),
    )
    if grown == sizes:
        return data
    if views.channels_last:
        moved = swapped(build, data, [product([batch, sizes[0]]), sizes[1], block[0], block[1] * depth])
        return reshape(build, moved, [batch, *grown, depth])
    blocks = reshape(build, data, [product([batch, depth]), *block, *sizes])
    woven = build.transpose(blocks, [0, *(axis for i in range(1, rank + 1) for axis in (rank + i, i))])
    return reshape(build, woven, [batch, depth, *grown])
