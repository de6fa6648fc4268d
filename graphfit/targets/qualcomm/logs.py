"""QNN's lines, for `inspect`."""

import re

from graphfit.inspecting.accelerators import Accelerator, add_accelerators


def _refused(log: str) -> dict[str, str]:
    """At the default level of logging, these warnings are all that shows of a fallback."""
    found = re.findall(
        r"backendValidateOpConfig\(\) failed for node `.*?` of type `(\w+)` (with error .*)", log
    )
    return {} if "Node placements" in log else {op: f"QNN's check failed {cause}" for op, cause in found}


add_accelerators(
    Accelerator(
        "QNN",
        "onnx",
        "qnn-htp",
        ("qnn", "htp"),
        shows=r"\bqnn_execution_provider\.|QNN SetupBackend|QNN\.backendValidateOpConfig|QNN graph",
        failure="(?:QNN SetupBackend failed|Failed to finalize QNN graph).*",
        refused=_refused,
    ),
    Accelerator("QNN", "tflite", "qnn-htp", ("qnn", "qualcomm", "htp"), shows=r"\[Qnn(?: Delegate)?\]"),
)
