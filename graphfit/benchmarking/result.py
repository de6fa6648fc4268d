"""What a benchmark measured. It fills up as the run goes on, and is whole at every moment."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from graphfit.benchmarking.settings import Setting
from graphfit.benchmarking.statistics import STAGES, Ratio, Stage, durations_ms, frame_times_ms, summarise
from graphfit.benchmarking.sustained import Sustained
from graphfit.graph import Array
from graphfit.runtimes import Placement
from graphfit.validation.target_run import placement_dict


@dataclass(frozen=True)
class Start:
    load_ms: float | None
    first_inference_ms: float | None

    @property
    def total_ms(self) -> float:
        return (self.load_ms or 0) + (self.first_inference_ms or 0)


@dataclass(eq=False)
class Measurement:
    """One model, on one target, run in one way."""

    label: str
    model: str
    target: str
    setting: Setting
    #: "CPU", "GPU", "vendor" or one of `ROUTES`: the kind of deployment that it stands for.
    route: str
    #: Added to show the CPU alone, and not asked for.
    is_baseline: bool = False
    emulator: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    preprocessing: str | None = None
    placement: Placement | None = None
    predicted: Placement | None = None
    #: The accelerator's share of the nodes that run, and of the model's multiply-accumulates.
    node_share: float | None = None
    mac_share: float | None = None
    cold_start: Start | None = None
    cached_start: Start | None = None
    peak_memory_bytes: int | None = None
    #: For each round, a row of six clock readings for each frame.
    rounds: list[Array] = field(default_factory=list, repr=False)
    #: Android's benchmark programs time the inference alone.
    whole_loop: bool = True
    sustained: Sustained | None = None

    @property
    def timed_stages(self) -> list[str]:
        return list(STAGES) if self.whole_loop else ["inference"]

    @property
    def frames(self) -> int:
        return sum(map(len, self.rounds))

    @property
    def stages(self) -> dict[str, Stage]:
        if not self.frames:
            return {}
        rows = np.concatenate(self.rounds)
        return {stage: summarise(durations_ms(rows, stage)) for stage in self.timed_stages}

    def medians(self, what: str) -> list[float]:
        """One for each round: of a stage, or of the "frame" time."""
        times = (
            frame_times_ms(rows) if what == "frame" else durations_ms(rows, what) for rows in self.rounds
        )
        return [float(np.median(each)) for each in times]

    @property
    def frames_per_second(self) -> float | None:
        return (
            1e3 / float(np.concatenate([frame_times_ms(rows) for rows in self.rounds]).mean())
            if self.frames
            else None
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "label": self.label,
            "target": self.target,
            "setting": asdict(self.setting),
            "emulated": self.emulator is not None,
            "emulator": self.emulator,
            "versions": self.versions,
            "inputs": self.inputs,
            "preprocessing": self.preprocessing,
            "placement": self.placement and placement_dict(self.placement),
            "predicted": self.predicted and placement_dict(self.predicted),
            "node_share": self.node_share,
            "mac_share": self.mac_share,
            "frames": self.frames,
            "frames_per_second": self.frames_per_second,
            "stages": _stages(self.stages),
            "cold_start": self.cold_start and asdict(self.cold_start),
            "cached_start": self.cached_start and asdict(self.cached_start),
            "peak_memory_bytes": self.peak_memory_bytes,
            "sustained": self.sustained and _sustained(self.sustained),
        }


def _stages(stages: dict[str, Stage]) -> dict[str, Any]:
    return {name: asdict(stage) for name, stage in stages.items()}


def _sustained(run: Sustained) -> dict[str, Any]:
    return {
        "throttled": run.throttled,
        "slowdown": run.slowdown,
        "verdict": run.verdict,
        "stages": _stages(run.stages),
        "windows": [asdict(window) for window in run.windows],
    }


@dataclass(frozen=True)
class Difference:
    """`label`'s times as multiples of `against`'s."""

    label: str
    against: str
    inference: Ratio
    frame: Ratio
    emulated: bool


@dataclass(frozen=True)
class BudgetCheck:
    label: str
    budget: str
    #: The worse of the interleaved run and the sustained one. None if the stage was not timed.
    measured_ms: float | None
    met: bool


@dataclass(frozen=True)
class Recommendation:
    #: "vendor SDK", "GPU", "CPU" or one of `ROUTES`.
    choice: str
    reasons: tuple[str, ...]
    #: False if it rests on placement alone, since the accelerator's times were an emulator's.
    measured: bool


@dataclass
class BenchResult:
    device: str
    system: dict[str, str] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    budgets: list[BudgetCheck] = field(default_factory=list)
    recommendation: Recommendation | None = None
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: Why the run ended early. The measurements are those that had finished.
    error: str | None = None

    @property
    def results(self) -> list[Measurement]:
        """The measurements that were asked for, without the baselines."""
        return [each for each in self.measurements if not each.is_baseline]

    @property
    def passed(self) -> bool:
        return not self.failures and self.error is None

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "passed": self.passed,
            "device": self.device,
            "system": self.system,
            "results": [each.to_dict() for each in self.results],
            "baselines": [each.to_dict() for each in self.measurements if each.is_baseline],
            "differences": [asdict(each) for each in self.differences],
            "budgets": [asdict(each) for each in self.budgets],
            "recommendation": self.recommendation and asdict(self.recommendation),
            "failures": self.failures,
            "warnings": self.warnings,
            "error": self.error,
        }
