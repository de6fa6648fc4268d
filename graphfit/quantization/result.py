"""What `quantize` made, and what that cost."""

from dataclasses import asdict, dataclass
from typing import Any

from graphfit.linting.finding import Finding
from graphfit.quantization.scheme import Scheme
from graphfit.validation import OutputError


@dataclass(frozen=True)
class QuantizeResult:
    model: str
    output: str
    target: str
    scheme: Scheme
    quantizer: str
    samples: int
    #: Against the float model on the CPU: the worst over some of the calibration samples.
    outputs: tuple[OutputError, ...]
    min_cosine: float
    #: These four are the simulator's prediction for the quantised model.
    loads: bool
    partitions: int
    cpu: tuple[str, ...]
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return all(each.mismatch is None and each.cosine >= self.min_cosine for each in self.outputs)

    def to_dict(self) -> dict[str, Any]:
        lists = {
            "outputs": [each.to_dict() for each in self.outputs],
            "findings": [each.to_dict() for each in self.findings],
            "cpu": list(self.cpu),
            "warnings": list(self.warnings),
        }
        return {"schema": 1, **vars(self), "scheme": asdict(self.scheme), **lists, "passed": self.passed}
