"""Run a model on the target's real toolchain, and hold its outputs against the original's on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphfit.runtimes import Placement, Toolchain
from graphfit.runtimes.placement import Values
from graphfit.validation.gate import Thresholds
from graphfit.validation.metrics import OutputError
from graphfit.validation.proof import disagreement
from graphfit.validation.reference import Baseline, Comparison, Convert, Reference
from graphfit.validation.tasks import ENOUGH_SAMPLES

#: On made-up inputs an output may be near zero throughout, where float16 keeps no significant digit.
NEGLIGIBLE_ERROR = 2e-3


@dataclass(frozen=True)
class TargetRun:
    model: str
    #: None where there is nothing to predict, as for `--target cpu`.
    predicted: Placement | None = None
    #: None if the toolchain is missing.
    real: Placement | None = None
    #: Its outputs on the target against the original's on the CPU. None if it was not run there.
    comparison: Comparison | None = None

    def to_dict(self) -> dict[str, Any]:
        differs = disagreement(self.real, self.predicted) if self.real and self.predicted else None
        return {
            "model": self.model,
            "predicted": self.predicted and placement_dict(self.predicted),
            "real": self.real and placement_dict(self.real),
            "unexpected_cpu": [node.name for node in differs.unexpected] if differs else [],
            "outputs": [output.to_dict() for output in self.comparison.outputs] if self.comparison else [],
            "task": self.comparison and self.comparison.score and self.comparison.score.to_dict(),
        }


def placement_dict(placement: Placement) -> dict[str, Any]:
    return {
        "loads": placement.loads,
        "error": placement.error,
        "partitions": placement.partitions,
        "cpu": [{"name": node.name, "op": node.op, "reason": node.reason} for node in placement.cpu],
        "accelerator": list(dict.fromkeys(node.name for node in placement.accelerator if not node.inserted)),
    }


def run_on_target(
    toolchain: Toolchain,
    path: Path,
    reference: Reference,
    baseline: Baseline,
    feeds: Sequence[Values],
    convert: Convert | None = None,
    strict: bool = False,
) -> tuple[Placement, Comparison | None]:
    """`feeds` are this model's own, one for each of the baseline's."""
    feeds = feeds if toolchain.runs else []
    source = reference.seeded(path) if feeds else path
    run = toolchain.run(
        source, feeds, options={"strict": "1"} if strict else {}, weights_folder=path.absolute().parent
    )
    if strict and not run.placement.loads:
        # The refusal names no node; a session that may fall back does.
        lenient = toolchain.place(path)
        return lenient if lenient.cpu else run.placement, None
    if not feeds or not run.placement.loads:
        return run.placement, None
    return run.placement, reference.compare(baseline, run.trials, convert)


def output_shortfalls(
    fixed: Comparison, thresholds: Thresholds, excused: set[str], real_data: bool, original: Comparison | None
) -> tuple[list[str], list[str]]:
    """Failures and warnings. A wrong output fails, however the original does on the target.

    `excused` names the outputs, such as indices and detections, that rounding may rightly change.
    """
    if fixed.status == "broken":
        return [f"on the target, {fixed.reason}"], []
    before: dict[str, OutputError] = {each.name: each for each in original.outputs} if original else {}
    failures: list[str] = []
    warnings: list[str] = []
    if fixed.score and (missed := thresholds.task_shortfall(fixed.score)):
        # Among a few samples, one close call that goes the other way is no sign of a fault.
        score = fixed.score
        is_one_call = score.task not in ("embedding", "segmenter") and (1 - score.value) * score.samples <= 1
        is_telling = score.samples >= ENOUGH_SAMPLES or not is_one_call
        (failures if is_telling else warnings).append(
            f"on the target, {missed}"
            + ("" if is_telling else f"; give --samples {ENOUGH_SAMPLES} to judge by it")
        )
    for output in fixed.outputs:
        found = thresholds.shortfall(output)
        if found is None:
            continue
        at_fault = [part for part in output.parts if thresholds.shortfall(part)]
        if thresholds.shortfall(replace(output, parts=())):
            at_fault.append(output)
        if not real_data and all(not each.mismatch and each.max_abs < NEGLIGIBLE_ERROR for each in at_fault):
            warnings.append(f"output '{output.name}' is too near zero to judge on the target; give --data")
            continue
        as_before = output.name in before and thresholds.shortfall(before[output.name]) is not None
        message = f"on the target, {found}" + ("; the original is no better there" if as_before else "")
        (warnings if output.name in excused else failures).append(message)
    return failures, warnings
