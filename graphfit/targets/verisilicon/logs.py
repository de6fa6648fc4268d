"""The VX delegate's lines, for `inspect`."""

from graphfit.inspecting.accelerators import Accelerator, add_accelerators
from graphfit.targets.verisilicon.wording import refusals

add_accelerators(
    Accelerator(
        "VX",
        "tflite",
        "imx8mp",
        ("vx",),
        shows=r"Vx delegate: |Fallback unsupported op \d+ to TfLite",
        failure="Failed to (?:verify|run) graph.*",
        refused=refusals,
    )
)
