"""Global pools, windowed pools and reductions in place of each other."""

import math

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import best_form
from graphfit.rulebook._windows import gives_indices, sweeps_of
from graphfit.rulebook.pooling._pools import norm_from_mean
from graphfit.rulebook.transposes._movers import reduced_axes

REDUCTION = {"AveragePool": "ReduceMean", "MaxPool": "ReduceMax"}


def _pooled_whole(build: Builder, pool: str, data: Tensor) -> Tensor:
    """The mean or maximum over all spatial axes, by the first operator that the target takes."""
    return best_form(
        build,
        lambda: build.op(f"Global{pool}", data),
        lambda: build.op(REDUCTION[pool], data, axes=list(range(2, data.rank)), keepdims=1),
        lambda: None if data.rank == 4 else _as_image(build, pool, data),
        lambda: build.op(pool, data, kernel_shape=list(data.dims[2:])),
    )


def _as_image(build: Builder, pool: str, data: Tensor) -> Tensor:
    image = build.reshape(data, [*data.dims[:2], math.prod(data.dims[2:-1]), data.dim(-1)])
    return build.reshape(_pooled_whole(build, pool, image), [*data.dims[:2]] + [1] * (data.rank - 2))


@rule("swap-global-pool", root=("GlobalAveragePool", "GlobalMaxPool", *REDUCTION), cures_only=True)
def swap_global_pool(pool: Node, build: Builder) -> Proposal:
    """Swap among a global pool, a reduction over the spatial axes, and a pool as large as the image.

    All three are the same. A windowed pool that is still too large is left to split-large-pool.

    It does not apply to a window that is padded or smaller than the image.
    """
    data, kind = pool.inputs[0], pool.op.removeprefix("Global")
    if data.rank < 3 or not data.is_float:
        return None
    if pool.op == kind:
        if gives_indices(pool) or any(s.is_padded or s.kernel != s.size for s in sweeps_of(pool)):
            return None
        return _pooled_whole(build, kind, data)
    pooled = _pooled_whole(build, kind, data)
    return build.op(kind, data, kernel_shape=list(data.dims[2:])) if pooled.made_by(pool.op) else pooled


@rule("global-lp-pool-to-average", root="GlobalLpPool", cures_only=True)
def global_lp_pool_to_average(pool: Node, build: Builder) -> Proposal:
    """Do a GlobalLpPool with a mean: the p-norm of n elements is (n mean(|x|^p))^(1/p).

    It does not apply to float16, where the powers or the count could overflow.
    """
    data = pool.inputs[0]
    if data.type_name == "float16":
        return None
    count = math.prod(data.dims[2:])
    return norm_from_mean(build, data, pool.attrs["p"], count, lambda x: build.op("GlobalAveragePool", x))


@rule("reduction-to-pool", root=tuple(REDUCTION.values()), cures_only=True)
def reduction_to_pool(node: Node, build: Builder) -> Proposal:
    """Do a ReduceMean or ReduceMax over neighbouring axes with a 2-D pool.

    The reduced axes become an image's height, or its height and width if they are the last ones.

    It does not apply to integers or float64, or where a kept axis lies between reduced ones.
    """
    data, axes = node.inputs[0], reduced_axes(node)
    if data.type_name not in ("float16", "float32") or not axes or axes[-1] - axes[0] >= len(axes):
        return None
    pool = "AveragePool" if node.op == "ReduceMean" else "MaxPool"
    before, reduced, after = (
        data.dims[: axes[0]],
        data.dims[axes[0] : axes[-1] + 1],
        data.dims[axes[-1] + 1 :],
    )
    leading = before if len(before) == 2 else (1, math.prod(before))
    if after:
        image = build.reshape(data, [*leading, math.prod(reduced), math.prod(after)])
        pooled = build.op(pool, image, kernel_shape=[image.dim(2), 1])
    else:
        image = build.reshape(data, [*leading, math.prod(reduced[:-1]), reduced[-1]])
        pooled = best_form(
            build,
            lambda: build.op(pool, image, kernel_shape=list(image.dims[2:])),
            lambda: build.op(f"Global{pool}", image),
        )
    return build.reshape(pooled, node.output.dims)
