"""What `lint` returns. It holds plain data, and nothing of the model."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from graphfit.linting.finding import Finding, Source, detect
from graphfit.project.model_files import FileProblem
from graphfit.simulate import Simulation
from graphfit.simulate.blockers import Gain
from graphfit.simulate.crossings import Crossing

if TYPE_CHECKING:
    from graphfit.linting.picture import Picture

SCHEMA = 1


@dataclass(frozen=True)
class CpuEntry:
    name: str
    op: str
    place: str
    reason: str


@dataclass(frozen=True)
class Subgraph:
    index: int
    device: str
    precision: str
    nodes: int
    summary: str


@dataclass(frozen=True)
class Cause:
    """One reason for which nodes stay on the CPU."""

    message: str
    ops: tuple[str, ...]
    nodes: tuple[str, ...]
    place: str
    gain: Gain | None
    fix: str | None = None  # The rule that removes it.
    flag: str | None = None  # What `fix` needs to apply that rule.
    advice: str | None = None  # What to change in the source model, where no rule does.


@dataclass(frozen=True)
class EngineLoad:
    """What one of the units within the accelerator is given."""

    name: str
    nodes: tuple[str, ...]
    macs: int


@dataclass(frozen=True)
class Estimate:
    total_ms: float | None  # Both are None for a target whose figures have no source.
    cpu_only_ms: float | None
    assumptions: str


@dataclass(frozen=True)
class LintResult:
    """One model on one target."""

    model: str
    target: str
    loads: bool
    partitions: int
    cpu: tuple[CpuEntry, ...]
    findings: tuple[Finding, ...]
    evidence: str
    islands: int
    accelerator_nodes: int
    node_share: float
    macs: int | None
    mac_share: float | None
    crossing_bytes: int
    first_blocker: str | None
    blockers: tuple[Cause, ...]
    subgraphs: tuple[Subgraph, ...]
    crossings: tuple[Crossing, ...]
    estimate: Estimate
    chip: str = ""  # The one that the target stands for, where its chips differ.
    engines: tuple[EngineLoad, ...] = ()
    picture: Picture | None = field(default=None, repr=False, compare=False)
    sources: dict[str, Source] = field(default_factory=dict, repr=False, compare=False)  # By node.

    @property
    def fits(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def cause_of(self, finding: Finding) -> Cause | None:
        return next((cause for cause in self.blockers if cause.message in finding.message), None)

    def to_dict(self) -> dict[str, Any]:
        data = {key: _plain(value) for key, value in vars(self).items() if key not in ("picture", "sources")}
        return data | {"fits": self.fits}


@dataclass(frozen=True)
class LintReport:
    results: tuple[LintResult, ...]
    errors: tuple[FileProblem, ...] = ()  # Files that could not be read.
    skipped: tuple[FileProblem, ...] = ()

    @property
    def fits(self) -> bool:
        return not self.errors and all(result.fits for result in self.results)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "results": [result.to_dict() for result in self.results],
            "errors": [asdict(problem) for problem in self.errors],
            "skipped": [asdict(problem) for problem in self.skipped],
        }


def _plain(value: Any) -> Any:
    """As `asdict`, which is too slow for 100,000 entries, and with lists for tuples."""
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {key: _plain(item) for key, item in vars(value).items()}
    return value


def result_of(simulation: Simulation, name: str) -> LintResult:
    profile, latency, first = simulation.profile, simulation.latency, simulation.first_blocker
    total_ms, cpu_only_ms = (
        (latency.total_ms, latency.cpu_only_ms) if profile.cost.is_fitted else (None, None)
    )
    return LintResult(
        model=name,
        target=profile.name,
        chip=profile.chip,
        loads=simulation.loads,
        partitions=len(simulation.groups),
        cpu=tuple(CpuEntry(each.name, each.op, each.place, each.reason) for each in simulation.cpu),
        findings=tuple(detect(simulation)),
        evidence=str(profile.evidence or "not stated"),
        islands=simulation.islands,
        accelerator_nodes=simulation.accelerator_nodes,
        node_share=simulation.node_share,
        macs=simulation.macs,
        mac_share=simulation.mac_share,
        crossing_bytes=simulation.crossing_bytes,
        first_blocker=first.name if first else None,
        blockers=tuple(
            Cause(each.message, tuple(each.ops), tuple(n.name for n in each.nodes), each.place, each.gain)
            for each in simulation.blockers
        ),
        subgraphs=tuple(
            Subgraph(each.index, each.device, each.precision, len(each.nodes), str(each))
            for each in simulation.partitions
        ),
        crossings=tuple(simulation.crossings),
        estimate=Estimate(total_ms, cpu_only_ms, latency.assumptions),
        engines=tuple(_load_of(engine.name, simulation) for engine in profile.engines),
    )


def _load_of(engine: str, simulation: Simulation) -> EngineLoad:
    steps = [step for step, (name, _) in simulation.engines.items() if name == engine]
    nodes = tuple(node.name for step in steps for node in simulation.nodes_of(step))
    return EngineLoad(engine, nodes, sum(simulation.estimator.macs[step] or 0 for step in steps))
