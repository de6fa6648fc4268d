"""The toolchain interface for an Android device: placement and times, but no outputs."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from graphfit.errors import InputError, ToolchainError, first_line
from graphfit.runtimes import logs
from graphfit.runtimes.adb import Adb
from graphfit.runtimes.errors import MissingToolchainError, WorkerDiedError
from graphfit.runtimes.model_files import ModelFiles
from graphfit.runtimes.placement import Execution, Placement, Values
from graphfit.runtimes.tflite_verdicts import operators
from graphfit.runtimes.toolchain import Toolchain
from graphfit.runtimes.worker import litert, ort

PROGRAMS = {"onnx": "onnxruntime_perf_test", "tflite": "benchmark_model"}
#: benchmark_model prints no single times but the first and the last; with the mean, those give three.
RUNS_PER_START = 3
PERF_TEST_LEVELS = {"off": "0", "basic": "1", "extended": "2", "all": "99"}
#: Beyond any operator's number, as that of a delegate's partition is.
PARTITION_STEP = 2**31


@dataclass(frozen=True)
class Timings:
    seconds: list[float]
    load_s: float | None
    first_s: float | None
    peak_bytes: int | None


class AndroidToolchain(Toolchain):
    """A vendor's subclass completes the options, and puts them as its provider or delegate wants them."""

    def _connect(self, location: str | None) -> None:
        if self.adapter.format != "tflite" and not self.adapter.is_ort:
            raise InputError(f"the {self.name} toolchain cannot run over adb")
        self.adb = Adb(self.device)

    def close(self) -> None:
        self.adb.close()

    @property
    def runs(self) -> bool:
        return False

    @cached_property
    def system(self) -> dict[str, str]:
        return self.adb.describe()

    @cached_property
    def _program(self) -> str:
        return self.adb.find_program(PROGRAMS[str(self.adapter.format)])

    @cached_property
    def versions(self) -> dict[str, str]:
        # Neither program tells its version, so the checksum stands for it.
        status, checksum = self.adb.run(["sha256sum", self._program], self.timeout)
        return {PROGRAMS[str(self.adapter.format)]: "unknown" if status else f"sha256:{checksum[:12]}"}

    @property
    def library_folders(self) -> list[str]:
        """The program's own, and those of the libraries that the options name."""
        paths = [self._program, *(value for value in self.options.values() if value.endswith(".so"))]
        return list(dict.fromkeys(posixpath.dirname(path) for path in paths if path.startswith("/")))

    def provider_settings(self, given: dict[str, str], strict: bool) -> list[str]:
        return [f"{key}|{value}" for key, value in given.items()]

    def delegate_settings(self, given: dict[str, str]) -> dict[str, str]:
        return given

    def _perf_test_flags(self, options: dict[str, str]) -> list[str]:
        provider = options.get("provider", ort.CPU)
        strict = options.get("strict") == "1" and provider != ort.CPU
        given = {key: value for key, value in options.items() if key not in ort.OWN_OPTIONS}
        settings = " ".join(self.provider_settings(given, strict))
        if "library" in options:
            flags = ["--plugin_ep_libs", f"{provider}|{options['library']}", "--plugin_eps", provider]
        else:
            flags = ["-e", provider.removesuffix("ExecutionProvider").casefold()]
        flags += ["--plugin_ep_options" if "library" in options else "-i", settings] if settings else []
        flags += ["-I", "-S", "0", "-o", PERF_TEST_LEVELS[options.get("optimization", "all")]]
        return [
            *flags,
            "-x",
            options.get("threads", "0"),
            *["-C", "session.disable_cpu_ep_fallback|1"] * strict,
        ]

    def _benchmark_model_flags(self, options: dict[str, str]) -> list[str]:
        given = {key: value for key, value in options.items() if key not in litert.OWN_OPTIONS}
        # Left on, XNNPACK would take what the accelerator refuses, and hide it.
        flags = {"use_xnnpack": str(options.get("kernels") == "xnnpack").lower()}
        if int(options.get("threads", 0)):
            flags["num_threads"] = options["threads"]
        if options.get("strict") == "1" and self.name != "litert-cpu":
            flags["require_full_delegation"] = "true"
        if self.name == "litert-android":
            flags |= given
        elif "path" in options:
            flags["external_delegate_path"] = options["path"]
            if given := self.delegate_settings(given):
                flags["external_delegate_options"] = ";".join(
                    f"{key}:{value}" for key, value in given.items()
                )
        elif self.name not in ("litert-cpu", "litert-xnnpack"):
            raise InputError(
                f"{self.name} cannot run over adb; give the device's delegate with --delegate PATH"
            )
        return [f"--{name}={value}" for name, value in flags.items()]

    def _command(self, files: ModelFiles, options: dict[str, str], runs: int) -> list[str]:
        options = {**self.options, **options}
        data = files.with_node_names() or files.data
        model = self.adb.push({**files.weights(), f"model.{files.format}": data})
        if files.format == "onnx":
            return [self._program, *self._perf_test_flags(options), "-m", "times", "-r", str(runs), model]
        flags = self._benchmark_model_flags(options)
        return [self._program, f"--graph={model}", *flags, f"--num_runs={runs}", "--min_secs=0"]

    def _execute(
        self, files: ModelFiles, feeds: list[Values], options: dict[str, str], timeout: float | None
    ) -> Execution:
        versions = self.versions
        program, *arguments = self._command(files, options, runs=1)
        detail = ["-v"] if files.format == "onnx" else ["--enable_op_profiling=true", "--warmup_min_secs=0"]
        _, since = self.adb.script("date '+%m-%d %H:%M:%S.000'")
        try:
            status, log = self.adb.run(
                [program, *detail, *arguments], timeout or self.timeout, self.library_folders
            )
        except WorkerDiedError as error:
            died = Placement(False, str(error), crashed=True, timed_out=not error.repeatable, log=error.log)
            return Execution(replace(died, versions=versions), ())
        if files.format == "onnx" and "placed on" not in log and re.fullmatch(r"[\d :.-]+", since.strip()):
            # On Android the runtime logs to logcat.
            log += self.adb.script(f"logcat -d -v raw -T '{since.strip()}' -s onnxruntime:V")[1]
        if status and (
            absent := re.search(r"\w+ is not supported in this build|CANNOT LINK EXECUTABLE.*", log)
        ):
            hint = "; give a plug-in with --option library=PATH" if "build" in absent[0] else ""
            raise MissingToolchainError(f"{self.device}: {self._program}: {first_line(absent[0])}{hint}")
        if status:
            cause = logs.complaints(log) or log.strip().splitlines()[-2:]
            placement = Placement(False, first_line(" | ".join(cause) or f"exit status {status}", 500))
        else:
            placement = files.placement(self._verdict(files, log))
        return Execution(replace(placement, versions=versions, log=log), ())

    def _verdict(self, files: ModelFiles, log: str) -> dict[str, Any]:
        if files.format == "onnx":
            active = [provider for provider, _ in logs.ort_placed_nodes(log)]
            if not active:
                raise ToolchainError(f"{self.device}: {self._program} did not log where the nodes went")
            provider = self.options.get("provider", "CPUExecutionProvider")
            # The log lists only the providers that took something, which does not tell why one is absent.
            return {"log": log, "provider": provider, "active": [*active, provider]}
        steps = [step.index for step in logs.tflite_profile(log) if step.index is not None]
        if applied := logs.applied_delegate(log):
            # XNNPACK and the GPU give a partition no row, so the count is taken from this line.
            count = len(operators(files.data))
            steps = [step for step in steps if step < count] + [PARTITION_STEP] * applied[1]
        if not steps or (applied and not applied[2] and len(steps) == applied[1] and "Run Order" not in log):
            raise ToolchainError(f"{self.device}: {self._program} printed no operator profile")
        return {"log": log, "plan": steps}

    def time(self, files: ModelFiles, options: dict[str, str], cores: Sequence[int], runs: int) -> Timings:
        """One start of the program: up to `runs` inference times, after its own warm-up."""
        is_onnx = files.format == "onnx"
        words = self._command(files, options, runs if is_onnx else RUNS_PER_START)
        pinned = ["taskset", f"{sum(1 << core for core in cores):x}"] if cores else []
        results = f"{self.adb.folder}/times.csv"
        status, log = self.adb.run(
            [*pinned, *words, *[results] * is_onnx], self.timeout, self.library_folders
        )
        if is_onnx:
            # The program appends to its result file.
            log += self.adb.script(f"cat {results}; rm -f {results}")[1]
        timings = _perf_test_timings(log) if is_onnx else _benchmark_model_timings(log)
        if status or not timings.seconds:
            raise ToolchainError(f"{self.device}: {self._program} failed: {first_line(log[-300:])}")
        return timings


def _number(pattern: str, log: str, scale: float) -> float | None:
    found = re.search(pattern + r"\s*([\d.]+(?:e[+-]?\d+)?)", log)
    return float(found[1]) * scale if found else None


def _perf_test_timings(log: str) -> Timings:
    seconds = [float(each) for each in re.findall(r"^[^,\n]*,([\d.e+-]+),\d+,\d+,\d+$", log, re.MULTILINE)]
    peak = _number("Peak working set size:", log, 1)
    load, first = (
        _number("Session creation time cost:", log, 1),
        _number("First inference time cost:", log, 1e-3),
    )
    return Timings(seconds, load, first, int(peak) if peak else None)


def _benchmark_model_timings(log: str) -> Timings:
    # The warm-up's line has the same form, and comes first.
    line = "".join(re.findall(r"count=\d+ .*", log)[-1:])
    micros = []
    if found := re.match(rf"count={RUNS_PER_START} first=(\d+) curr=(\d+) .*?avg=([\d.e+]+)", line):
        first, last, mean = map(float, found.groups())
        micros = [first, RUNS_PER_START * mean - first - last, last]
    elif same := re.match(rf"count={RUNS_PER_START} curr=(\d+)", line):
        micros = [float(same[1])] * RUNS_PER_START
    peak = _number(r"\(MB\): init=\S+ overall=", log, 2**20)
    load, start = _number("Init:", log, 1e-6), _number("First inference:", log, 1e-6)
    return Timings([each / 1e6 for each in micros], load, start, int(peak) if peak else None)
