"""The Ethos-U toolchain."""

from dataclasses import replace

from graphfit.runtimes.adapters import Adapter, add_adapters

add_adapters(
    Adapter(
        "vela",
        "tflite",
        "graphfit.targets.arm.worker:VelaSession",
        "pip install 'graphfit[ethos-u]'",
        {"accelerator": "ethos-u55-128"},
        runs=False,
        read=lambda verdict, files: replace(files.placement(verdict), cycles=verdict.get("cycles")),
    )
)
