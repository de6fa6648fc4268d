"""What `fix` returns."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from graphfit.fixing.draft import Applied
from graphfit.fixing.pipeline import LeftOut
from graphfit.fixing.proof import Proof
from graphfit.linting.result import SCHEMA, LintResult
from graphfit.numerics.arithmetic import Assumption
from graphfit.validation import OutputError
from graphfit.validation.generation import Generation


@dataclass(frozen=True)
class TimeGain:
    """An estimate of what the rewrites save, beyond what fixing the input sizes and interface does."""

    share: float  # Of the time before. It is negative for a loss.
    before_ms: float | None  # None where the profile has no source for its times.
    after_ms: float | None


@dataclass(frozen=True)
class Verdicts:
    """One model on one target, as it was given and as it was written."""

    before: LintResult
    after: LintResult
    proof: Proof | None = None  # With --prove. The placement in `after` is then the toolchain's own.
    gain: TimeGain | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "proof": self.proof and self.proof.to_dict(),
            "estimated_gain": self.gain and asdict(self.gain),
        }


@dataclass(frozen=True)
class FixResult:
    verdicts: tuple[Verdicts, ...]  # One for each target, and for each model of a bundle.
    applied: tuple[Applied, ...]
    # Both models ran and agreed: exactly, or within the limit if an approximate rule was applied.
    verified: bool
    errors: tuple[OutputError, ...]  # The measured difference of each output.
    left_out: tuple[LeftOut, ...]
    interface: tuple[str, ...]  # What the caller must now do differently.
    notes: tuple[str, ...]
    withheld: bool  # There were rewrites, but the check could not pass them, so the model is unchanged.
    bytes_before: int
    bytes_after: int
    written: tuple[Path, ...] = ()
    # With no output path: the result, as an onnx.ModelProto if one was given and otherwise as bytes.
    model: Any = field(default=None, repr=False)
    tail: Any = field(default=None, repr=False)
    assumes: tuple[Assumption, ...] = ()
    # The worst output's signal-to-noise ratio in the targets' float16, estimated on the CPU.
    target_db: float | None = None
    wrong_on_target: bool = False  # In that arithmetic and on the user's data, and no rule cured it.
    generation: Generation | None = None  # For a decoder: the check over many tokens.

    @property
    def before(self) -> LintResult:
        return self.verdicts[0].before

    @property
    def after(self) -> LintResult:
        return self.verdicts[0].after

    @property
    def ok(self) -> bool:
        """The model fits every target, and the check found no fault."""
        has_fault = self.withheld or self.wrong_on_target or any(entry.is_fault for entry in self.left_out)
        return not has_fault and all(each.after.fits for each in self.verdicts)

    def withdrawn(self, reason: str) -> "FixResult":
        notes = (f"nothing was written: {reason}",)
        return replace(self, notes=notes, applied=(), interface=(), verified=False, withheld=True)

    def to_dict(self) -> dict[str, Any]:
        verdicts = [each.to_dict() for each in self.verdicts]
        return {
            "schema": SCHEMA,
            **verdicts[0],
            "applied": [{"rule": a.rule, "count": a.count, "kind": a.kind.value} for a in self.applied],
            "verified": self.verified,
            "assumes": [asdict(each) for each in self.assumes],
            "target_db": self.target_db,
            "generation": self.generation and self.generation.to_dict(),
            "errors": [error.to_dict() for error in self.errors],
            "left_out": [asdict(entry) for entry in self.left_out],
            "interface": list(self.interface),
            "notes": list(self.notes),
            "withheld": self.withheld,
            "bytes_before": self.bytes_before,
            "bytes_after": self.bytes_after,
            "written": [str(path) for path in self.written],
            "verdicts": verdicts,
        }
