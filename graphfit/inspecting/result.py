"""What `inspect` found."""

from dataclasses import asdict, dataclass, field
from typing import Any

from graphfit.inspecting.record import Evidence
from graphfit.runtimes import PlacedNode, Placement
from graphfit.validation.target_run import placement_dict


@dataclass
class InspectResult:
    log: str
    evidence: Evidence
    target: str | None = None
    predicted: Placement | None = None
    #: The accelerator failed, or took nothing, or less than predicted.
    failures: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    saved: str | None = None

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        found = self.evidence
        return {
            "schema": 1,
            "passed": self.passed,
            "log": self.log,
            "kind": found.kind,
            "accelerator": found.accelerator,
            "partitions": found.partitions,
            "accelerator_nodes": found.accelerator_count,
            "cpu_nodes": found.cpu_count,
            "cpu": None
            if found.cpu is None
            else [_node(node) | {"reason": node.reason} for node in found.cpu],
            "refused": found.refused,
            "segments": [
                {
                    "unit": each.unit,
                    "ms": each.milliseconds,
                    "cycles": each.cycles,
                    "nodes": list(map(_node, each.nodes)),
                }
                for each in found.segments
            ],
            "timers": [asdict(timer) for timer in found.timers],
            "crossing": found.crossing and asdict(found.crossing),
            "target": self.target,
            "predicted": self.predicted and placement_dict(self.predicted),
            "failures": self.failures,
            "differences": self.differences,
            "notes": found.notes,
            "saved": self.saved,
        }


def _node(node: PlacedNode) -> dict[str, str | None]:
    return {"name": node.name, "op": node.op}
