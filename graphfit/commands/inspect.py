"""Read where a model really ran from a log, profile or trace that exists already."""

from pathlib import Path

from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.formats import load
from graphfit.inspecting.matching import differences, name_nodes
from graphfit.inspecting.reading import read_evidence
from graphfit.inspecting.result import InspectResult
from graphfit.profiles.loader import target_names
from graphfit.runtimes.targets import load_target
from graphfit.shapes import DimArguments, ShapeArguments, parse_shapes
from graphfit.validation.prediction import predict


def inspect(
    log: StrPath,
    model: StrPath | None = None,
    *,
    target: StrPath | None = None,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    save_costs: StrPath | None = None,
) -> InspectResult:
    """With `model`, also set the log against the prediction for `target` (default: the one in the log).

    `save_costs` is a profile to write the measured cost of a crossing to.
    """
    evidence = read_evidence(Path(log))
    result = InspectResult(str(log), evidence)
    loaded = None if model is None else load(model, parse_shapes(shapes, dims))
    if loaded and evidence.format not in (None, loaded.format):
        raise InputError(f"{log} is from a run of {evidence.format}, and {model} is {loaded.format}")
    format = loaded.format if loaded else evidence.format or "onnx"
    is_known = (loaded or save_costs) and evidence.target in target_names(format)
    chosen = target or (evidence.target if is_known else None)
    profile = load_target(chosen, format) if chosen else None
    result.target = profile.name if profile else None
    if evidence.failure:
        result.failures.append(f"the accelerator failed: {evidence.failure}")
    elif evidence.partitions == 0 and (evidence.accelerator or profile) and result.target != "cpu":
        result.failures.append("the accelerator took nothing, and the whole model ran on the CPU")
    elif evidence.refused and evidence.partitions is None and evidence.accelerator_count is None:
        op, reason = next(iter(evidence.refused.items()))
        result.failures.append(f"the log shows only refusals, such as of {op}: {reason}")
    if loaded:
        result.predicted = predict(loaded, profile) if profile else None
        name_nodes(evidence, loaded, result.predicted)
        if result.predicted:
            worse, result.differences = differences(evidence, result.predicted)
            result.failures += worse
        elif profile is None:
            evidence.notes.append("the log points to no target; give --target to compare with a prediction")
    if save_costs is not None:
        from graphfit.inspecting.costs import save_cost

        if evidence.crossing is None:
            raise InputError(
                f"{log}: no crossing is timed in it; that takes a profile with copies or several partitions"
            )
        save_cost(Path(save_costs), evidence.crossing, profile, Path(log).name)
        result.saved = str(save_costs)
    return result
