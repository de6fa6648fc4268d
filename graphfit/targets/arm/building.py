"""Vela's output, which Linux runs through the Ethos-U delegate."""

from graphfit.building.packagers import DELEGATE, PACKAGERS, Packager

PACKAGERS.add(
    "vela",
    Packager(
        DELEGATE,
        "tflite-runtime with the Ethos-U delegate (a microcontroller links the model into its firmware)",
        lambda options: {"path": "libethosu_delegate.so"},
        suffix=".tflite",
        chip_option="accelerator",
    ),
)
