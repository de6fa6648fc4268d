"""Read what the toolchains print."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from graphfit.errors import first_line
from graphfit.registry import Registry

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
#: Nodes that ONNX Runtime adds between two providers, and lists among the accelerator's.
COPIES = ("MemcpyFromHost", "MemcpyToHost")
APPLIED = re.compile(
    r"(?:applied|Though) (\w+) delegate.*?will (be completely|be partially|not be)(?:.*?w/ (\d+))?"
)
PROFILE_ROW = re.compile(
    r"(?:[A-Z]+: )?\s*(\S.*?)\s+((?:(?:\d+(?:\.\d+)?|-?nan)%?\s+){5,})(?:\[(.*)\](?::(\d+))?|(Delegate/.*))"
)
ERROR_STARTS = (
    "ERROR: ",
    "Error: ",
    "WARNING: (?=Attempting)",
    r"WARN: (?=\w+ acceleration is unsupported)",
    r"\[E:onnxruntime:.*?\] ",
)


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
    #: The likely causes of what a log shows, where the tool gives none.
    hints: Callable[[str], list[str]] = lambda log: []


WORDINGS: Registry[Wording] = Registry(__name__, "wording")


def complaints(log: str, count: int = 3) -> list[str]:
    """The last few distinct error lines, after any hint."""
    wordings = WORDINGS.entries().values()
    starts = [*(each.error for each in wordings if each.error), *ERROR_STARTS]
    found = re.findall(f"(?:{'|'.join(starts)})(.+)", plain(log), re.MULTILINE)
    bare = (re.sub(r"(?:ERROR: )?\[[\w/.]+:\d+\]", "", line).strip() for line in found)
    lines = [first_line(line) for line in bare if line]
    noise = ["Traceback", *(word for each in wordings for word in each.noise)]
    said = list(dict.fromkeys(line for line in lines if not any(word in line for word in noise)))[-count:]
    return [*(hint for each in wordings for hint in each.hints(log)), *said]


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


def applied_delegate(log: str) -> tuple[str, int, bool] | None:
    """The first that benchmark_model applied: its name, its partitions, and whether it took every node."""
    found = APPLIED.search(log)
    if found is None:
        return None
    return found[1], 0 if found[2] == "not be" else int(found[3] or 1), found[2] == "be completely"


@dataclass(frozen=True)
class ProfiledStep:
    op: str
    name: str
    #: The node's number in the interpreter; a delegate's partitions come after the model's operators.
    index: int | None
    milliseconds: float

    @property
    def is_inside_delegate(self) -> bool:
        """XNNPACK and the GPU list their own operators so, and give a partition no row."""
        return self.index is None and self.name.startswith("Delegate/")


def tflite_profile(log: str) -> list[ProfiledStep]:
    """The main subgraph's "Run Order" table of benchmark_model's operator profile."""
    section = plain(log).rpartition("Regular Benchmark Runs")[2].partition("Run Order")[2]
    steps, columns = [], list[str]()
    for line in section.partition("Top by")[0].splitlines():
        if "[avg ms]" in line:
            columns = re.findall(r"\[([^\]]+)\]", line)[1:-1]
        elif columns and (row := PROFILE_ROW.fullmatch(line.rstrip())):
            # From the right, since an operator's type may end in a number too.
            cells = dict(zip(reversed(columns), reversed(row[2].replace("%", "").split()), strict=False))
            # Like operators of several partitions share one row.
            calls = max(1.0, float(cells.get("times called", 1))) if row[5] else 1.0
            index, milliseconds = int(row[4]) if row[4] else None, float(cells.get("avg ms", 0)) * calls
            steps.append(ProfiledStep(row[1], row[5] or row[3], index, milliseconds))
    return steps
