"""Vela's summary, for `inspect`."""

import re

from graphfit.inspecting.readers import log_reader
from graphfit.inspecting.record import Evidence


@log_reader("a Vela log")
def read_vela(text: str) -> Evidence | None:
    counts = dict(re.findall(r"(CPU|NPU) operators = (\d+)", text))
    if len(counts) < 2:
        return None
    product = re.search(r"Accelerator configuration\s+Ethos_(U\d+)", text)
    target = f"ethos-{product[1].casefold()}" if product else None
    evidence = Evidence("Vela log", "tflite", target, "Ethos-U", cpu_count=int(counts["CPU"]))
    evidence.accelerator_count = int(counts["NPU"])
    evidence.refused = dict(re.findall(r"Warning \(.*?\) operator: (\w+), .*\s+Reason: (.*)", text))
    if not evidence.accelerator_count or not evidence.cpu_count:
        evidence.partitions = min(1, evidence.accelerator_count)
    else:
        evidence.notes.append("Vela does not log its partitions; `graphfit validate` counts them")
    return evidence
