"""Make sense of a trace's slices, whichever format they came in."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from typing import Any

from graphfit.inspecting import onnxruntime_logs, tflite_logs
from graphfit.inspecting.accelerators import accelerators
from graphfit.inspecting.perfetto_trace import Edge, pair_edges
from graphfit.inspecting.record import CPU, Evidence, Segment, Slice, Timer
from graphfit.runtimes import PlacedNode
from graphfit.runtimes.logs import ProfiledStep

#: TFLite's markers: the operator, the node's number and its subgraph's.
TFLITE_MARKER = re.compile(r"(.+)@(\d+)/0")
TFLITE_PHASES = ("Invoke", "invoke", "AllocateTensors", "ModifyGraphWithDelegate")
UNITS = ("cpu", "npu", "gpu", "dsp")
MOST_TIMERS = 40


def json_slices(text: str) -> list[Slice]:
    """The Trace Event format. Raises ValueError. A list that a crash left unfinished is read up to there."""
    try:
        document = json.loads(text)
    except ValueError:
        document = _finished_part(text)
    events = document.get("traceEvents") if isinstance(document, dict) else document
    slices: list[Slice] = []
    edges: list[Edge] = []
    for event in events if isinstance(events, list) else ():
        with suppress(AttributeError, KeyError, TypeError, ValueError, OverflowError):
            name, start, arguments = (
                str(event.get("name", "")),
                float(event["ts"]),
                dict(event.get("args") or {}),
            )
            if event["ph"] == "X" and math.isfinite(start + (duration := float(event["dur"]))):
                slices.append(Slice(name, "", start, duration, arguments))
            elif event["ph"] in ("B", "E") and math.isfinite(start):
                track = str((event.get("pid"), event.get("tid")))
                edges.append((start, track, (name, arguments) if event["ph"] == "B" else None))
    return slices + pair_edges(edges, {})


def _finished_part(text: str) -> Any:
    whole_lines = text.rstrip().removesuffix("]").rstrip()
    for candidate in (whole_lines, whole_lines.rpartition("\n")[0]):
        with suppress(ValueError):
            return json.loads(candidate.rstrip().removesuffix(",") + "]")
    return json.loads(text)


def read_slices(slices: Sequence[Slice], kind: str) -> Evidence | None:
    ordered = sorted(slices, key=lambda each: each.start)
    if not ordered or (profile := onnxruntime_logs.read_profile(ordered)):
        return profile if ordered else None
    by_name: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for each in ordered:
        by_name[each.name, each.track].append(each.duration / 1e3)
    evidence = Evidence(kind)
    operators = [
        ProfiledStep(found[1], "", int(found[2]), median(times))
        for (name, _), times in by_name.items()
        if (found := TFLITE_MARKER.fullmatch(name)) and found[1] not in TFLITE_PHASES
    ]
    if operators:
        tflite_logs.schedule_of_steps(evidence, operators)
        evidence.format, evidence.target = "tflite", tflite_logs.target_of(evidence.accelerator)
        if evidence.accelerator is None:
            evidence.partitions = None
            evidence.notes.append(
                "XNNPACK's and the GPU's partitions leave no slice, so these are only the CPU's"
            )
        return evidence
    words = "|".join([*UNITS, *(word for each in accelerators() for word in each.words if word != "xnnpack")])
    unit_word = re.compile(f"(?i)(?<![a-z])({words})(?![a-z])")
    steps = [
        Segment(unit[1].upper(), [PlacedNode(name, "")], median(times))
        for (name, track), times in by_name.items()
        if (unit := unit_word.search(name) or unit_word.search(track))
    ]
    if steps:
        evidence.set_schedule(steps, merge=False)
        evidence.accelerator = next((step.unit for step in steps if step.unit != CPU), None)
        evidence.notes.append(
            "no runtime's markers were found; places are read from the slices' and tracks' names"
        )
    longest = sorted(by_name.items(), key=lambda item: -sum(item[1]))[:MOST_TIMERS]
    evidence.timers = [Timer(name, len(times), median(times)) for (name, _), times in longest]
    return evidence
