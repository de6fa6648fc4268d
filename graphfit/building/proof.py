"""Compile a model on its target's toolchain, and decide whether it is fit to ship."""

from collections.abc import Sequence

from graphfit.graph import Model
from graphfit.graph.survey import is_quantized
from graphfit.linting.finding import detect
from graphfit.profiles import Profile
from graphfit.runtimes import Placement
from graphfit.simulate import simulate
from graphfit.validation.gate import DEFAULT_TARGET_ERROR, Thresholds
from graphfit.validation.proof import listed, placement_failure
from graphfit.validation.reference import Comparison
from graphfit.validation.target_run import output_shortfalls

CURE = "run `graphfit fix`, or give --allow-cpu to ship it as it is"


def misfits(model: Model, profile: Profile, placement: Placement, predicted: Placement | None) -> list[str]:
    """Why a model that loads does not fit. As for `lint`, a head or a tail on the CPU is no fault."""
    if placement.whole:
        return []
    if placement.partitions > 1:
        found = f"it runs in {placement.partitions} partitions, with {listed(placement.cpu)} on the CPU"
        return [f"{found}; {CURE}"]
    errors = [each.message for each in detect(simulate(model, profile)) if each.severity == "error"]
    failure = placement_failure(placement, predicted, strict=False)
    return [f"{cause}; {CURE}" for cause in [failure, *errors] if cause][:1]


def wrong_outputs(model: Model, comparison: Comparison, real_data: bool) -> Sequence[list[str]]:
    """Failures and warnings."""
    outputs = model.graph.outputs
    excused = {
        each.name for each in outputs if not (each.is_float or each.quantization) or not each.is_static
    }
    thresholds = Thresholds(max_error=None if is_quantized(model) else DEFAULT_TARGET_ERROR)
    return output_shortfalls(comparison, thresholds, excused, real_data, None)
