"""Windowed pools in other forms."""

import math
from dataclasses import replace

import numpy as np

from graphfit.graph import Node, Tensor, Unknown
from graphfit.graph.axes import around
from graphfit.graph.windows import POOLS, Pool, Sweep, gives_indices, sweeps_of, window_settings
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import combine, cut, with_size
from graphfit.rulebook.convolution._convs import spread_out
from graphfit.rulebook.pooling._pools import (
    counted_shares,
    norm_from_mean,
    padded_input,
    rescaled,
)

MAX_SLICES = 48

LARGEST_FILTER = 128 * 128  # In taps, each of which is stored for every channel.


@rule("drop-unused-pool-indices", root="MaxPool", cures_only=True)
def drop_unused_pool_indices(pool: Node, build: Builder) -> Proposal:
    """Drop MaxPool's second output, the indices, where nothing reads it."""
    if len(pool.outputs) < 2 or gives_indices(pool):
        return None
    return [build.op("MaxPool", pool.inputs[0], **{**pool.attrs, "storage_order": None})]


@rule("pool-as-2d", root=POOLS, cures_only=True)
def pool_as_2d(pool: Node, build: Builder) -> Proposal:
    """Do a 1-D or 3-D pool with 2-D ones.

    A 1-D pool is a 2-D pool of height 1. The maximum, mean or norm of a box can be taken axis by axis, so a
    3-D pool is one over height and width, then one over depth. Only Reshapes lie between.

    It does not apply where indices are used.
    """
    sweeps, data = sweeps_of(pool), pool.inputs[0]
    if len(sweeps) == 2 or gives_indices(pool):
        return None
    plane = [Sweep(1), *sweeps][-2:]
    planes = math.prod(data.dims[1 : max(data.rank - 2, 2)])
    image = build.reshape(data, [data.dim(0), planes, *(sweep.size for sweep in plane)])
    pooled, dims = Pool.of(pool).emit(build, image, plane), [*data.dims[:-2], *pool.output.dims[-2:]]
    for axis, sweep in enumerate(sweeps[:-2], start=2):
        if sweep != Sweep(sweep.size):
            image = build.reshape(pooled, [1, *around(dims, axis)])
            pooled = Pool.of(pool).emit(build, image, [sweep, Sweep(image.dim(3))])
            dims = with_size(dims, axis, sweep.count)
    return build.reshape(pooled, pool.output.dims)


def _window_means(build: Builder, data: Tensor, sweeps: list[Sweep]) -> Tensor:
    kernel = [sweep.kernel for sweep in sweeps]
    if math.prod(sweep.span for sweep in sweeps) > LARGEST_FILTER:
        raise Unknown(f"a window of {kernel} is too large to be a filter")
    weights = np.full((data.dim(1), 1, *kernel), 1 / math.prod(kernel), data.dtype)
    if any(sweep.stride > 1 for sweep in sweeps):
        # Few compilers take a stride and a dilation together.
        weights = spread_out(weights, [sweep.dilation for sweep in sweeps])
        sweeps = [replace(sweep, kernel=sweep.span, dilation=1) for sweep in sweeps]
    return build.op("Conv", data, weights, group=len(weights), **window_settings(sweeps))


@rule("average-pool-to-conv", root="AveragePool", cures_only=True)
def average_pool_to_conv(pool: Node, build: Builder) -> Proposal:
    """Do an AveragePool with a depthwise Conv whose weights are all 1 / kernel size.

    That covers dilation and ceil_mode. Where padding is not counted, a constant map corrects the border.

    It does not apply to dynamic sizes, or to float16 kernels so large that the weight would underflow. A 3-D
    pool is cheaper as 2-D ones, so pool-as-2d comes first.
    """
    sweeps, data = sweeps_of(pool), pool.inputs[0]
    if len(sweeps) > 2:
        return None
    kernel = [sweep.kernel for sweep in sweeps]
    if 1 / math.prod(kernel) < np.finfo(data.dtype).tiny:
        return Skip(f"1 / {math.prod(kernel)} does not fit in {data.type_name}")
    return rescaled(build, Pool.of(pool), _window_means(build, data, sweeps))


@rule("pool-by-slices", root=("MaxPool", "AveragePool"), cures_only=True)
def pool_by_slices(pool: Node, build: Builder) -> Proposal:
    """Do a dilated or otherwise refused pool as the Max or mean of shifted Slices.

    Axis by axis, each element of the kernel is one strided Slice of the padded input.

    It does not apply where indices are used, or to kernels whose sides add up to more than 48.
    """
    sweeps = sweeps_of(pool)
    if gives_indices(pool) or sum(sweep.kernel for sweep in sweeps) > MAX_SLICES or not pool.output.is_float:
        return None
    data = padded_input(build, Pool.of(pool))
    for axis, sweep in enumerate(sweeps, start=2):
        if pool.op == "AveragePool" and sweep.kernel > 1:
            data = build.op("Mul", data, 1 / sweep.kernel)  # First, so that the sum cannot overflow.
        taps = [cut(build, data, {axis: sweep.tap(index)}) for index in range(sweep.kernel)]
        data = combine(build, "Max" if pool.op == "MaxPool" else "Add", taps)
    return rescaled(build, Pool.of(pool), data)


@rule("lp-pool-to-average", root="LpPool", cures_only=True)
def lp_pool_to_average(pool: Node, build: Builder) -> Proposal:
    """Do an LpPool with an AveragePool: the p-norm of n elements is (n mean(|x|^p))^(1/p).

    In float16 each channel is first scaled so that its powers fit.
    """
    sweeps, p = sweeps_of(pool), pool.attrs.get("p", 2)

    def mean(powers: Tensor) -> Tensor:
        settings = window_settings(sweeps)
        fits = all(s.dilation == 1 and max(s.begin, s.end + s.overhang) < s.kernel for s in sweeps)
        if fits:
            return build.op("AveragePool", powers, count_include_pad=1, **settings)
        return _window_means(build, powers, sweeps)

    count = math.prod(sweep.kernel for sweep in sweeps)
    return norm_from_mean(build, pool.inputs[0], p, count, mean)


@rule("flip-count-include-pad", root="AveragePool", cures_only=True)
def flip_count_include_pad(pool: Node, build: Builder) -> Proposal:
    """Switch an AveragePool between counting its padding and not, with a constant map to make up for it.

    The two differ by kernel size / elements inside the image, which is 1 everywhere without padding.

    It does not apply where ceil_mode adds a window: explicit-padding comes first.
    """
    sweeps = sweeps_of(pool)
    if any(sweep.overhang for sweep in sweeps):
        return None
    flipped = build.again(pool, pool.inputs[0], count_include_pad=int(not Pool.of(pool).counts_padding))
    shares = counted_shares(sweeps, with_padding=False)
    factors = shares if Pool.of(pool).counts_padding else 1 / shares
    return flipped if (shares == 1).all() else build.op("Mul", flipped, factors.astype(flipped.dtype))
