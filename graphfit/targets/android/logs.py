"""NNAPI's lines in logcat, for `inspect`."""

import re
from dataclasses import replace

from graphfit.inspecting.accelerators import Accelerator, add_accelerators
from graphfit.inspecting.readers import log_reader, read_runtime_log
from graphfit.inspecting.record import CPU, Evidence, Segment
from graphfit.runtimes import PlacedNode
from graphfit.targets.android.wording import refusals

NNAPI_CHOICE = re.compile(r"findBestDeviceForEachOperation\((\w+)(?::(\d+))?\)\s*[=:] ?(\d+)(?: \((.+?)\))?")
NNAPI_ONLY_DEVICE = re.compile(r"only one best device: \d+ = (\S+)")
NNAPI_CPU = "nnapi-reference"

add_accelerators(
    Accelerator(
        "NNAPI", "onnx", "nnapi", ("nnapi",), r"\bnnapi_execution_provider\.", "ResultCode: ANEURAL.*"
    ),
    Accelerator(
        "NNAPI",
        "tflite",
        "nnapi",
        ("nnapi",),
        shows="refused by NNAPI delegate|NN API returned|NNAPI acceleration",
        failure="NN API returned error .*",
        refused=refusals,
    ),
)


@log_reader("logcat with NNAPI lines")
def read_nnapi(text: str) -> Evidence | None:
    nnapi = _choices(text)
    runtime = nnapi and read_runtime_log(text)
    return _behind_nnapi(runtime, nnapi) if runtime and nnapi else nnapi


def _choices(text: str) -> Evidence | None:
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


def _behind_nnapi(runtime: Evidence, nnapi: Evidence) -> Evidence:
    """The runtime says what it gave to NNAPI, and NNAPI where that really went."""
    notes = [*runtime.notes, *nnapi.notes]
    if runtime.partitions is not None:
        notes.insert(
            0, f"the runtime gave NNAPI {runtime.partitions} partition{'s' * (runtime.partitions != 1)}"
        )
    return replace(
        nnapi,
        format=runtime.format,
        # NNAPI's lines do not show where one of the runtime's partitions ends and the next begins.
        partitions=0
        if runtime.failure
        else nnapi.partitions and max(nnapi.partitions, runtime.partitions or 0),
        cpu=runtime.cpu,
        refused=runtime.refused | nnapi.refused,
        failure=runtime.failure,
        cpu_count=(runtime.cpu_count or 0) + (nnapi.cpu_count or 0),
        timers=runtime.timers,
        notes=notes,
    )
