"""What the rules on pools share."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from graphfit.graph import Array, Tensor
from graphfit.graph.views import stored_zero
from graphfit.graph.windows import Pool, Sweep
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import best_form, pad, storable
from graphfit.rewrite.term import FLOAT16_MAX, Term
from graphfit.rulebook.normalizations._moments import scaled_down


def padded_input(build: Builder, pool: Pool) -> Tensor:
    """The input with a border that leaves a maximum or a sum as it is."""
    data, amounts = pool.data, pool.borders(pool.sweeps())
    if pool.kind != "MaxPool":
        return pad(build, data, *amounts)
    lowest = np.finfo(data.dtype).min if data.is_float else np.iinfo(data.type_name).min
    # An undilated window that reaches the border also holds the edge.
    is_dense = max(pool.dilations) == 1
    return best_form(
        build,
        lambda: pad(build, data, *amounts, mode="edge") if is_dense else None,
        lambda: pad(build, data, *amounts, lowest - stored_zero(data)),
    )


def _counted_share(sweep: Sweep, with_padding: bool) -> Array:
    positions = np.array([sweep.tap(index) for index in range(sweep.kernel)]) - sweep.begin
    first, stop = (-sweep.begin, sweep.size + sweep.end) if with_padding else (0, sweep.size)
    return np.asarray(np.maximum(((positions >= first) & (positions < stop)).sum(axis=0), 1) / sweep.kernel)


def counted_shares(sweeps: list[Sweep], *, with_padding: bool) -> Array:
    """For each output position, the share of the window that an AveragePool divides by."""
    if not any(sweep.is_padded for sweep in sweeps):
        return np.ones((1, 1))
    storable([sweep.count for sweep in sweeps])
    return reduce(np.multiply.outer, (_counted_share(sweep, with_padding) for sweep in sweeps))[None, None]


def rescaled(build: Builder, pool: Pool, pooled: Tensor) -> Tensor:
    """Turn means over whole zero-padded windows into means over the elements that an AveragePool counts."""
    if pool.kind != "AveragePool":
        return pooled
    shares = counted_shares(pool.sweeps(), with_padding=pool.counts_padding)
    if (shares == 1).all():
        return pooled
    return build.op("Mul", pooled, (1 / shares).astype(pooled.dtype))


def norm_from_mean(
    build: Builder, data: Tensor, p: float, count: int, mean: Callable[[Tensor], Tensor]
) -> Tensor:
    """The p-norm of groups of `count` elements, given the way to take their means.

    In float16 each channel is first divided by so much that its largest power just fits.
    """
    if p == 1:
        return build.op("Mul", mean(build.op("Abs", data)), float(count))
    peak = None
    if build.arithmetic.narrows(data):
        largest = FLOAT16_MAX ** (1 / p)
        to = 2.0 ** math.floor(math.log2(largest))
        scaled, peak = scaled_down(Term(build, data), range(2, data.rank), to=to, unscaled_up_to=largest)
        data = scaled.tensor
    if p == 2:
        root = build.op("Sqrt", mean(build.op("Mul", data, data)))
    else:
        root = build.op("Pow", mean(build.op("Pow", build.op("Abs", data), float(p))), 1 / p)
    return build.op("Mul", root if peak is None else (peak * root).tensor, count ** (1 / p))
