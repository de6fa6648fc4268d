"""What the rules on pools share."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import best_form, pad
from graphfit.rulebook._windows import Sweep, borders, window_settings


def counts_padding(pool: Node) -> bool:
    return bool(pool.attrs.get("count_include_pad"))


def pool_like(build: Builder, pool: Node, data: Tensor, sweeps: list[Sweep]) -> Tensor:
    """The same kind of pool with other windows, and without indices."""
    kept = {name: pool.attrs.get(name) for name in ("count_include_pad", "p")}
    settings = window_settings([replace(sweep, overhang=0) for sweep in sweeps])
    settings["ceil_mode"] = 1 if any(sweep.overhang for sweep in sweeps) else None
    return build.op(pool.op, data, **kept, **settings)


def padded_input(build: Builder, pool: Node, sweeps: list[Sweep]) -> Tensor:
    """The input with a border that leaves a maximum or a sum as it is."""
    data, amounts = pool.inputs[0], borders(sweeps)
    if pool.op != "MaxPool":
        return pad(build, data, *amounts)
    lowest = np.finfo(data.dtype).min if data.is_float else np.iinfo(data.type_name).min
    # An undilated window that reaches the border also holds the edge.
    is_dense = all(sweep.dilation == 1 for sweep in sweeps)
    return best_form(
        build,
        lambda: pad(build, data, *amounts, mode="edge") if is_dense else None,
        lambda: pad(build, data, *amounts, lowest),
    )


def _counted_share(sweep: Sweep, with_padding: bool) -> Array:
    positions = np.array([sweep.tap(index) for index in range(sweep.kernel)]) - sweep.begin
    first, stop = (-sweep.begin, sweep.size + sweep.end) if with_padding else (0, sweep.size)
    return np.asarray(np.maximum(((positions >= first) & (positions < stop)).sum(axis=0), 1) / sweep.kernel)


def counted_shares(sweeps: list[Sweep], *, with_padding: bool) -> Array:
    """For each output position, the share of the window that an AveragePool divides by."""
    return reduce(np.multiply.outer, (_counted_share(sweep, with_padding) for sweep in sweeps))[None, None]


def rescaled(build: Builder, pool: Node, pooled: Tensor, sweeps: list[Sweep]) -> Tensor:
    """Turn means over whole zero-padded windows into means over the elements that an AveragePool counts."""
    if pool.op != "AveragePool":
        return pooled
    shares = counted_shares(sweeps, with_padding=counts_padding(pool))
    if (shares == 1).all():
        return pooled
    return build.op("Mul", pooled, (1 / shares).astype(pooled.dtype))


def norm_from_mean(
    build: Builder, data: Tensor, p: float, count: int, mean: Callable[[Tensor], Tensor]
) -> Tensor:
    """The p-norm of groups of `count` elements, given the way to take their means."""
    if p == 1:
        return build.op("Mul", mean(build.op("Abs", data)), float(count))
    if p == 2:
        root = build.op("Sqrt", mean(build.op("Mul", data, data)))
    else:
        root = build.op("Pow", mean(build.op("Pow", build.op("Abs", data), float(p))), 1 / p)
    return build.op("Mul", root, count ** (1 / p))
