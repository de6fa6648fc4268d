"""Quantise a float model so that it keeps its task on the target, and measure what that cost."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graphfit.decoding.decoder import recognise
from graphfit.decoding.prompt import Tokens, read_tokens
from graphfit.errors import InputError
from graphfit.files import StrPath, check_destination
from graphfit.fixing.pipeline import Pipeline
from graphfit.fixing.request import Request
from graphfit.formats import ModelSource, load
from graphfit.graph import Model
from graphfit.linting.finding import detect
from graphfit.preprocessing.feeds import Data, DataSource, load_data
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.profiles import Profile, load_profile
from graphfit.quantization.carry_over import carry_over
from graphfit.quantization.examiner import Examiner
from graphfit.quantization.job import Job
from graphfit.quantization.preparation import check_float, check_names, sizes_to_freeze
from graphfit.quantization.quantizers import Quantizer
from graphfit.quantization.recipe import Recipe, read_recipe
from graphfit.quantization.result import QuantizeResult
from graphfit.quantization.scheme import FLOAT, scheme_for
from graphfit.quantization.token_samples import record_samples
from graphfit.rewrite.catalogue import built_in_rules
from graphfit.rewrite.rule import Kind
from graphfit.shapes import DimArguments, ShapeArguments, format_shape, parse_shapes
from graphfit.validation import Feed, Reference
from graphfit.validation.gate import DEFAULT_COSINE, Thresholds
from graphfit.validation.rubric import TaskChoice
from graphfit.validation.sources import path_of
from graphfit.validation.tasks import ENOUGH_SAMPLES, Metric

MOST_SAMPLES = 100


def quantize(
    model: ModelSource,
    target: StrPath,
    data: DataSource | None,
    output: StrPath,
    *,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    frames: FrameSettings | None = None,
    tokens: Tokens = None,
    activations: str | None = None,
    weights: str | None = None,
    calibration: str = "minmax",
    exclude: Sequence[str] = (),
    min_cosine: float = DEFAULT_COSINE,
    task: str | None = None,
    metric: Metric | None = None,
    min_score: float | None = None,
    recipe: StrPath | None = None,
    save_recipe: StrPath | None = None,
) -> QuantizeResult:
    """Calibrate on `data`, raise layers until the gate passes, and write `output`.

    `activations` or a `recipe` takes the place of the search. A model that does not run is never written.
    """
    thresholds, choice = Thresholds(min_cosine, score=min_score), TaskChoice(task, metric, min_score)
    sizes, destination, frames = parse_shapes(shapes, dims), Path(output), frames or FrameSettings()
    original = load(model, sizes)
    profile = load_profile(target, original.format)
    if recipe and (activations or weights or calibration != "minmax"):
        raise InputError(f"{recipe}: a recipe sets the activations, weights and calibration; give it or them")
    given = read_recipe(Path(recipe)) if recipe else None
    is_decoder = recognise(original) is not None
    if is_decoder and not (activations or given):
        wide = scheme_for(profile).wide
        activations = None if wide == FLOAT else wide
    asked = (
        (given.activations, given.calibration, given.weights)
        if given
        else (activations, calibration, weights)
    )
    scheme = replace(scheme_for(profile, *asked), has_outliers=is_decoder)
    if given and given.raised and scheme.wide is None:
        raise InputError(
            f"{recipe}: it raises layers, and {profile.name} has no type wider than {scheme.activations}"
        )
    for path in (output, save_recipe):
        if path:
            check_destination(Path(path))
    if save_recipe and Path(save_recipe).resolve() == destination.resolve():
        raise InputError(f"{save_recipe}: the recipe would replace the model; give it another name")
    check_names(original, exclude, "--exclude")
    check_float(original)
    samples = _samples(original, data, read_tokens(tokens), frames)
    if frozen := sizes_to_freeze(original, samples.feeds, profile, lambda more: load(model, sizes | more)):
        original = load(model, sizes | frozen)
        listed = ", ".join(f"{name} {format_shape(shape)}" for name, shape in list(frozen.items())[:4])
        samples.warnings.append(f"{profile.name} needs fixed sizes, so the data's are used: {listed}")
    plan = given or Recipe(scheme.activations, scheme.weights, scheme.calibration)
    feeds = [Feed(f"sample {number}", each) for number, each in enumerate(samples.feeds, 1)]

    with (
        tempfile.TemporaryDirectory(prefix="graphfit-") as scratch,
        Quantizer(profile, scheme, Path(scratch), original.name) as quantizer,
    ):
        source = original.dialect.write(original, quantizer.new_path())[0]
        on_disk = load(source, name=original.name)
        with Reference(on_disk, feeds=feeds, task=choice) as reference:
            job = Job(profile, quantizer, Examiner(on_disk, reference, thresholds), _rewritten)
            searches = bool(scheme.wide and not activations and not given)
            outcome = job.run(plan, exclude, replays=given is not None, searches=searches)
        candidate, simulation = outcome.candidate, outcome.candidate.simulation
        quantized = replace(candidate.model, name=str(output))
        cpu, findings = tuple(each.name for each in simulation.cpu), tuple(detect(simulation))
        estimated_ms, partitions = simulation.latency.total_ms, len(simulation.partitions)
        sidecars = carry_over(original, quantized, frames.contract)
        quantized.dialect.write(quantized, destination)
    plan = replace(plan, raised=tuple(sorted(candidate.raised)), in_float=tuple(sorted(candidate.in_float)))
    plan = replace(plan, raised_weights="split" if candidate.refines else "same")
    if save_recipe:
        plan.save(Path(save_recipe))
    if (found := reference.rubric.task) and outcome.comparison.score is None:
        samples.warnings.append(f"the {found.name} finds nothing in the samples held back; give others")
    if len(job.held_back) < ENOUGH_SAMPLES and outcome.comparison.score:
        samples.warnings.append(f"the task's figure says little with fewer than {4 * ENOUGH_SAMPLES} samples")
    return QuantizeResult(
        model=original.name,
        output=str(output),
        target=profile.name,
        scheme=scheme,
        quantizer=quantizer.name,
        samples=len(feeds),
        outputs=outcome.comparison.outputs,
        min_cosine=min_cosine,
        loads=simulation.loads,
        partitions=partitions,
        cpu=cpu,
        findings=findings,
        warnings=(*samples.warnings, *outcome.warnings, *sidecars.write(destination)),
        chip=profile.chip,
        held_back=len(job.held_back),
        task=outcome.comparison.score,
        failures=tuple(outcome.failures),
        recipe=plan,
        applied=outcome.applied,
        narrow_mac_share=outcome.narrow_mac_share,
        estimated_ms=estimated_ms if profile.cost.is_fitted else None,
        slowdown=estimated_ms / outcome.unraised_ms if outcome.unraised_ms else None,
    )


def _samples(model: Model, data: DataSource | None, ids: list[int] | None, frames: FrameSettings) -> Data:
    if ids is None:
        if data is None:
            raise InputError("give real inputs to calibrate on: --data PATH, or --tokens for a decoder")
        return load_data(model, data, frames, limit=MOST_SAMPLES)
    with tempfile.TemporaryDirectory(prefix="graphfit-") as folder:
        return load_data(model, record_samples(model, ids, data, Path(folder)), frames)


def _rewritten(model: Model, profile: Profile, path: Path) -> tuple[Model, dict[str, int]]:
    request = Request([profile], [rule for rule in built_in_rules() if rule.kind is Kind.EXACT])
    outcome = Pipeline(path_of(model), model, request, path, set()).run(lambda: None)
    return load(path, name=model.name), {each.rule: each.count for each in outcome.applied}
