"""What changed in placement between two models."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from graphfit.linting.policy import record_of
from graphfit.linting.result import SCHEMA, CpuEntry, LintResult


@dataclass(frozen=True)
class Difference:
    """On one target."""

    old: LintResult
    new: LintResult
    now_on_cpu: tuple[CpuEntry, ...]
    no_longer_on_cpu: tuple[CpuEntry, ...]
    regressions: tuple[str, ...]


@dataclass(frozen=True)
class DiffResult:
    results: tuple[Difference, ...]

    @property
    def is_worse(self) -> bool:
        return any(difference.regressions for difference in self.results)

    def to_dict(self) -> dict[str, Any]:
        results = [
            {
                "target": each.new.target,
                "old": each.old.to_dict(),
                "new": each.new.to_dict(),
                "now_on_cpu": [asdict(entry) for entry in each.now_on_cpu],
                "no_longer_on_cpu": [asdict(entry) for entry in each.no_longer_on_cpu],
                "regressions": list(each.regressions),
            }
            for each in self.results
        ]
        return {"schema": SCHEMA, "results": results, "worse": self.is_worse}


def difference(old: LintResult, new: LintResult) -> Difference:
    regressions = tuple(record_of(new).regressions_from(record_of(old)))
    return Difference(old, new, _extra(new.cpu, old.cpu), _extra(old.cpu, new.cpu), regressions)


def _extra(entries: Sequence[CpuEntry], others: Sequence[CpuEntry]) -> tuple[CpuEntry, ...]:
    """Those with no counterpart by name, nor, since exports rename nodes, by operator."""
    shared = {(entry.name, entry.op) for entry in entries} & {(other.name, other.op) for other in others}
    spare = defaultdict(list)
    for other in others:
        if (other.name, other.op) not in shared:
            spare[other.op].append(other)
    extra = []
    for entry in entries:
        if (entry.name, entry.op) in shared:
            continue
        if spare[entry.op]:
            spare[entry.op].pop()
        else:
            extra.append(entry)
    return tuple(extra)
