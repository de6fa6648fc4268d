"""One measurement's process on the device."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from graphfit.benchmarking.result import Measurement, Start
from graphfit.benchmarking.workload import Workload
from graphfit.errors import ToolchainError
from graphfit.graph import Array
from graphfit.runtimes import DeviceError, Toolchain
from graphfit.runtimes.android import AndroidToolchain
from graphfit.runtimes.model_files import ModelFiles
from graphfit.runtimes.process import START_LIMIT_S

Sensors = dict[str, dict[str, float]]


class Runner(Protocol):
    measurement: Measurement
    toolchain: Toolchain

    def measure(self, count: int, seconds: float, keep: Callable[[Array], None]) -> None:
        """Run `count` frames, or as many as fit in `seconds`. Hands them to `keep` as they finish."""

    def sensors(self) -> Sensors: ...


def _start(load_s: float | None, first_s: float | None) -> Start:
    return Start(load_s and load_s * 1e3, first_s and first_s * 1e3)


class WorkerRunner:
    """A process of its own, so that its start is cold, and its memory and its cores are its alone."""

    def __init__(
        self,
        measurement: Measurement,
        toolchain: Toolchain,
        files: ModelFiles,
        staged: tuple[str, dict[str, str]],
        workload: Workload,
        options: dict[str, str],
    ) -> None:
        self.measurement, self.toolchain = measurement, toolchain
        self._path, setting = staged[0], measurement.setting
        # The verbose log would be most of the start-up time.
        quiet = {"verbose": "0"} if toolchain.adapter.is_ort else {}
        self._options = {**setting.options(), **staged[1], **options, **quiet}
        self._plan = {
            "feeds": workload.feeds[:1] if workload.image else workload.feeds,
            "image": workload.image,
            "cores": setting.cores,
            "pipelined": setting.mode == "pipelined",
        }
        opened = self._open(toolchain, self._path, self._options)
        measurement.placement = replace(toolchain.read_verdict(opened["verdict"], files), log="")
        if measurement.placement.loads:
            measurement.cold_start = _start(opened["load_s"], opened["first_s"])

    def _open(self, toolchain: Toolchain, path: str, options: dict[str, str]) -> Any:
        return toolchain.worker.call(
            "open_loop", toolchain.timeout, model=path, options=options, plan=self._plan
        )

    def time_cached_start(self, reopen: Callable[[], Toolchain]) -> None:
        """Compile into a file, then start a new process from that file. Only ONNX Runtime offers it."""
        placement = self.measurement.placement
        compiles = self.measurement.route == "CPU" or (placement and placement.groups)
        if not self.toolchain.adapter.is_ort or not compiles:
            return
        with ExitStack() as stack:
            compiler, fresh = (stack.enter_context(reopen()) for _ in range(2))
            cache = compiler.worker.call("locate", START_LIMIT_S, name="compiled.onnx")["path"]
            options = {**self._options, "compile_to": cache}
            try:
                compiler.worker.call("execute", compiler.timeout, model=self._path, options=options, feeds=[])
                if not compiler.worker.call("locate", START_LIMIT_S, name="compiled.onnx")["exists"]:
                    return
                opened = self._open(fresh, cache, {**self._options, "optimization": "off"})
            except DeviceError:
                raise
            except ToolchainError:
                return  # The provider has no such cache; the report says that none was measured.
            if "load_s" in opened:
                self.measurement.cached_start = _start(opened["load_s"], opened["first_s"])

    def measure(self, count: int, seconds: float, keep: Callable[[Array], None]) -> None:
        worker, limit = self.toolchain.worker, self.toolchain.timeout + 1
        self.measurement.peak_memory_bytes = worker.call("measure", limit, keep, count=count, seconds=seconds)

    def sensors(self) -> Sensors:
        return dict(self.toolchain.worker.call("sensors", START_LIMIT_S))


class AndroidRunner:
    """Each batch is one start of the stock benchmark program, which warms up by itself."""

    #: The program cannot be stopped at a time, so a batch is sized from the latest inference.
    FIRST_BATCH = 5

    def __init__(
        self,
        measurement: Measurement,
        toolchain: AndroidToolchain,
        files: ModelFiles,
        options: dict[str, str],
    ) -> None:
        self.measurement = measurement
        self.toolchain: Toolchain = toolchain
        self._android, self._files = toolchain, files
        self._options = {**measurement.setting.options(), **options}
        self._latest_s: float | None = None
        assert files.path is not None
        measurement.whole_loop = False
        measurement.placement = replace(
            toolchain.run(files.path, [], options=self._options).placement, log=""
        )

    def measure(self, count: int, seconds: float, keep: Callable[[Array], None]) -> None:
        measurement, deadline = self.measurement, time.monotonic() + seconds
        while count > 0:
            fitting = int(min(count, seconds / self._latest_s)) if self._latest_s else self.FIRST_BATCH
            runs = max(1, min(count, fitting))
            timings = self._android.time(self._files, self._options, measurement.setting.cores, runs)
            measurement.cold_start = measurement.cold_start or _start(timings.load_s, timings.first_s)
            measurement.peak_memory_bytes = timings.peak_bytes
            self._latest_s = timings.seconds[-1]
            # Laid end to end up to now, since the program gives durations and no clock readings.
            ends = time.perf_counter() - sum(timings.seconds) + np.cumsum(timings.seconds)
            starts = ends - timings.seconds
            keep(np.stack([starts] * 4 + [ends] * 2, axis=1))
            count -= len(ends)
            if time.monotonic() >= deadline:
                return

    def sensors(self) -> Sensors:
        return self._android.adb.sensors()
