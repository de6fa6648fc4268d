"""Global pools, windowed pools and reductions in place of each other."""

import math
from collections.abc import Iterator
from functools import partial

from graphfit.graph import Node, Tensor
from graphfit.graph.views import Reduction, keeps_scale
from graphfit.graph.windows import Pool, Sweep, gives_indices
from graphfit.numerics.half import FLOAT16_MAX
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import best_form, product, reshape, shape_of
from graphfit.rewrite.term import BOTH_FORMATS
from graphfit.rulebook.pooling._pools import norm_from_mean
from graphfit.rulebook.tflite._declare import approximate

REDUCTION = {"AveragePool": "ReduceMean", "MaxPool": "ReduceMax"}
POOL = {reduction: pool for pool, reduction in REDUCTION.items()}


def _windowed(build: Builder, pool: str, data: Tensor, axes: list[int]) -> Tensor:
    views = build.graph.dialect.views
    sweeps = [Sweep(data.dim(a), data.dim(a) if a in axes else 1) for a in views.spatial_axes(data.rank)]
    return views.make_pool(build, pool, data, sweeps)


def _pooled_whole(build: Builder, pool: str, data: Tensor) -> Tensor:
    """The mean or maximum over all spatial axes, by the first operator that the target takes."""
    views = build.graph.dialect.views
    axes = list(views.spatial_axes(data.rank))
    return best_form(
        build,
        lambda: build.op(f"Global{pool}", data),
        lambda: views.reduce(build, data, Reduction(REDUCTION[pool], axes, True), data),
        lambda: None if data.rank == 4 else _as_image(build, pool, data),
        lambda: _windowed(build, pool, data, axes),
    )


def _as_image(build: Builder, pool: str, data: Tensor) -> Tensor:
    image = build.reshape(data, [*data.dims[:2], math.prod(data.dims[2:-1]), data.dim(-1)])
    return build.reshape(_pooled_whole(build, pool, image), [*data.dims[:2]] + [1] * (data.rank - 2))


@rule(
    "swap-global-pool",
    root=("GlobalAveragePool", "GlobalMaxPool", *REDUCTION, "AVERAGE_POOL_2D", "MAX_POOL_2D"),
    formats=BOTH_FORMATS,
    cures_only=True,
)
def swap_global_pool(node: Node, build: Builder) -> Proposal:
    """Swap among a global pool, a reduction over the spatial axes, and a pool as large as the image.

    All three are the same. A windowed pool that is still too large is left to split-large-pool.

    It does not apply to a window that misses a pixel or counts its padding, or to a mean of integers.
    """
    data, kind = node.inputs[0], node.op.removeprefix("Global")
    if data.rank < 3 or not (data.is_float or (node.op == "MAX_POOL_2D" and keeps_scale(node))):
        return None
    if node.op != kind:
        pooled = _pooled_whole(build, kind, data)
        return _windowed(build, kind, data, list(range(data.rank))) if pooled.made_by(node.op) else pooled
    pool = Pool.of(node)
    if gives_indices(node) or pool.is_activated or max(pool.dilations) > 1:
        return None
    if any(
        s.count > 1 or s.kernel - s.begin < s.size or (s.is_padded and pool.counts_padding)
        for s in pool.sweeps()
    ):
        return None
    return _pooled_whole(build, pool.kind, data)


@rule("global-lp-pool-to-average", root="GlobalLpPool", cures_only=True)
def global_lp_pool_to_average(pool: Node, build: Builder) -> Proposal:
    """Do a GlobalLpPool with a mean: the p-norm of n elements is (n mean(|x|^p))^(1/p).

    In float16 each channel is first scaled so that its powers fit.
    """
    data = pool.inputs[0]
    count = math.prod(data.dims[2:])
    if data.type_name == "float16" and count > FLOAT16_MAX:
        return None
    return norm_from_mean(build, data, pool.attrs["p"], count, lambda x: build.op("GlobalAveragePool", x))


@rule(
    "reduction-to-pool",
    root=(*POOL, "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"),
    formats=BOTH_FORMATS,
    cures_only=True,
)
def reduction_to_pool(node: Node, build: Builder) -> Proposal:
    """Lay a reduction's axes out as the height and width of an image, and pool or reduce over those.

    That is the one form that most NPUs have. It does not apply to float64, or to plain integers in ONNX.
    For a quantised MEAN or SUM see `tflite-integer-reduce-over-image`.
    """
    is_exact = node.output.type_name in ("float16", "float32") or node.op.startswith("REDUCE")
    return _over_an_image(node, build) if is_exact else None


@approximate("tflite-integer-reduce-over-image", root=("MEAN", "SUM"))
def integer_reduce_over_image(node: Node, build: Builder) -> Proposal:
    """As `reduction-to-pool`, for a quantised MEAN or SUM, whose kernels may round a step apart."""
    return _over_an_image(node, build) if node.output.quantization else None


def _over_an_image(node: Node, build: Builder) -> Tensor | None:
    views, data = build.graph.dialect.views, node.inputs[0]
    reduction = views.reduction(node)
    if not reduction.axes or node.is_constant:
        return None

    def reduced(form: str, perm: list[int], shape: list[int | None], axes: list[int]) -> Tensor | None:
        if form != "reduction" and (reduction.kind not in POOL or not keeps_scale(node)):
            return None
        image = reshape(build, build.transpose(data, perm), shape)
        if form == "reduction":
            return views.reduce(build, image, Reduction(reduction.kind, axes, True), node.output)
        if form == "global":
            return build.op(f"Global{POOL[reduction.kind]}", image) if len(axes) == 2 else None
        return _windowed(build, POOL[reduction.kind], image, axes)

    layouts = _images(data, reduction.axes, views.channels_last)
    forms = [
        partial(reduced, form, *layout) for layout in layouts for form in ("pool", "global", "reduction")
    ]
    return reshape(build, best_form(build, *forms), shape_of(node.output))


def _images(
    data: Tensor, axes: list[int], channels_last: bool
) -> Iterator[tuple[list[int], list[int | None], list[int]]]:
    """Each way to an image: the order of axes, the shape, and which of its axes are to be reduced."""
    shape, reduced = shape_of(data), [data.dim(axis) for axis in axes]
    before, after = [a for a in range(axes[-1]) if a not in axes], list(range(axes[-1] + 1, data.rank))
    outer, inner = (product([shape[axis] for axis in part]) for part in (before, after))
    if channels_last:
        plane = [reduced[0], math.prod(reduced[1:])]
        yield before + axes + after, [outer, *plane, inner], [1, 2]
        yield axes + before + after, [1, *plane, product([outer, inner])], [1, 2]
        return
    leading = [shape[axis] for axis in before] if len(before) == 2 else [1, outer]
    if after:
        yield before + axes + after, [*leading, math.prod(reduced), inner], [2]
    else:
        yield before + axes, [*leading, math.prod(reduced[:-1]), reduced[-1]], [2, 3]
