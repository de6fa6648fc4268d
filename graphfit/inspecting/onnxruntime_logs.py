"""ONNX Runtime's verbose log and its profile."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from graphfit.inspecting.accelerators import called, read_trouble, shown_in
from graphfit.inspecting.record import CPU, CrossingCost, Evidence, Segment, Slice, Timer
from graphfit.runtimes import PlacedNode, logs
from graphfit.runtimes.logs import COPIES
from graphfit.runtimes.onnx_verdicts import KERNEL_PROVIDERS

KERNEL_TIME = "_kernel_time"
SUMMARY = re.compile(
    r"(?i)number of partitions supported by (\w+)(?: EP)?: (\d+),? number of nodes in the graph: (\d+),? "
    r"number of nodes supported by \w+(?: EP)?: (\d+)"
)
#: A provider that took nothing is in no placement, but its source files are in the log.
SOURCE_FILE = re.compile(r"\b(?!cpu_)([a-z]+)_execution_provider\.")
FAILED = r"(?:EP Error:? (?!\*)|This session contains graph nodes that are assigned to the default CPU EP).*"
NOT_LOADED = re.compile(
    r"Specified provider '(\w+)' is not in available|Failed to (?:create|load) (\w+ExecutionProvider)"
)


def _unit(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def _evidence(kind: str, accelerator: str | None) -> Evidence:
    known = called(accelerator, "onnx")
    return Evidence(kind, "onnx", known.target if known else None, accelerator)


def read_log(text: str) -> Evidence | None:
    placed, summaries, missing = logs.ort_placed_nodes(text), SUMMARY.findall(text), NOT_LOADED.search(text)
    named = [_unit(provider) for provider, _ in placed if _unit(provider) != CPU] + [
        each[0] for each in summaries
    ]
    named += [_unit(missing[1] or missing[2])] if missing else []
    named += [shown.name] if (shown := shown_in(text, "onnx")) else SOURCE_FILE.findall(text)
    evidence = _evidence("ONNX Runtime log", next(iter(named), None))
    read_trouble(evidence, text, FAILED)
    if missing:
        evidence.failure = evidence.failure or f"{missing[1] or missing[2]} did not load"
    if not (placed or summaries or evidence.failure or evidence.refused):
        return None
    if evidence.failure:
        evidence.partitions = 0
    elif summaries:
        _, partitions, total, taken = summaries[-1]
        evidence.partitions, evidence.accelerator_count = int(partitions), int(taken)
        evidence.cpu_count = int(total) - int(taken)
    if placed:
        _read_placement(evidence, placed, text)
    else:
        evidence.notes.append("the log names no nodes; record one with log_severity_level = 0")
    if text.count("Node placements") > 1:
        evidence.notes.append("the log has several sessions; this is the last")
    return evidence


def _read_placement(evidence: Evidence, placed: list[tuple[str, list[tuple[str, str]]]], text: str) -> None:
    reasons = logs.refusals(text)
    counts = [int(count) for count in re.findall(r"placed on \[\w+\]\. Number of nodes: (\d+)", text)][
        -len(placed) :
    ]
    evidence.cpu, evidence.cpu_count, evidence.partitions = [], 0, 0
    is_counted = True
    for position, (provider, listed) in enumerate(placed):
        nodes = [PlacedNode(name, op, reason=reasons.get(name)) for name, op in listed if op not in COPIES]
        count = counts[position] if len(counts) == len(placed) else len(listed)
        if listed and len(listed) < count:
            evidence.notes.append(
                f"the log is cut short: it lists {len(listed)} of {provider}'s {count} nodes"
            )
        if _unit(provider) == CPU:
            evidence.cpu, evidence.cpu_count = nodes or None, count
            evidence.segments.append(Segment(CPU, nodes))
        elif provider in KERNEL_PROVIDERS:
            is_counted = len(placed) == 1
            evidence.partitions, evidence.accelerator_count = 1, len(nodes) or count
            evidence.segments.append(Segment(_unit(provider), nodes))
        else:
            evidence.partitions += max(count - (len(listed) - len(nodes)), not listed)
            evidence.segments += [Segment(_unit(provider), [node]) for node in nodes]
    if not is_counted:
        evidence.partitions = None
        evidence.notes.append("this provider takes nodes one by one; give --model to count its partitions")
    if evidence.partitions == 0:
        evidence.notes += list(dict.fromkeys(reasons.values()))[:3] + logs.complaints(text)


def read_profile(slices: Sequence[Slice]) -> Evidence | None:
    kernels: defaultdict[tuple[str, str], list[Slice]] = defaultdict(list)
    for each in slices:
        if each.name.endswith(KERNEL_TIME) and "provider" in each.arguments:
            kernels[each.name.removesuffix(KERNEL_TIME), str(each.arguments.get("node_index"))].append(each)
    if not kernels:
        return None
    runs = [each.duration for each in slices if each.name == "model_run"]
    providers = [str(calls[0].arguments["provider"]) for calls in kernels.values()]
    accelerator = next((provider for provider in providers if _unit(provider) != CPU), None)
    evidence = _evidence("ONNX Runtime profile", accelerator and _unit(accelerator))
    steps, copies = [], []
    for ((name, _), calls), provider in zip(kernels.items(), providers, strict=True):
        op, micros = (
            str(calls[0].arguments.get("op_name", "")),
            _warm_median([call.duration for call in calls]),
        )
        if op in COPIES:
            size = str(calls[0].arguments.get("output_size", ""))
            copies.append((op, int(size) if size.isdecimal() else 0, micros))
            evidence.timers.append(Timer(f"{op} ({name})", len(calls), micros / 1e3))
        else:
            # A node inside a loop runs several times in each inference.
            repeats = max(1.0, len(calls) // len(runs)) if runs else 1.0
            steps.append(Segment(_unit(provider), [PlacedNode(name, op)], micros * repeats / 1e3))
    evidence.set_schedule(steps, merge=accelerator in KERNEL_PROVIDERS)
    evidence.timers[:0] = [Timer("whole inference", len(runs), _warm_median(runs) / 1e3)] if runs else []
    evidence.crossing = _copy_cost(copies) or bound_from_partitions(evidence)
    if len(runs) == 1:
        evidence.notes.append("the profile has one run, so its times include warming up")
    if accelerator in KERNEL_PROVIDERS:
        evidence.notes.append(
            "a GPU kernel's time is that of queueing it; the wait is in the next copy to the host"
        )
    return evidence


def _warm_median(times: Sequence[float]) -> float:
    return median(times[1:] or times)


def _copy_cost(copies: Sequence[tuple[str, int, float]]) -> CrossingCost | None:
    """From the copies to the device where there are any: one to the host also waits for the device."""
    chosen = [each for each in copies if each[0] == COPIES[0]] or copies
    if not chosen:
        return None
    _, sizes, times = zip(*chosen, strict=True)
    basis = f"{len(chosen)} {chosen[0][0]} node{'s' * (len(chosen) > 1)}"
    if max(sizes) >= 4 * max(1, min(sizes)):
        slope, fixed = np.polyfit(sizes, times, 1)
        if slope > 0 and fixed >= 0:
            return CrossingCost(float(fixed), float(1e-3 / slope), f"a line through {basis}")
    return CrossingCost(median(times), None, f"the median of {basis}")


def bound_from_partitions(evidence: Evidence) -> CrossingCost | None:
    """A compiled partition's time includes entering and leaving it, so the quickest gives a bound."""
    times = [each.milliseconds for each in evidence.segments if each.unit != CPU and each.milliseconds]
    basis = "an upper bound: half the time of the quickest partition"
    return CrossingCost(min(times) * 1e3 / 2, None, basis) if len(times) > 1 else None
