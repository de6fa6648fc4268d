"""The order in which frames are run: warm-up, interleaved rounds, then a sustained run."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from graphfit.benchmarking.runners import Runner
from graphfit.benchmarking.statistics import durations_ms
from graphfit.benchmarking.sustained import Sustained, Window
from graphfit.graph import Array
from graphfit.progress import report_progress
from graphfit.runtimes.waiting import working_on

ROUNDS, FEWEST_ROUNDS = 10, 3
DEFAULT_FRAMES = 300
#: A quick model gets more, up to this many, so that a round outlasts the switch between processes.
MOST_DEFAULT_FRAMES, SHORTEST_ROUND_S = 5000, 0.05
#: Unless the number of frames is given, a slow measurement stops after about this long.
DEFAULT_SECONDS = 10.0
DEFAULT_WARMUP, WARMUP_SECONDS = 10, 2.0
UNLIMITED = 10**9
MOST_WINDOWS = 600


def warm_up(runners: Sequence[Runner], frames: int | None) -> None:
    for runner in runners:
        start = runner.measurement.cold_start
        # A first inference that took longer than the whole warm-up would is warm-up enough.
        is_slow = frames is None and start and (start.first_inference_ms or 0) > WARMUP_SECONDS * 1e3
        if frames != 0 and not is_slow and runner.measurement.whole_loop:
            with working_on(f"Warming up {runner.measurement.label}"):
                runner.measure(
                    frames or DEFAULT_WARMUP, UNLIMITED if frames else WARMUP_SECONDS, lambda _rows: None
                )


def interleave(runners: Sequence[Runner], frames: int | None) -> None:
    """Every round runs them all, each time starting with another, so that drift falls on all alike."""
    total = frames or DEFAULT_FRAMES
    rounds = min(ROUNDS, total)
    spent = dict.fromkeys(runners, 0.0)
    for number in range(rounds):
        count = total * (number + 1) // rounds - total * number // rounds
        first = number % max(1, len(runners))
        for runner in [*runners[first:], *runners[:first]]:
            if frames is None and number >= FEWEST_ROUNDS and spent[runner] > DEFAULT_SECONDS * 1.2:
                continue
            start, keep = time.monotonic(), partial(_keep, runner.measurement.rounds, number)
            with working_on(f"Round {number + 1} of {rounds}: {runner.measurement.label}"):
                if frames:
                    runner.measure(count, UNLIMITED, keep)
                else:
                    runner.measure(_default_count(runner), DEFAULT_SECONDS / ROUNDS, keep)
            spent[runner] += time.monotonic() - start


def _default_count(runner: Runner) -> int:
    earlier = runner.measurement.rounds[:1]
    frame_s = float(np.median(durations_ms(earlier[0], "total"))) / 1e3 if earlier else 0
    wanted = int(SHORTEST_ROUND_S / frame_s) if frame_s and runner.measurement.whole_loop else 0
    return min(max(wanted, DEFAULT_FRAMES // ROUNDS), MOST_DEFAULT_FRAMES // ROUNDS)


def _keep(rounds: list[Array], number: int, rows: Array) -> None:
    if len(rounds) > number:
        rounds[number] = np.concatenate([rounds[number], rows])
    else:
        rounds.append(rows)


def sustain(runner: Runner, seconds: float) -> None:
    measurement, start = runner.measurement, time.monotonic()
    run = measurement.sustained = Sustained()
    window_s = max(min(1.0, seconds / 8), seconds / MOST_WINDOWS)
    headline = measurement.timed_stages[-1]

    def keep(rows: Array) -> None:
        for stage in measurement.timed_stages:
            run.times.setdefault(stage, []).append(durations_ms(rows, stage).astype(np.float32))

    while (elapsed := time.monotonic() - start) < seconds:
        report_progress(f"Sustained run of {measurement.label}, seconds", int(elapsed), int(seconds))
        before = len(run.times.get(headline, ()))
        runner.measure(UNLIMITED, window_s, keep)
        times = np.concatenate(run.times[headline][before:])
        p50, p95 = map(float, np.percentile(times, (50, 95)))
        run.windows.append(Window(time.monotonic() - start, len(times), p50, p95, **runner.sensors()))
