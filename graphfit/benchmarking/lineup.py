"""Start a process for every combination of model, target and setting, and check where its nodes went."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from graphfit.benchmarking.result import BenchResult, Measurement
from graphfit.benchmarking.routes import ROUTES
from graphfit.benchmarking.runners import AndroidRunner, Runner, WorkerRunner
from graphfit.benchmarking.settings import Setting
from graphfit.benchmarking.workload import Workload, make_workload
from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.graph import Model, Unknown
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.profiles import Profile
from graphfit.runtimes import MissingToolchainError, Placement, Toolchain
from graphfit.runtimes.android import AndroidToolchain
from graphfit.runtimes.devices import Device
from graphfit.runtimes.model_files import ModelFiles
from graphfit.runtimes.process import START_LIMIT_S
from graphfit.runtimes.targets import (
    Runtime,
    cpu_alone,
    emulator_of,
    load_target,
    runtime_of,
    version_warnings,
)
from graphfit.runtimes.waiting import working_on
from graphfit.validation.compiled import build_warnings, compiled_nodes
from graphfit.validation.prediction import predict
from graphfit.validation.proof import placement_failure
from graphfit.validation.sources import reshaped


@dataclass(frozen=True)
class Entry:
    model: Model
    profile: Profile
    runtime: Runtime
    measurement: Measurement


def route_of(profile: Profile, runtime: Runtime) -> str:
    if runtime.is_cpu or runtime.adapter == "litert-xnnpack":
        return "CPU"
    own = (name for name, route in ROUTES.entries().items() if route.is_taken_by(runtime))
    return next(own, "GPU" if profile.device == "GPU" else "vendor")


def plan_entries(
    models: Sequence[Model],
    targets: Sequence[StrPath],
    settings: Sequence[Setting],
    device: Device,
    delegate: str | None,
    options: Mapping[str, str] | None,
    baseline: bool,
) -> list[Entry]:
    entries: list[Entry] = []
    for model in models:
        if model.format == "tflite" and any(setting.optimization for setting in settings):
            raise InputError(f"{model.name}: --optimization is a setting of ONNX Runtime, which LiteRT lacks")
        names = [Path(each.name).name for each in models]
        name = Path(model.name).name if len(set(names)) == len(names) else model.name
        profiles = [load_target(target, model.format) for target in targets]
        chosen = [
            (
                each,
                runtime_of(each, device)
                if each.name == "cpu" and len(profiles) > 1
                else runtime_of(each, device, delegate, options),
            )
            for each in profiles
        ]
        extra = baseline and not compiled_nodes(model) and not any(runtime.is_cpu for _, runtime in chosen)
        alone = [(load_target("cpu", model.format), cpu_alone(model.format, chosen[0][1]))] * extra
        for position, (profile, runtime) in enumerate(chosen + alone):
            for setting in settings:
                is_plain = runtime == Runtime("litert-cpu", {})
                label = ", ".join(
                    [f"{name} on {profile.name}", *["built-in kernels"] * is_plain, *setting.words()]
                )
                twins = sum(entry.measurement.label.partition(" #")[0] == label for entry in entries)
                label += f" #{twins + 1}" if twins else ""
                route = route_of(profile, runtime)
                measurement = Measurement(
                    label, model.name, profile.name, setting, route, position >= len(chosen)
                )
                entries.append(Entry(model, profile, runtime, measurement))
    return entries


@dataclass
class Lineup:
    result: BenchResult
    stack: ExitStack
    device: Device
    data: StrPath | None
    frames: FrameSettings
    strict: bool
    timeout: float
    #: For each model and way of sending it: its files, its path on the device, and its frames.
    _shared: dict[tuple[Model, type], tuple[ModelFiles, tuple[str, dict[str, str]], Workload]] = field(
        default_factory=dict
    )

    def start(self, entry: Entry) -> Runner | None:
        """None if the model does not load, or the device has no runtime for a baseline."""
        measurement = entry.measurement
        reopen = partial(entry.runtime.open, self.device, self.timeout)
        with working_on(f"Starting {measurement.label}"):
            try:
                toolchain = self.stack.enter_context(reopen())
            except MissingToolchainError as error:
                if not measurement.is_baseline:
                    raise
                self._warn([f"the CPU alone was not measured: {error}"])
                return None
            self.result.system = self.result.system | toolchain.system
            measurement.versions, measurement.emulator = toolchain.versions, emulator_of(toolchain)
            options = {"strict": "1"} if self.strict and not entry.runtime.is_cpu else {}
            runner = self._runner(entry, toolchain, options)
            self.result.measurements.append(measurement)
            self._prove(entry, toolchain)
            if not (measurement.placement and measurement.placement.loads):
                return None
            if isinstance(runner, WorkerRunner) and not measurement.is_baseline:
                runner.time_cached_start(reopen)
        return runner

    def _runner(self, entry: Entry, toolchain: Toolchain, options: dict[str, str]) -> Runner:
        model, measurement = entry.model, entry.measurement
        assert model.path is not None
        if isinstance(toolchain, AndroidToolchain):
            if not all(tensor.is_static for tensor in reshaped(model, None).graph.inputs):
                self._warn([f"{model.name}: over adb, dynamic sizes take defaults; freeze them with `fix`"])
            else:
                measurement.inputs = make_workload(model, None, FrameSettings(), False).inputs
            return AndroidRunner(measurement, toolchain, ModelFiles(model.path, model.format), options)
        if not toolchain.runs:
            raise InputError(
                f"{toolchain.name} only compiles, so there is nothing to time; "
                "on the board, give --device and its --delegate"
            )
        if (key := (model, type(toolchain))) not in self._shared:
            # The first process to need a model fetches it for all, and is the last to be closed.
            files = ModelFiles(model.path, model.format)
            wants_resize = self.data is not None or self.frames.size is not None
            can_resize = wants_resize and self._can_resize(entry)
            workload = make_workload(model, self.data, self.frames, can_resize)
            self._shared[key] = files, self.stack.enter_context(toolchain.staged(files)), workload
            self._warn(workload.warnings)
        files, staged, workload = self._shared[key]
        measurement.inputs, measurement.preprocessing = workload.inputs, workload.preprocessing
        return WorkerRunner(measurement, toolchain, files, staged, workload, options)

    def _can_resize(self, entry: Entry) -> bool:
        with entry.runtime.open(self.device, self.timeout) as scout:
            return bool(scout.worker.call("can_resize", START_LIMIT_S))

    def _warn(self, warnings: Sequence[str]) -> None:
        self.result.warnings += [each for each in dict.fromkeys(warnings) if each not in self.result.warnings]

    def _prove(self, entry: Entry, toolchain: Toolchain) -> None:
        measurement, path = entry.measurement, entry.model.path
        real = measurement.placement
        assert real is not None and path is not None
        self._warn(version_warnings(entry.profile, toolchain))
        self._warn(build_warnings(entry.model, toolchain.options, toolchain.versions))
        if entry.runtime.is_cpu and real.loads:
            measurement.placement = Placement(loads=True)
            return
        # The profile describes the runtime at its default level of optimisation.
        if measurement.setting.optimization in (None, "all"):
            measurement.predicted = predict(reshaped(entry.model, None), entry.profile)
        measurement.node_share, measurement.mac_share = shares(entry.model, real)
        if placement_failure(real, measurement.predicted, self.strict) is None:
            return
        if toolchain.adapter.is_ort and not isinstance(toolchain, AndroidToolchain):
            # Asked again for the cause, which only the verbose log has.
            with entry.runtime.open(self.device, self.timeout) as talkative:
                explained = talkative.run(path, [], options=measurement.setting.options()).placement
            real = replace(explained, reasons=explained.reasons or real.reasons) if explained.cpu else real
        failure = f"{measurement.label}: {placement_failure(real, measurement.predicted, self.strict)}"
        (self.result.warnings if measurement.is_baseline else self.result.failures).append(failure)


def shares(model: Model, placement: Placement) -> tuple[float | None, float | None]:
    """The accelerator's share of the nodes and of the MACs: all that is neither constant nor on the CPU."""
    if not placement.loads:
        return None, None
    on_cpu = {node.name for node in placement.cpu}
    nodes = [node for node in model.graph.nodes if not node.is_constant or node.name in on_cpu]
    taken = [node for node in nodes if placement.partitions and node.name not in on_cpu]
    node_share = len(taken) / len(nodes) if nodes else None
    with suppress(Unknown, ZeroDivisionError):
        return node_share, sum(map(model.dialect.macs, taken)) / sum(map(model.dialect.macs, nodes))
    return node_share, None
