"""The toolchain interface for an Android device: placement and times, but no outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from graphfit.errors import InputError, ToolchainError, first_line
from graphfit.runtimes import logs
from graphfit.runtimes.adb import Adb, benchmark_model_flags, perf_test_flags
from graphfit.runtimes.errors import WorkerDiedError
from graphfit.runtimes.model_files import ModelFiles
from graphfit.runtimes.placement import Execution, Placement, Values
from graphfit.runtimes.toolchain import Toolchain

PROGRAMS = {"onnx": "onnxruntime_perf_test", "tflite": "benchmark_model"}
#: benchmark_model prints no single times but the first and the last; with the mean, those give three.
RUNS_PER_START = 3


@dataclass(frozen=True)
class Timings:
    seconds: list[float]
    load_s: float | None
    first_s: float | None
    peak_bytes: int | None


class AndroidToolchain(Toolchain):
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

    def _command(self, files: ModelFiles, options: dict[str, str], runs: int) -> list[str]:
        options = {**self.options, **options}
        data = files.with_node_names() or files.data
        model = self.adb.push({**files.weights(), f"model.{files.format}": data})
        if files.format == "onnx":
            return [self._program, *perf_test_flags(options), "-m", "times", "-r", str(runs), model]
        flags = benchmark_model_flags(self.name, options)
        return [self._program, f"--graph={model}", *flags, f"--num_runs={runs}", "--min_secs=0"]

    def _execute(
        self, files: ModelFiles, feeds: list[Values], options: dict[str, str], timeout: float | None
    ) -> Execution:
        versions = self.versions
        program, *arguments = self._command(files, options, runs=1)
        detail = ["-v"] if files.format == "onnx" else ["--enable_op_profiling=true", "--warmup_min_secs=0"]
        _, since = self.adb.script("date '+%m-%d %H:%M:%S.000'")
        try:
            status, log = self.adb.run([program, *detail, *arguments], timeout or self.timeout)
        except WorkerDiedError as error:
            died = Placement(False, str(error), crashed=True, timed_out=not error.repeatable, log=error.log)
            return Execution(replace(died, versions=versions), ())
        if files.format == "onnx" and "placed on" not in log and re.fullmatch(r"[\d :.-]+", since.strip()):
            # On Android the runtime logs to logcat.
            log += self.adb.script(f"logcat -d -T '{since.strip()}' -s onnxruntime:V")[1]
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
        if not steps:
            raise ToolchainError(f"{self.device}: {self._program} printed no operator profile")
        return {"log": log, "plan": steps}

    def time(self, files: ModelFiles, options: dict[str, str], cores: Sequence[int], runs: int) -> Timings:
        """One start of the program: up to `runs` inference times, after its own warm-up."""
        is_onnx = files.format == "onnx"
        words = self._command(files, options, runs if is_onnx else RUNS_PER_START)
        pinned = ["taskset", f"{sum(1 << core for core in cores):x}"] if cores else []
        results = f"{self.adb.folder}/times.csv"
        status, log = self.adb.run([*pinned, *words, *[results] * is_onnx], self.timeout)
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
    found = re.findall(rf"count={RUNS_PER_START} first=(\d+) curr=(\d+) .*?avg=([\d.e+]+)", log)
    micros = []
    if found:
        first, last, mean = map(float, found[-1])
        micros = [first, RUNS_PER_START * mean - first - last, last]
    elif same := re.findall(rf"count={RUNS_PER_START} curr=(\d+)", log):
        micros = [float(same[-1])] * RUNS_PER_START
    peak = _number(r"\(MB\): init=\S+ overall=", log, 2**20)
    load, start = _number("Init:", log, 1e-6), _number("First inference:", log, 1e-6)
    return Timings([each / 1e6 for each in micros], load, start, int(peak) if peak else None)
