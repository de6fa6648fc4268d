"""Write what goes on the board: the compiled model, its manifest, and a script that runs and checks it."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.building.builder import Builder, sha256_of
from graphfit.building.folder import publish, replaced_files, staging_beside
from graphfit.building.interface import Picture, picture_of
from graphfit.building.packagers import packager_for
from graphfit.building.result import BuildResult
from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.fixing.staging import tail_path
from graphfit.formats import ModelSource, load, name_of
from graphfit.graph import Model
from graphfit.graph.survey import is_quantized
from graphfit.preprocessing.arrays import required_inputs
from graphfit.preprocessing.feeds import load_data
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.profiles import load_profile
from graphfit.runtimes.devices import LOCAL
from graphfit.runtimes.targets import runtime_of
from graphfit.runtimes.toolchain import DEFAULT_TIMEOUT_S, check_timeout
from graphfit.shapes import DimArguments, ShapeArguments, parse_shapes
from graphfit.validation import Feed
from graphfit.validation.compiled import compiled_nodes
from graphfit.validation.feeds import CannotFeed, typical_feeds
from graphfit.validation.sources import models_on_disk, path_of, reshaped
from graphfit.validation.specs import input_specs

#: An emulator may take a minute for each.
MEASURED_SAMPLES = 2


def build(
    model: ModelSource,
    target: StrPath,
    output: StrPath,
    *,
    data: StrPath | None = None,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    frames: FrameSettings | None = None,
    tail: "ModelSource | None" = None,
    quantize: bool | None = None,
    allow_cpu: bool = False,
    delegate: str | None = None,
    options: Mapping[str, str] | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
) -> BuildResult:
    """Write the folder `output`, unless the model does not fit or computes wrongly on the target.

    With `data`, a float model is quantised for a target that is at its best in integers, unless `quantize`
    says otherwise. `tail` is by default the file that `fix` split off beside the model.
    """
    check_timeout(timeout)
    folder, frames, sizes = Path(output), frames or FrameSettings(), parse_shapes(shapes, dims)
    replaced_files(folder)
    with ExitStack() as stack:
        source = _the_model(model, stack)
        loaded = reshaped(source, sizes) if sizes else source
        profile = load_profile(target, loaded.format)
        runtime = runtime_of(profile, LOCAL, delegate, options)
        packager = packager_for(runtime.adapter, profile.name)
        second = _tail_of(loaded, tail, stack)
        result = BuildResult(loaded.name, profile.name, str(output))
        scratch = stack.enter_context(staging_beside(folder))
        additions: dict[str, Any] = {
            "source": {"name": Path(loaded.name).name, "sha256": sha256_of(path_of(source))},
            "quantization": None,
        }
        wants_integers = packager.prefers_integers or profile.quantization.integer_only
        if quantize or (
            quantize is None and data is not None and wants_integers and not is_quantized(loaded)
        ):
            made = scratch / f"quantized.{loaded.format}"
            additions["quantization"] = _quantize(loaded, target, data, made, sizes, frames, result)
            if not result.passed:
                return result
            loaded = load(made, name=loaded.name)
        picture = picture_of(loaded, frames)
        if picture and picture.is_assumed and data is None:
            result.warnings.append(
                f"nothing says how {loaded.name} is normalised, so run.py divides a picture's pixels by 255; "
                "if that is wrong, give --normalize, or --mean and --std"
            )
        feeds = _feeds(loaded, picture, data, frames, result)
        is_alone = len(required_inputs(loaded)) == 1 and not (second and _reads_input(second, loaded))
        if picture and packager.normalizes and picture.can_compile_in and is_alone:
            picture = replace(picture, is_compiled_in=True)
        if loaded.frozen:
            loaded.dialect.write(loaded, scratch / f"frozen.{loaded.format}")
            loaded.path = scratch / f"frozen.{loaded.format}"
        (scratch / "bundle").mkdir()
        builder = Builder(loaded, second, picture, profile, runtime, packager, scratch / "bundle", result)
        builder.build(feeds, data is not None, allow_cpu, timeout)
        if result.passed:
            builder.write_manifest(additions)
            publish(builder.folder, folder)
    return result


def _the_model(source: ModelSource, stack: ExitStack) -> Model:
    models = models_on_disk(source, stack)
    if "" not in models:
        raise InputError(f"{name_of(source)}: holds several models; unzip it, and build each")
    if compiled_nodes(models[""]):
        raise InputError(f"{name_of(source)}: is compiled already; give the model that it was made from")
    return models[""]


def _tail_of(model: Model, given: "ModelSource | None", stack: ExitStack) -> Model | None:
    beside = tail_path(path_of(model))
    if given is None and not beside.is_file():
        return None
    tail = _the_model(beside if given is None else given, stack)
    known = {tensor.name for tensor in (*model.graph.inputs, *model.graph.outputs)}
    strangers = [tensor.name for tensor in required_inputs(tail) if tensor.name not in known]
    if strangers or tail.format != model.format:
        cause = f"it takes '{strangers[0]}'" if strangers else f"it is {tail.format}"
        raise InputError(f"{tail.name}: is not the tail of {model.name}, as {cause}")
    return tail


def _reads_input(tail: Model, model: Model) -> bool:
    return bool({each.name for each in tail.graph.inputs} & {each.name for each in model.graph.inputs})


def _quantize(
    model: Model,
    target: StrPath,
    data: StrPath | None,
    output: Path,
    shapes: ShapeArguments,
    frames: FrameSettings,
    result: BuildResult,
) -> dict[str, Any]:
    from graphfit.commands.quantize import quantize

    if data is None:
        raise InputError("--quantize needs --data to calibrate on")
    made = quantize(path_of(model), target, data, output, shapes=shapes, frames=frames)
    result.failures += [f"in integers, {failure}; see `graphfit quantize`" for failure in made.failures]
    result.warnings += made.warnings
    return {key: value for key, value in made.to_dict().items() if key not in ("model", "output")}


def _feeds(
    model: Model, picture: Picture | None, data: StrPath | None, frames: FrameSettings, result: BuildResult
) -> list[Feed]:
    if data is not None:
        loaded = load_data(model, data, replace(frames, samples=None), limit=MEASURED_SAMPLES)
        result.warnings += [each for each in loaded.warnings if each not in result.warnings]
        return [Feed(f"sample {number}", values) for number, values in enumerate(loaded.feeds, 1)]
    try:
        (feed,) = typical_feeds(input_specs(model), 1)
    except CannotFeed as error:
        raise InputError(f"{model.name}: {error}; give --data") from error
    if picture and not picture.is_assumed:
        shape = picture.encoding.decode(feed.values[picture.tensor.name]).shape
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        feed.values[picture.tensor.name] = picture.encoding.encode(pixels)
    return [feed]
