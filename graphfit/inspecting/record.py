"""What one log or trace says about a run. Anything that it does not say is None or empty."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from graphfit.runtimes import PlacedNode

CPU = "CPU"


@dataclass
class Segment:
    """Nodes that run one after another in one place: a partition, or a stretch on the CPU."""

    unit: str
    nodes: list[PlacedNode]
    milliseconds: float | None = None
    cycles: int | None = None


@dataclass(frozen=True)
class Timer:
    name: str
    count: int
    median_ms: float


@dataclass(frozen=True)
class CrossingCost:
    microseconds: float
    gb_per_s: float | None
    basis: str


@dataclass
class Evidence:
    kind: str
    #: The model format and the target that the log points to.
    format: str | None = None
    target: str | None = None
    #: The provider or delegate that was asked for, whether or not it took anything.
    accelerator: str | None = None
    partitions: int | None = None
    segments: list[Segment] = field(default_factory=list)
    #: None where the log does not list them.
    cpu: list[PlacedNode] | None = None
    cpu_count: int | None = None
    accelerator_count: int | None = None
    #: Reasons by operator type, for logs that name no node.
    refused: dict[str, str] = field(default_factory=dict)
    #: The line which says that the accelerator failed.
    failure: str | None = None
    timers: list[Timer] = field(default_factory=list)
    crossing: CrossingCost | None = None
    notes: list[str] = field(default_factory=list)

    def set_schedule(self, steps: Iterable[Segment], merge: bool = True) -> None:
        """Take the placement from steps in running order. Without `merge`, each is a partition already."""
        self.segments = []
        for step in steps:
            last = self.segments[-1] if self.segments else None
            if last and last.unit == step.unit and (merge or step.unit == CPU):
                last.nodes += step.nodes
                if step.milliseconds is not None:
                    last.milliseconds = (last.milliseconds or 0) + step.milliseconds
                if step.cycles is not None:
                    last.cycles = (last.cycles or 0) + step.cycles
            else:
                self.segments.append(step)
        self.cpu = [node for segment in self.segments if segment.unit == CPU for node in segment.nodes]
        self.cpu_count = len(self.cpu)
        self.partitions = sum(segment.unit != CPU for segment in self.segments)
        if merge:
            self.accelerator_count = sum(len(segment.nodes) for segment in self.segments) - self.cpu_count


@dataclass(frozen=True)
class Slice:
    """A timed event of a trace. Times are in microseconds."""

    name: str
    track: str
    start: float
    duration: float
    arguments: dict[str, object]
