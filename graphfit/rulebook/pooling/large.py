"""Split a pool whose kernel is above the target's limit into a chain of smaller pools.

A window of a x b elements that moves by a multiple of a is a pool of a, with stride a, then a pool of b.
A maximum may also count elements twice, so any MaxPool of k is one of a with stride 1, then one of
k - a + 1. Or it goes down first and then across. The rule picks the largest kernel that the target takes.
A maximum shares its padding out among the stages; otherwise that moves into a Pad first.

It does not apply to dilated pools, where indices are used, or to an AveragePool whose windows overlap and
share no factor with the stride.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from graphfit.graph import Node, Tensor
from graphfit.graph.windows import Pool, Sweep, gives_indices
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import accepted_form, cut, pad
from graphfit.rewrite.term import BOTH_FORMATS
from graphfit.rulebook.pooling._pools import padded_input, rescaled

LIMITS = (255, 128, 64, 32, 16, 15, 11, 8, 7, 5, 4, 3, 2)
MAX_STAGES = 16
Stage = tuple[int, int]  # Kernel and stride.


def _stages(sweep: Sweep, limit: int, may_overlap: bool) -> list[Stage] | None:
    kernel, stride, stages = sweep.kernel, sweep.stride if sweep.count > 1 else 0, []
    while kernel > limit:
        factor = next((n for n in range(limit, 1, -1) if kernel % n == 0 and stride % n == 0), None)
        if factor:
            stages.append((factor, factor))
            kernel, stride = kernel // factor, stride // factor
        elif may_overlap:
            stages.append((limit, 1))
            kernel -= limit - 1
        else:
            return None
    return [*stages, (kernel, stride or 1)]


def _lengthened(sweep: Sweep, limit: int) -> Sweep:
    """A single window may take in zeros until its size has small factors."""
    while sweep.count == 1 and _stages(sweep, limit, False) is None:
        sweep = replace(sweep, kernel=sweep.kernel + 1, size=sweep.kernel + 1)
    return sweep


def _chain(build: Builder, pool: Pool, padded: Tensor, limit: int) -> Tensor | None:
    is_max, sweeps = pool.kind == "MaxPool", [sweep.unpadded() for sweep in pool.sweeps()]
    longer = sweeps if is_max else [_lengthened(sweep, limit) for sweep in sweeps]
    plans = [plan for sweep in longer if (plan := _stages(sweep, limit, is_max))]
    if len(plans) < len(sweeps) or max(map(len, plans)) > MAX_STAGES:
        return None
    read = {axis: range(s.tap(s.kernel - 1)[-1] + 1) for axis, s in zip(pool.axes, sweeps, strict=True)}
    added = [new.kernel - old.kernel for old, new in zip(sweeps, longer, strict=True)]
    data = pad(build, cut(build, padded, read), [0] * len(added), added)
    for stage in zip_longest(*plans, fillvalue=(1, 1)):
        data = pool.emit(
            build, data, [Sweep(data.dim(a), *step) for a, step in zip(pool.axes, stage, strict=True)]
        )
    gain = math.prod(new.kernel / old.kernel for old, new in zip(sweeps, longer, strict=True))
    return data if gain == 1 else build.op("Mul", data, gain)


def _overlapping(build: Builder, pool: Pool, limit: int) -> Tensor | None:
    """Maxima with stride 1, each of which takes a share of the padding."""
    data, left = pool.data, pool.sweeps()
    for _ in range(MAX_STAGES):
        if max(sweep.kernel for sweep in left) <= limit:
            return pool.emit(build, data, left)
        stage = []
        for index, sweep in enumerate(left):
            reach = min(sweep.kernel, limit) - 1
            reach -= reach % 2 * sweep.is_padded  # Odd windows stay centred.
            stage.append(
                Sweep(
                    sweep.size, reach + 1, begin=min(sweep.begin, reach // 2), end=min(sweep.end, reach // 2)
                )
            )
            done = stage[-1]
            left[index] = replace(
                sweep,
                size=done.count,
                kernel=sweep.kernel - reach,
                begin=sweep.begin - done.begin,
                end=sweep.end - done.end,
            )
        if any(max(s.begin, s.end + s.overhang) >= s.kernel or s.size < 1 for s in left):
            return None
        data = pool.emit(build, data, stage)
    return None


def _axis_by_axis(build: Builder, pool: Pool) -> Tensor | None:
    data = pool.data
    if min(pool.kernel) == 1 or len(pool.kernel) == 1:
        return None
    for axis, sweep in zip(pool.axes, pool.sweeps(), strict=True):
        data = pool.emit(build, data, [sweep if a == axis else Sweep(data.dim(a)) for a in pool.axes])
    return data


@rule(
    "split-large-pool", root=("MaxPool", "AveragePool", "MAX_POOL_2D"), formats=BOTH_FORMATS, cures_only=True
)
def split_large_pool(node: Node, build: Builder) -> Proposal:
    pool = Pool.of(node)
    if gives_indices(node) or max(pool.dilations) > 1:
        return None
    limits = [limit for limit in LIMITS if limit < max(pool.kernel)]
    is_padded = any(sweep.is_padded for sweep in pool.sweeps())

    def chained() -> Tensor | None:
        padded = padded_input(build, pool)
        pooled = accepted_form(build, (partial(_chain, build, pool, padded, limit) for limit in limits))
        return pooled and rescaled(build, pool, pooled)

    if pool.kind != "MaxPool":
        return chained()
    in_place = [
        *(partial(_overlapping, build, pool, limit) for limit in limits),
        partial(_axis_by_axis, build, pool),
    ]
    return accepted_form(build, in_place if is_padded else [chained, *in_place]) or chained()
