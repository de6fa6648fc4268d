"""RKNN's layer table, and NNAPI's lines in logcat."""

import re

from graphfit.inspecting.record import CPU, CrossingCost, Evidence, Segment
from graphfit.runtimes import PlacedNode, logs

NNAPI_CHOICE = re.compile(r"findBestDeviceForEachOperation\((\w+)(?::(\d+))?\)\s*[=:] ?(\d+)(?: \((.+?)\))?")
NNAPI_ONLY_DEVICE = re.compile(r"only one best device: \d+ = (\S+)")
NNAPI_CPU = "nnapi-reference"


def read_rknn(text: str) -> Evidence | None:
    layers = logs.rknn_layers(text)
    if not layers:
        return None
    chip = re.search(r"(?i)\br[kv](?:35|11)\d\d\b", text)
    evidence = Evidence("RKNN layer table", "onnx", chip[0].casefold() if chip else "rk3588", "NPU")
    # The compiler's table has a time column too in older releases, full of zeros.
    timed = any(layer.microseconds for layer in layers)
    evidence.set_schedule(
        Segment(
            "NPU" if layer.unit == "NPU" else CPU,
            [PlacedNode(layer.name, layer.op)],
            (layer.microseconds or 0) / 1e3 if timed else None,
            layer.cycles if layer.unit == "NPU" else None,
        )
        for layer in layers
    )
    ends = [
        layer.microseconds for layer in logs.rknn_layers(text, with_ends=True) if layer.op in logs.RKNN_ENDS
    ]
    if timed and any(ends):
        mean = sum(each or 0 for each in ends) / len(ends)
        evidence.crossing = CrossingCost(mean, None, "the mean of the input and output operators")
    if not chip:
        evidence.notes.append("the log names no chip, so rk3588 is assumed unless --target is given")
    if not timed:
        evidence.notes.append("cycles are the compiler's estimates; `eval_perf` on a board gives times")
    if not ends or "OutputOperator" not in text:
        evidence.notes.append("the table has no output operator, so it may be cut short")
    return evidence


def read_nnapi(text: str) -> Evidence | None:
    """NNAPI's own choice of a device for each operation, in the order of the log."""
    choices, only = NNAPI_CHOICE.findall(text), NNAPI_ONLY_DEVICE.findall(text)
    if not choices and not only:
        return None
    evidence = Evidence("logcat with NNAPI lines", None, "nnapi", "NNAPI")
    steps = []
    for op, _, number, name in choices:
        device = name or (
            only[0] if len(set(only)) == 1 == len({each[2] for each in choices}) else f"device {number}"
        )
        steps.append(Segment(CPU if device == NNAPI_CPU else device, [PlacedNode("", op)]))
    evidence.set_schedule(
        steps or [Segment(CPU if each == NNAPI_CPU else each, []) for each in only], merge=bool(steps)
    )
    if any(segment.unit == CPU for segment in evidence.segments):
        evidence.notes.append(f"{NNAPI_CPU} is NNAPI's own CPU device, slower than the runtime's kernels")
    if "chatty" in text:
        evidence.notes.append('logcat dropped repeated lines ("chatty"), so the counts are too low')
    if any(segment.unit.startswith("device ") for segment in evidence.segments):
        evidence.notes.append("this Android release logs devices by number; the last one is usually the CPU")
    evidence.refused = dict.fromkeys((node.op for node in evidence.cpu or ()), f"NNAPI chose {NNAPI_CPU}")
    evidence.cpu = None
    return evidence
