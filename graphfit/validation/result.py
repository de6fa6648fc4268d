"""What `validate` found."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from graphfit.validation.diagnosis import Diagnosis
from graphfit.validation.gate import Thresholds
from graphfit.validation.generation import Generation
from graphfit.validation.layers import Parting
from graphfit.validation.reference import Comparison
from graphfit.validation.target_run import TargetRun


@dataclass
class ValidateResult:
    target: str
    device: str
    original: TargetRun
    fixed: TargetRun
    thresholds: Thresholds
    #: Whether the models had to agree up to rounding on the CPU, rather than within the thresholds.
    exact: bool
    #: The one that the target stands for, where its chips differ.
    chip: str = ""
    #: The two models on the CPU. None for a compiled model, which runs only on its target.
    cpu: Comparison | None = None
    #: Where they part, if the comparison on the CPU failed.
    first_divergence: Parting | None = None
    #: What stood in for the accelerator, such as "the HTP emulator".
    emulator: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    system: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The device was lost, or its toolchain broke down. The rest is what had been found by then.
    error: str | None = None
    #: For a .task bundle, the result of each model. The fields above are then those of the worst.
    members: list["ValidateResult"] = field(default_factory=list)
    #: Where and why the fixed model goes wrong on the target, if it does.
    diagnosis: Diagnosis | None = None
    #: A decoder over many tokens, by where it ran: "cpu" or "target".
    generation: dict[str, Generation] = field(default_factory=dict)
    #: The changes that built-in preprocessing, quantisation or a split explain.
    interface: list[str] = field(default_factory=list)

    @staticmethod
    def of_bundle(members: list["ValidateResult"]) -> "ValidateResult":
        worst = min(members, key=lambda member: (member.error is None, member.passed))
        return replace(worst, members=members)

    @property
    def passed(self) -> bool:
        return not self.failures and self.error is None

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "passed": self.passed,
            "target": self.target,
            "chip": self.chip,
            "device": self.device,
            "target_checked": self.fixed.real is not None,
            "emulator": self.emulator,
            "exact": self.exact,
            "thresholds": asdict(self.thresholds),
            "cpu_comparison": self.cpu and self.cpu.to_dict(),
            "first_divergence": self.first_divergence and asdict(self.first_divergence),
            "diagnosis": self.diagnosis and asdict(self.diagnosis),
            "generation": {where: each.to_dict() for where, each in self.generation.items()},
            "original": self.original.to_dict(),
            "fixed": self.fixed.to_dict(),
            "versions": self.versions,
            "system": self.system,
            "interface": self.interface,
            "failures": self.failures,
            "warnings": self.warnings,
            "error": self.error,
            "members": [member.to_dict() for member in self.members],
        }
