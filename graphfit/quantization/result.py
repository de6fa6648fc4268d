"""What `quantize` made, and what that cost."""

from dataclasses import asdict, dataclass
from typing import Any

from graphfit.linting.finding import Finding
from graphfit.quantization.recipe import Recipe
from graphfit.quantization.scheme import Scheme
from graphfit.validation import OutputError
from graphfit.validation.tasks import Score


@dataclass(frozen=True)
class QuantizeResult:
    model: str
    output: str
    target: str
    scheme: Scheme
    quantizer: str
    #: All that were read. `held_back` of them were kept from the calibration and the search.
    samples: int
    #: Against the float model on the CPU, on the samples held back.
    outputs: tuple[OutputError, ...]
    min_cosine: float
    #: These four are the simulator's prediction for the quantised model.
    loads: bool
    partitions: int
    cpu: tuple[str, ...]
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]
    chip: str = ""
    held_back: int = 0
    #: On the samples held back. None if the task is not known.
    task: Score | None = None
    failures: tuple[str, ...] = ()
    recipe: Recipe | None = None
    #: How often each rule and each step of the preparation was used.
    applied: dict[str, int] | None = None
    #: The share of the MACs in layers with 8-bit activations.
    narrow_mac_share: float | None = None
    #: The cost model's estimate, if the profile's figures have a source.
    estimated_ms: float | None = None
    #: The estimated time as a multiple of that with no layer raised.
    slowdown: float | None = None

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        nested = {
            "scheme": asdict(self.scheme),
            "outputs": [each.to_dict() for each in self.outputs],
            "findings": [each.to_dict() for each in self.findings],
            "task": self.task and self.task.to_dict(),
            "recipe": self.recipe and self.recipe.to_dict(),
            **{key: list(getattr(self, key)) for key in ("cpu", "warnings", "failures")},
        }
        return {"schema": 1, **vars(self), **nested, "passed": self.passed}
