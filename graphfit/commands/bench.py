"""Time the whole camera loop for models on a device, in one interleaved run."""

import itertools
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import cast

from graphfit.benchmarking import schedule
from graphfit.benchmarking.conclusions import conclude
from graphfit.benchmarking.lineup import Lineup, plan_entries
from graphfit.benchmarking.result import BenchResult
from graphfit.benchmarking.settings import (
    MODES,
    Setting,
    one_of,
    parse_budget,
    parse_cores,
    parse_duration,
)
from graphfit.errors import InputError, ToolchainError
from graphfit.files import StrPath
from graphfit.formats import ModelSource
from graphfit.graph import Model
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.runtimes import MissingToolchainError
from graphfit.runtimes.devices import parse_device
from graphfit.runtimes.toolchain import DEFAULT_TIMEOUT_S, check_timeout
from graphfit.runtimes.worker.ort import LEVELS
from graphfit.shapes import DimArguments, ShapeArguments, parse_shapes
from graphfit.validation.sources import models_on_disk, sized_like

#: Each is a process that holds its model until the end.
MOST_MEASUREMENTS = 48


class BenchInterrupted(KeyboardInterrupt):
    """Ctrl-C, with what had been measured by then."""

    def __init__(self, result: BenchResult) -> None:
        super().__init__()
        self.result = result


def bench(
    models: "ModelSource | Sequence[ModelSource]",
    target: StrPath | Sequence[StrPath],
    *,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    data: StrPath | None = None,
    frames: FrameSettings | None = None,
    device: str | None = None,
    delegate: str | None = None,
    options: Mapping[str, str] | None = None,
    strict: bool = False,
    optimization: Sequence[str] = (),
    threads: Sequence[int] = (),
    cores: Sequence[str] = (),
    modes: Sequence[str] = (),
    baseline: bool = True,
    runs: int | None = None,
    warmup: int | None = None,
    duration: str | float | None = None,
    budgets: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
) -> BenchResult:
    """Measure every combination of the models, targets and settings given, and the CPU alone beside them.

    If the device is lost in mid-run, the result holds what had finished, and `error` says why.
    """
    check_timeout(timeout)
    where = parse_device(device)
    settings = _settings(optimization, threads, cores, modes)
    limits = [
        parse_budget(text, "inference" if where.kind == "adb" else "total") for text in _listed(budgets)
    ]
    seconds = None if duration is None else parse_duration(duration)
    if (runs is not None and runs < 1) or (warmup is not None and warmup < 0):
        raise InputError("--runs must be at least 1, and --warmup at least 0")
    if where.kind == "adb" and (data is not None or any(each.mode == "pipelined" for each in settings)):
        raise InputError(
            "over adb only the inference is timed, so --data and --mode pipelined cannot be used"
        )
    result = BenchResult(str(where))
    try:
        with ExitStack() as stack:
            loaded = _load(models, parse_shapes(shapes, dims), stack)
            entries = plan_entries(loaded, _listed(target), settings, where, delegate, options, baseline)
            if not 0 < len(entries) <= MOST_MEASUREMENTS:
                raise InputError(
                    f"that makes {len(entries)} measurements; one run takes 1 to {MOST_MEASUREMENTS}"
                )
            lineup = Lineup(result, stack, where, data, frames or FrameSettings(), strict, timeout)
            runners = [runner for entry in entries if (runner := lineup.start(entry))]
            schedule.warm_up(runners, warmup)
            schedule.interleave(runners, runs)
            for runner in runners:
                if seconds and not runner.measurement.is_baseline:
                    schedule.sustain(runner, seconds)
    except ToolchainError as error:
        if isinstance(error, MissingToolchainError) or not result.measurements:
            raise
        result.error = str(error)
    except KeyboardInterrupt:
        result.error = "interrupted"
        conclude(result, limits)
        raise BenchInterrupted(result) from None
    conclude(result, limits)
    return result


def _listed(given: StrPath | Sequence[StrPath]) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]


def _settings(
    optimization: Sequence[str], threads: Sequence[int], cores: Sequence[str], modes: Sequence[str]
) -> list[Setting]:
    if not all(1 <= count <= 1024 for count in threads):
        raise InputError("--threads takes a number from 1 to 1024")
    levels: list[str | None] = [
        one_of(level, tuple(LEVELS), "--optimization") for level in _listed(optimization)
    ]
    counts: list[int | None] = list(threads)
    combinations = itertools.product(
        levels or [None],
        counts or [None],
        [parse_cores(text) for text in _listed(cores)] or [()],
        [one_of(mode, MODES, "--mode") for mode in _listed(modes)] or ["sequential"],
    )
    return list(dict.fromkeys(Setting(*each) for each in combinations))


def _load(
    given: "ModelSource | Sequence[ModelSource]", shapes: ShapeArguments | None, stack: ExitStack
) -> list[Model]:
    """The shapes go to the models that need them. One left dynamic takes the sizes of a frozen one."""
    sources = given if isinstance(given, list | tuple) else [cast("ModelSource", given)]
    plain = [model for source in sources for model in models_on_disk(source, stack).values()]
    frozen = [model for model in plain if all(tensor.is_static for tensor in model.graph.inputs)]
    return [
        model
        if model in frozen and len(frozen) < len(plain)
        else sized_like(model, (frozen or [model])[0], shapes)
        for model in plain
    ]
