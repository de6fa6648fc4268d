"""Fill a folder with one model's bundle."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphfit import __version__
from graphfit.building.answers import is_telling, stored_answers
from graphfit.building.assembly import assemble
from graphfit.building.folder import MANIFEST
from graphfit.building.interface import Picture, describe_sides
from graphfit.building.packagers import Packager
from graphfit.building.proof import misfits, wrong_outputs
from graphfit.building.result import BuildResult
from graphfit.errors import InputError
from graphfit.graph import Array, Model
from graphfit.preprocessing.arrays import required_inputs
from graphfit.profiles import Profile
from graphfit.runtimes import CPU_ADAPTERS, MissingToolchainError, Toolchain
from graphfit.runtimes.adapters import find_adapter
from graphfit.runtimes.devices import LOCAL
from graphfit.runtimes.placement import Values
from graphfit.runtimes.targets import Runtime, emulator_of, options_of, version_warnings
from graphfit.runtimes.waiting import working_on
from graphfit.validation import Feed, Reference
from graphfit.validation.prediction import predict
from graphfit.validation.proof import placement_failure
from graphfit.validation.randomness import depends_on_chance
from graphfit.validation.reference import Baseline
from graphfit.validation.sources import path_of
from graphfit.validation.target_run import placement_dict

CHECK_FILE = "check.npz"
MANIFEST_VERSION = 1


@dataclass
class Builder:
    #: With the shapes that it is built for, and a file of its own.
    model: Model
    tail: Model | None
    picture: Picture | None
    profile: Profile
    runtime: Runtime
    packager: Packager
    folder: Path
    result: BuildResult
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def options(self) -> dict[str, str]:
        return {**find_adapter(self.runtime.adapter).defaults, **self.runtime.options}

    @property
    def model_file(self) -> str:
        return f"model{self.packager.suffix or f'.{self.model.format}'}"

    def build(self, feeds: Sequence[Feed], real_data: bool, allow_cpu: bool, timeout: float) -> None:
        """Leaves the folder whole, or the result with a failure."""
        model, result = self.model, self.result
        result.placement = predicted = predict(model, self.profile)
        with Reference(model, feeds=[self._on_whole_pixels(feed) for feed in feeds]) as reference:
            if reference.baseline.problem:
                raise InputError(f"{model.name}: no answers can be stored, as {reference.baseline.problem}")
            usable = reference.baseline.usable()
            measured = None
            try:
                with self.runtime.open(LOCAL, timeout) as toolchain:
                    measured = self._compile(toolchain, reference, usable, real_data)
            except MissingToolchainError as error:
                if self.packager.suffix:
                    raise
                result.warnings.append(f"the placement is predicted, and no error was measured: {error}")
        assert result.placement is not None
        if not result.placement.loads:
            result.failures.append(f"it does not load on the target: {result.placement.error}")
            if predicted and not predicted.loads and not result.is_predicted:
                result.failures.append(f"the profile says: {predicted.error}")
        elif not result.placement.partitions:
            result.failures.append(
                f"{placement_failure(result.placement, predicted, False)}; run `graphfit fix`"
            )
        elif not allow_cpu:
            result.failures += misfits(model, self.profile, result.placement, predicted)
        if result.passed:
            self._write(usable[0][0].values, usable[0][1], measured)

    def _on_whole_pixels(self, feed: Feed) -> Feed:
        """Where the board takes bytes, the CPU must be given just what they stand for."""
        picture = self.picture
        if picture is None or not picture.is_compiled_in:
            return feed
        mean, std = (np.reshape(values, (-1, 1, 1)) for values in picture.scaling.values())
        array = feed.values[picture.tensor.name]
        return Feed(
            feed.label, {picture.tensor.name: ((picture.as_bytes(array) - mean) / std).astype(array.dtype)}
        )

    def _compiled_feed(self, values: Values) -> Values:
        picture = self.picture
        if picture is None or not picture.is_compiled_in:
            return values
        return {picture.tensor.name: picture.as_bytes(values[picture.tensor.name])}

    def _compile(
        self,
        toolchain: Toolchain,
        reference: Reference,
        usable: Sequence[tuple[Feed, Values]],
        real_data: bool,
    ) -> Values | None:
        """Returns the target's outputs for the first feed, if it gives any."""
        result = self.result
        options = (
            {"compile_to": str(self.folder / self.model_file), "offline": "1"} if self.packager.suffix else {}
        )
        if self.picture and self.picture.is_compiled_in:
            options |= {key: json.dumps(values) for key, values in self.picture.scaling.items()}
        is_measurable = toolchain.runs and not depends_on_chance(self.model)
        feeds = [self._compiled_feed(feed.values) for feed, _ in usable] if is_measurable else []
        with working_on(f"Compiling {self.model.name} with {toolchain.name}"):
            run = toolchain.run(path_of(self.model), feeds, options=options)
        self.versions, result.emulator = toolchain.versions, emulator_of(toolchain)
        result.placement, result.is_predicted = run.placement, False
        result.warnings += version_warnings(self.profile, toolchain)
        if not feeds or not run.placement.loads:
            return None
        comparison = reference.compare(
            Baseline([feed for feed, _ in usable], [want for _, want in usable]), run.trials
        )
        failures, warnings = wrong_outputs(self.model, comparison, real_data)
        result.errors = comparison.outputs
        result.failures += failures + ["`graphfit validate` finds the first bad layer"] * bool(failures)
        result.warnings += warnings
        return run.trials[0].outputs

    def _write(self, feed: Values, expected: Values, measured: Values | None) -> None:
        model, folder = self.model, self.folder
        if not (folder / self.model_file).exists():
            model.dialect.write(model, folder / self.model_file)
        if self.picture and self.picture.is_compiled_in:
            inputs = [np.ascontiguousarray(self.picture.as_bytes(*feed.values()).transpose(0, 2, 3, 1))]
        else:
            inputs = [feed[tensor.name] for tensor in required_inputs(model)]
        stored: dict[str, Any] = {f"input{index}": array for index, array in enumerate(inputs)}
        outputs = _arrays(model, expected)
        stored |= stored_answers(
            "output", model.graph.outputs, outputs, _arrays(model, measured) if measured else None
        )
        if depends_on_chance(model):
            self.result.warnings.append(
                "the model draws random numbers, so only its outputs' shapes are checked"
            )
            stored |= {key: np.array(np.inf) for key in stored if key.endswith("_tolerance")}
        elif not any(map(is_telling, outputs)):
            self.result.warnings.append("the stored answers hardly vary, so --check says little; give --data")
        tail = None
        if self.tail:
            tail = {"model": f"tail/model.{model.format}", **describe_sides(self.tail)}
            (folder / "tail").mkdir()
            self.tail.dialect.write(self.tail, folder / str(tail["model"]))
            stored |= _tail_answers(self.tail, feed | expected)
        np.savez_compressed(folder / CHECK_FILE, **stored)
        (folder / "run.py").write_text(assemble(self.packager.script, model.format), "utf-8", newline="\n")
        (folder / "run.py").chmod((folder / "run.py").stat().st_mode | 0o111)
        self.result.manifest = manifest = self._manifest(tail, measured is not None)
        if self.packager.suffix and model.format == "tflite":
            # Its compilers fix each dynamic size at the stored one.
            for spec, array in zip(manifest["inputs"] + manifest["outputs"], inputs + outputs, strict=True):
                spec["shape"] = list(array.shape)

    def _chip(self) -> str | None:
        """By its name, unless an option chose another than the profile's."""
        key, declared = self.packager.chip_option, self.profile.toolchain
        is_own = declared is not None and self.runtime.options.get(key) == options_of(declared).get(key)
        return (self.profile.chip if is_own else None) or self.options.get(key)

    def _manifest(self, tail: dict[str, Any] | None, is_measured: bool) -> dict[str, Any]:
        result, options = self.result, self.options
        assert result.placement is not None
        placement = placement_dict(result.placement)
        files = sorted(path for path in self.folder.rglob("*") if path.is_file())
        return {
            "schema": MANIFEST_VERSION,
            "graphfit": __version__,
            "target": self.profile.name,
            "chip": self._chip(),
            "toolchain": {"adapter": self.runtime.adapter, "versions": self.versions, "options": options},
            "needs": self.packager.needs,
            "model": self.model_file,
            "files": {path.relative_to(self.folder).as_posix(): sha256_of(path) for path in files},
            "run_options": self.packager.run_options(options),
            **describe_sides(self.model, self.picture),
            "tail": tail,
            "placement": {
                "source": "predicted" if result.is_predicted else "toolchain",
                **{key: placement[key] for key in ("partitions", "cpu")},
            },
            "error": {
                "measured_on": result.emulator or "the machine that built it",
                "outputs": [error.to_dict() for error in result.errors],
            }
            if is_measured
            else None,
            "check": {"file": CHECK_FILE, "answers_from": "the CPU"},
        }

    def write_manifest(self, additions: dict[str, Any]) -> None:
        manifest = self.result.manifest = {**(self.result.manifest or {}), **additions}
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _arrays(model: Model, outputs: Values) -> list[Array]:
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise InputError(f"{model.name}: output '{name}' is no array of numbers, which a bundle needs")
    return list(outputs.values())


def _tail_answers(tail: Model, known: Values) -> dict[str, Array]:
    feed = {tensor.name: known[tensor.name] for tensor in required_inputs(tail)}
    with Toolchain(CPU_ADAPTERS[tail.format]) as cpu:
        (trial,) = cpu.run(path_of(tail), [feed], place=False).trials
    if trial.outputs is None:
        raise InputError(f"{tail.name}: does not run on the first part's outputs: {trial.error}")
    answers = _arrays(tail, trial.outputs)
    return stored_answers("tail", tail.graph.outputs, answers, answers)
