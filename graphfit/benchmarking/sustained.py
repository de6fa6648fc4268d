"""A long run, second by second, and whether the device slowed down in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from graphfit.benchmarking.statistics import Stage, summarise
from graphfit.graph import Array

#: A change of this share counts, between the first and the last quarter of the run.
CHANGE = 0.1
FEWEST_WINDOWS = 4


@dataclass(frozen=True)
class Window:
    """The frames up to `seconds` into the run, and the sensors at that moment."""

    seconds: float
    frames: int
    p50_ms: float
    p95_ms: float
    celsius: dict[str, float]
    mhz: dict[str, float]
    limit_mhz: dict[str, float]


@dataclass
class Sustained:
    windows: list[Window] = field(default_factory=list)
    #: Every frame's time in each stage, in milliseconds.
    times: dict[str, list[Array]] = field(default_factory=dict)

    @property
    def stages(self) -> dict[str, Stage]:
        return {stage: summarise(np.concatenate(parts)) for stage, parts in self.times.items()}

    def _ends(self, values: Sequence[float]) -> tuple[float, float]:
        quarter = max(1, len(values) // 4)
        return median(values[:quarter]), median(values[-quarter:])

    @property
    def slowdown(self) -> float | None:
        """The last quarter's median time as a multiple of the first's. None if the run is too short."""
        if len(self.windows) < FEWEST_WINDOWS:
            return None
        early, late = self._ends([window.p50_ms for window in self.windows])
        return late / early if early else None

    def _drops(self, kind: str) -> list[str]:
        readings: list[dict[str, float]] = [getattr(window, kind) for window in self.windows]
        found = []
        for clock in readings[0]:
            early, late = self._ends([reading[clock] for reading in readings if clock in reading])
            if late < early * (1 - CHANGE):
                found.append(f"{clock}{' limit' * (kind == 'limit_mhz')} from {early:.0f} to {late:.0f} MHz")
        return found

    @property
    def clock_drops(self) -> list[str]:
        """A lowered limit is throttling. A lower clock is only if frames got slower: idle cores slow too."""
        if self.slowdown is None:
            return []
        return self._drops("limit_mhz") or (self._drops("mhz") if self.slowdown > 1 + CHANGE else [])

    @property
    def throttled(self) -> bool:
        return bool(self.clock_drops)

    @property
    def verdict(self) -> str:
        if self.slowdown is None:
            return "too short to show a trend"
        heat = [max(window.celsius.values()) for window in self.windows if window.celsius]
        warmth = (
            f"; {heat[0]:.0f} to {heat[-1]:.0f} C, at most {max(heat):.0f} C"
            if heat
            else "; no temperature sensor"
        )
        change = f"frames took {self.slowdown:.2f} times as long at the end as at the start"
        if self.throttled:
            return f"THROTTLED: {change}, and the clock fell ({', '.join(self.clock_drops)}){warmth}"
        if self.slowdown > 1 + CHANGE:
            clocks = "no clock fell" if self.windows[0].mhz else "there is no clock sensor to show why"
            return f"slowed: {change}, and {clocks}{warmth}"
        return f"no slowdown: {change}{warmth}"
