"""What `build` made."""

from dataclasses import dataclass, field
from typing import Any

from graphfit.runtimes import Placement
from graphfit.validation import OutputError


@dataclass
class BuildResult:
    model: str
    target: str
    output: str
    #: The toolchain's own, or else the simulator's.
    placement: Placement | None = None
    is_predicted: bool = True
    #: On the target against the CPU. Empty where the toolchain runs nothing.
    errors: tuple[OutputError, ...] = ()
    #: What stood in for the accelerator, such as "the HTP emulator".
    emulator: str | None = None
    #: Why nothing was written.
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The contents of manifest.json. None if the model was refused.
    manifest: dict[str, Any] | None = None

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        keys = ("passed", "model", "target", "output", "failures", "warnings", "manifest")
        return {"schema": 1, **{key: getattr(self, key) for key in keys}}
