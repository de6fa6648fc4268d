"""From clock readings to percentiles, and whether two sets of them differ by more than the noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array

#: The two columns of a row of clock readings that each stage lies between.
STAGES = {
    "acquire": (0, 1),
    "preprocess": (1, 2),
    "inference": (3, 4),
    "postprocess": (4, 5),
    "total": (0, 5),
}
PERCENTILES = (50, 90, 95, 99)
#: Two processes that run the same thing differ by about this much, however many rounds there are.
NOISE_FLOOR = 0.03
#: Student's t for a two-sided 95% interval, by degrees of freedom.
T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


@dataclass(frozen=True)
class Stage:
    p50_ms: float
    p90_ms: float
    p95_ms: float
    p99_ms: float
    mean_ms: float
    min_ms: float
    max_ms: float


def durations_ms(rows: Array, stage: str) -> Array:
    start, end = STAGES[stage]
    return np.asarray((rows[:, end] - rows[:, start]) * 1e3)


def summarise(milliseconds: Array) -> Stage:
    figures = [
        *np.percentile(milliseconds, PERCENTILES),
        milliseconds.mean(),
        milliseconds.min(),
        milliseconds.max(),
    ]
    return Stage(*(round(float(figure), 6) for figure in figures))


def frame_times_ms(rows: Array) -> Array:
    """The time from one result to the next, in an unbroken run. Pipelining shortens it, not the total."""
    return np.diff(rows[:, 5]) * 1e3 if len(rows) > 1 else durations_ms(rows, "total")


@dataclass(frozen=True)
class Ratio:
    """One time as a multiple of another, with its 95% interval. No interval: too few rounds to tell."""

    value: float
    low: float | None
    high: float | None
    within_noise: bool


def paired_ratio(times: Sequence[float], others: Sequence[float]) -> Ratio | None:
    """Each pair comes from one round, so whatever slowed that round cancels."""
    logs = [math.log(one / other) for one, other in zip(times, others, strict=False) if one > 0 and other > 0]
    if not logs:
        return None
    mean = float(np.mean(logs))
    if len(logs) == 1:
        return Ratio(math.exp(mean), None, None, within_noise=True)
    margin = T_95[min(len(logs) - 2, len(T_95) - 1)] * float(np.std(logs, ddof=1)) / math.sqrt(len(logs))
    within_noise = abs(mean) <= max(margin, math.log1p(NOISE_FLOOR))
    return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin), within_noise)
