"""Read what the toolchains print."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from graphfit.errors import first_line
from graphfit.registry import Registry

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
ERROR_STARTS = ("ERROR: ", "Error: ", "WARNING: (?=Attempting)", r"\[E:onnxruntime:.*?\] ")


def plain(log: str) -> str:
    return COLOUR.sub("", log)


@dataclass(frozen=True)
class Wording:
    """How one vendor's tools put things. It is added to `WORDINGS` in the vendor's `wording` module."""

    #: A pattern for what starts an error line.
    error: str = ""
    #: Words of such lines that report no error.
    noise: tuple[str, ...] = ()
    #: The reason for each refused node in a log, by the node's name or operator.
    refusals: Callable[[str], dict[str, str]] = lambda log: {}


WORDINGS: Registry[Wording] = Registry(__name__, "wording")


def complaints(log: str, count: int = 3) -> list[str]:
    """The last few distinct error lines."""
    wordings = WORDINGS.entries().values()
    starts = [*(each.error for each in wordings if each.error), *ERROR_STARTS]
    found = re.findall(f"(?:{'|'.join(starts)})(.+)", plain(log), re.MULTILINE)
    bare = (re.sub(r"(?:ERROR: )?\[[\w/.]+:\d+\]", "", line).strip() for line in found)
    lines = [first_line(line) for line in bare if line]
    noise = ["Traceback", *(word for each in wordings for word in each.noise)]
    return list(dict.fromkeys(line for line in lines if not any(word in line for word in noise)))[-count:]


def refusals(log: str) -> dict[str, str]:
    """Why nodes were refused, by name or else by operator, in the words of whichever toolchain says so."""
    text = plain(log)
    reasons = gpu_refusals(text)
    for wording in WORDINGS.entries().values():
        reasons |= wording.refusals(text)
    return reasons


def gpu_refusals(log: str) -> dict[str, str]:
    """Those of LiteRT's own GPU delegate, by operator."""
    listed = re.findall(r"^([A-Z][A-Z0-9_]+): (.+)", log.partition("not supported by GPU")[2], re.MULTILINE)
    return {op: reason for op, reason in listed if op not in ("ERROR", "WARNING", "INFO", "VERBOSE")}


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
