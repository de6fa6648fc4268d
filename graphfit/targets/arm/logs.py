"""Vela's summary, for `inspect`."""

import re

from graphfit.errors import first_line
from graphfit.inspecting.accelerators import Accelerator, add_accelerators
from graphfit.inspecting.readers import log_reader
from graphfit.inspecting.record import Evidence

#: The default core's form, and the legacy core's two.
REFUSALS = (
    r"Warning \(.*?\) operator: (\w+), .*\s+Reason: (.*)",
    r"Warning: (?:Unsupported TensorFlow Lite semantics for )?(\w+) '.*Placing on CPU instead\s+- (.*)",
    r"Info: (\w+) '.*' is (a CPU only op)",
)

add_accelerators(Accelerator("Ethos-U", "tflite", None, ("ethos",), shows="(?i)ethos-?u"))


@log_reader("a Vela log")
def read_vela(text: str) -> Evidence | None:
    counts = dict(re.findall(r"(CPU|NPU) operators = (\d+)", text))
    refused = {op: reason for pattern in REFUSALS for op, reason in re.findall(pattern, text)}
    if len(counts) < 2:
        error = (
            re.search(r"^Error: (.*)", text, re.MULTILINE) if refused or "vela" in text.casefold() else None
        )
        stopped = Evidence("Vela log", "tflite", None, "Ethos-U", refused=refused)
        stopped.failure = first_line(error[1]) if error else None
        return stopped if refused or error else None
    product = re.search(r"Accelerator configuration\s+Ethos_(U\d+)", text)
    target = f"ethos-{product[1].casefold()}" if product else None
    evidence = Evidence("Vela log", "tflite", target, "Ethos-U", cpu_count=int(counts["CPU"]))
    evidence.accelerator_count = int(counts["NPU"])
    evidence.refused = refused
    if not evidence.accelerator_count or not evidence.cpu_count:
        evidence.partitions = min(1, evidence.accelerator_count)
    else:
        evidence.notes.append("Vela does not log its partitions; `graphfit validate` counts them")
    return evidence
