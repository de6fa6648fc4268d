"""RKNN's layer table, for `inspect`."""

import re

from graphfit.errors import first_line
from graphfit.inspecting.readers import log_reader
from graphfit.inspecting.record import CPU, CrossingCost, Evidence, Segment
from graphfit.runtimes import PlacedNode
from graphfit.targets.rockchip.layer_table import RKNN_ENDS, rknn_layers

FAILED = r"(?m)^E RKNN: (?:\[[\d:.]+\] )?(.+)|RKNN init failed.*"


@log_reader("an RKNN layer table")
def read_rknn(text: str) -> Evidence | None:
    layers = rknn_layers(text)
    failure = re.search(FAILED, text)
    if failure and not layers:
        return Evidence(
            "RKNN log", "onnx", None, "NPU", partitions=0, failure=first_line(failure[1] or failure[0])
        )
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
    # The compiler also marks as errors the layers that it moves to the CPU.
    if stopped := re.search("failed to submit.*|RKNN init failed.*", text):
        evidence.failure = first_line(stopped[0])
    ends = [layer.microseconds for layer in rknn_layers(text, with_ends=True) if layer.op in RKNN_ENDS]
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
