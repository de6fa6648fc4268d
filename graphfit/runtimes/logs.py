"""Read what the toolchains print."""

import re
from dataclasses import dataclass

from graphfit.errors import first_line

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
RKNN_ENDS = ("InputOperator", "OutputOperator")
RKNN_UNITS = ("NPU", "CPU", "GPU")


def plain(log: str) -> str:
    return COLOUR.sub("", log)


def complaints(log: str, count: int = 3) -> list[str]:
    """The last few distinct error lines."""
    pattern = r"(?:ERROR: |Error: |^E (?:RKNN: \[.*?\] )?|WARNING: (?=Attempting)|\[E:onnxruntime:.*?\] )(.+)"
    found = re.findall(pattern, plain(log), re.MULTILINE)
    bare = (re.sub(r"(?:ERROR: )?\[[\w/.]+:\d+\]", "", line).strip() for line in found)
    lines = [first_line(line) for line in bare if line]
    noise = ("rknn-toolkit2 version", "Traceback")
    return list(dict.fromkeys(line for line in lines if not any(word in line for word in noise)))[-count:]


def qnn_refusals(log: str) -> dict[str, str]:
    """The QNN provider's reason for each node that it refused, by node name."""
    reasons = {}
    for block in re.findall(r"Validation FAILED for .*\n((?:[ \t]+\S.*\n)+)", plain(log) + "\n"):
        reason = re.search(r"REASON : (.*)", block)
        for name in re.findall(r"Node name: (.*?) Node index", block):
            if reason:
                reasons[name] = first_line(reason[1])
    return reasons


def ort_placed_nodes(log: str) -> list[tuple[str, list[tuple[str, str]]]]:
    """Each provider with its nodes (name, operator), from the last session of a verbose log.

    A provider that took everything is listed without nodes, as ONNX Runtime prints it.
    """
    placed: list[tuple[str, list[tuple[str, str]]]] = []
    for line in plain(log).splitlines():
        _, marker, text = line.partition("VerifyEachNodeIsAssignedToAnEp]")
        if not marker:
            continue
        if text.strip() == "Node placements":
            placed = []
        elif provider := re.search(r"(?:placed on|Provider:) \[(\w+)\]", text):
            placed.append((provider[1], []))
        elif placed and (node := re.fullmatch(r"\s+(\S+) \((.*)\)\s*", text)):
            placed[-1][1].append((node[2], node[1]))
    return placed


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


@dataclass(frozen=True)
class ProfiledStep:
    op: str
    name: str
    #: The node's number in the interpreter; a delegate's partitions come after the model's operators.
    index: int | None
    milliseconds: float


def tflite_profile(log: str) -> list[ProfiledStep]:
    """The main subgraph's "Run Order" table of benchmark_model's operator profile."""
    section = plain(log).rpartition("Regular Benchmark Runs")[2].partition("Run Order")[2]
    steps, column = [], 0
    for line in section.partition("Top by")[0].splitlines():
        header = re.findall(r"\[([^\]]+)\]", line)
        row = re.search(
            r"([A-Za-z]\S*(?: \S*[^\s\d%]\S*)*)\s+((?:[\d.]+%?\s+){5,})\[(.*)\](?::(\d+))?\s*$", line
        )
        if "avg ms" in header:
            column = header.index("avg ms") - 1
        elif row and len(numbers := row[2].split()) > column:
            index = int(row[4]) if row[4] else None
            steps.append(ProfiledStep(row[1], row[3], index, float(numbers[column].rstrip("%"))))
    return steps


def tflite_refusals(log: str) -> dict[str, str]:
    """Reasons by tensor name (Vela) or by operator type (the GPU delegate)."""
    text = plain(log)
    reasons = dict(
        re.findall(r"^([A-Z][A-Z0-9_]+): (.+)", text.partition("not supported by GPU")[2], re.MULTILINE)
    )
    for level in ("ERROR", "WARNING", "INFO", "VERBOSE"):
        reasons.pop(level, None)
    for name, details in re.findall(
        r"^Warning.*?'(.+)'.*\n((?:(?:[ \t]+\S|Reason).*\n)+)", text, re.MULTILINE
    ):
        reasons[name] = first_line(details.strip().removeprefix("- ").removeprefix("Reason: "))
    return reasons
