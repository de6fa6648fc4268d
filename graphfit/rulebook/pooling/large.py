"""Split a pool whose kernel is above the target's limit into a chain of smaller pools.

A window of a x b elements that moves by a multiple of a is a pool of a, with stride a, then a pool of b.
A maximum may also count elements twice, so any MaxPool of k is one of a with stride 1, then one of
k - a + 1. The rule picks the largest kernel that the target takes. Padding moves into a Pad first.

It does not apply to dilated pools, where indices are used, or to an AveragePool whose windows overlap and
share no factor with the stride.
"""

from dataclasses import replace
from functools import partial
from itertools import zip_longest

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import accepted_form, cut, pad
from graphfit.rulebook._windows import Sweep, gives_indices, sweeps_of
from graphfit.rulebook.pooling._pools import padded_input, pool_like, rescaled

LIMITS = (128, 64, 32, 16, 11, 8, 7, 5, 4, 3, 2)
MAX_STAGES = 12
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


def _chain(build: Builder, pool: Node, data: Tensor, sweeps: list[Sweep], limit: int) -> Tensor | None:
    is_max, gain = pool.op == "MaxPool", 1.0
    longer = sweeps if is_max else [_lengthened(sweep, limit) for sweep in sweeps]
    plans = [plan for sweep in longer if (plan := _stages(sweep, limit, is_max))]
    if len(plans) < len(sweeps) or max(map(len, plans)) > MAX_STAGES:
        return None
    data = cut(build, data, {axis: range(s.tap(s.kernel - 1)[-1] + 1) for axis, s in enumerate(sweeps, 2)})
    added = [new.kernel - old.kernel for old, new in zip(sweeps, longer, strict=True)]
    data = pad(build, data, [0] * len(added), added)
    for stage in zip_longest(*plans, fillvalue=(1, 1)):
        steps = [Sweep(size, *step) for size, step in zip(data.dims[2:], stage, strict=True)]
        data = pool_like(build, pool, data, steps)
    for old, new in zip(sweeps, longer, strict=True):
        gain *= new.kernel / old.kernel
    return data if gain == 1 else build.op("Mul", data, gain)


@rule("split-large-pool", root=("MaxPool", "AveragePool"), cures_only=True)
def split_large_pool(pool: Node, build: Builder) -> Proposal:
    sweeps = sweeps_of(pool)
    limits = [limit for limit in LIMITS if limit < max(sweep.kernel for sweep in sweeps)]
    if not limits or gives_indices(pool) or any(sweep.dilation > 1 for sweep in sweeps):
        return None
    padded, inner = padded_input(build, pool, sweeps), [sweep.unpadded() for sweep in sweeps]
    pooled = accepted_form(build, (partial(_chain, build, pool, padded, inner, limit) for limit in limits))
    return pooled and rescaled(build, pool, pooled, sweeps)
