"""The table of layers that Rockchip's compiler prints, and the placement that it gives."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from graphfit.runtimes import PlacedNode, Placement
from graphfit.runtimes.logs import complaints, plain
from graphfit.runtimes.model_files import ModelFiles

RKNN_ENDS = ("InputOperator", "OutputOperator")
RKNN_UNITS = ("NPU", "CPU", "GPU")


@dataclass(frozen=True)
class RknnLayer:
    op: str
    unit: str
    name: str
    cycles: int | None
    #: Only a table from the board has times.
    microseconds: float | None


def rknn_layers(log: str, with_ends: bool = False) -> list[RknnLayer]:
    """The rows of the last layer table, from the compiler or from `eval_perf` on a board."""
    layers: list[RknnLayer] = []
    timed = False
    for line in plain(log).splitlines():
        words = re.sub(r"^.*?RKNN: \[[^\]]*\]", "", line).split()
        if words[:2] == ["ID", "OpType"]:
            layers, timed = [], "Time(us)" in words
        elif len(words) > 4 and words[0].isdecimal() and words[3] in RKNN_UNITS:
            layers.append(_rknn_layer(words, timed))
    return [layer for layer in layers if with_ends or layer.op not in RKNN_ENDS]


def _rknn_layer(words: list[str], timed: bool) -> RknnLayer:
    rest = " ".join(words[4:])
    # Three cycle counts, as a/b/c or as columns, and then the time if there is one.
    cost = re.search(r" \d+[/ ]\d+[/ ](\d+)(?: (\d+(?:\.\d+)?)(?: |$))?", rest)
    labelled = re.search(r"[A-Za-z]\w*:(?![\d.]+%)(.*)", rest)
    name = labelled[1] if labelled else "" if re.fullmatch(r"[\d.]+", words[-1]) else words[-1]
    time = float(cost[2]) if timed and cost and cost[2] else None
    return RknnLayer(words[1], words[3], name, int(cost[1]) if cost else None, time)


def read_placement(verdict: Mapping[str, Any], files: ModelFiles) -> Placement:
    log, names = verdict["log"], files.names
    layers = rknn_layers(log)
    if not layers:
        return Placement(loads=False, error=" | ".join(complaints(log)) or "the compiler listed no layers")
    notes = [
        line.strip() for line in plain(log).splitlines() if re.search(r"(?i)fall ?back|No lowering", line)
    ]
    cpu: list[PlacedNode] = []
    groups = []
    for on_npu, run in groupby(layers, key=lambda layer: layer.unit == "NPU"):
        if on_npu:
            groups.append([names.find(layer.name, layer.op) for layer in run])
            continue
        for layer in run:
            mention = re.compile(rf"[ :']{re.escape(layer.name)}(?:[ ,']|$)")
            reason = next((note for note in notes if mention.search(note)), None)
            cpu.append(replace(names.find(layer.name, layer.op), reason=reason))
    return Placement(
        loads=True,
        partitions=len(groups),
        cpu=tuple(cpu),
        accelerator=tuple(node for group in groups for node in group),
        groups=tuple(tuple(node.name for node in group) for group in groups),
        reasons=tuple(dict.fromkeys(notes)),
        cycles=sum(layer.cycles or 0 for layer in layers),
    )
