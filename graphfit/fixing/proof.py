"""What the real toolchain said about the result of `fix --prove`."""

from dataclasses import dataclass, replace
from typing import Any

from graphfit.linting.policy import DISPROVED, with_findings
from graphfit.linting.result import CpuEntry, LintResult
from graphfit.runtimes import Placement


@dataclass(frozen=True)
class Proof:
    target: str
    placement: Placement  # Of the file that was written.
    compiles: int  # With those of earlier drafts, and of pieces of the model.
    is_cut_short: bool  # The time ran out while there was more to try.

    @property
    def is_real(self) -> bool:
        """Whether the toolchain answered in time."""
        return not self.placement.timed_out

    @property
    def toolchain(self) -> str:
        return ", ".join(map(" ".join, self.placement.versions.items())) or "the profile's command"

    def to_dict(self) -> dict[str, Any]:
        real = self.placement
        return {
            "target": self.target,
            "real": self.is_real,
            "loads": real.loads,
            "error": real.error,
            "partitions": real.partitions,
            "cpu": [{"name": layer.name, "op": layer.op} for layer in real.cpu],
            "versions": dict(real.versions),
            "compiles": self.compiles,
            "cut_short": self.is_cut_short,
        }

    def corrected(self, result: LintResult) -> LintResult:
        """The prediction, with the toolchain's own word on loading, partitions and CPU nodes."""
        real = self.placement
        if not real.loads:
            finding = DISPROVED.finding(f"{self.target}'s toolchain does not compile it: {real.error}")
            is_explained = not result.loads and self.is_real
            result = replace(result, loads=result.loads and not self.is_real)
            return result if is_explained else with_findings(result, [finding, *result.findings])
        findings = list(result.findings)
        if real.partitions > max(result.partitions, 1) and result.fits:
            findings.append(
                DISPROVED.finding(f"{self.target}'s toolchain makes {real.partitions} partitions")
            )
        expected = {entry.name: entry for entry in result.cpu}
        cpu = tuple(
            replace(expected[layer.name], op=layer.op)
            if layer.name in expected
            else CpuEntry(
                layer.name, layer.op, _likely_place(real), layer.reason or "the toolchain put it there"
            )
            for layer in real.cpu
        )
        evidence = f"compiled by {self.toolchain}"
        result = replace(result, loads=True, partitions=real.partitions, cpu=cpu, evidence=evidence)
        return with_findings(result, findings)


def _likely_place(real: Placement) -> str:
    return "island" if real.partitions > 1 else "tail" if real.partitions else "head"
