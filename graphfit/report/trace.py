"""A benchmark's timeline in the Trace Event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

from graphfit.benchmarking.result import BenchResult, Measurement
from graphfit.benchmarking.statistics import STAGES

#: A pipelined run prepares frames on a second thread.
EARLY_STAGES = ("acquire", "preprocess")


def render_trace(result: BenchResult) -> str:
    timed = [each for each in result.measurements if each.frames]
    origin = min((each.rounds[0][0, 0] for each in timed), default=0.0)
    end = max((each.rounds[-1][-1, -1] for each in timed), default=0.0) - origin
    events: list[dict[str, Any]] = []
    for process, each in enumerate(timed, 1):
        name = each.label + (f" (on {each.emulator})" if each.emulator else "")
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}})
        events += _slices(each, process, origin)
        if each.sustained and each.sustained.windows:
            events += _counters(each, process, end)
            end += each.sustained.windows[-1].seconds
    return json.dumps({"displayTimeUnit": "ms", "traceEvents": events})


def _slices(each: Measurement, process: int, origin: float) -> Iterator[dict[str, Any]]:
    for row in (row for rows in each.rounds for row in rows):
        for stage in each.timed_stages:
            if stage != "total":
                # Whole nanoseconds, so that rounding cannot make neighbours overlap.
                start, end = (round((row[column] - origin) * 1e9) for column in STAGES[stage])
                thread = 1000 * process + (each.setting.mode == "pipelined" and stage in EARLY_STAGES)
                yield {
                    "ph": "X",
                    "name": stage,
                    "pid": process,
                    "tid": thread,
                    "ts": start / 1e3,
                    "dur": (end - start) / 1e3,
                }


def _counters(each: Measurement, process: int, start: float) -> Iterator[dict[str, Any]]:
    for window in each.sustained.windows if each.sustained else ():
        values = {
            "frame ms": {"p50": window.p50_ms, "p95": window.p95_ms},
            "celsius": window.celsius,
            "MHz": window.mhz,
        }
        for name, readings in values.items():
            if readings:
                yield {
                    "ph": "C",
                    "name": name,
                    "pid": process,
                    "ts": (start + window.seconds) * 1e6,
                    "args": readings,
                }
