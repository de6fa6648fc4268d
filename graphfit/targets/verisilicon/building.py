"""A model for the VX delegate, or a network binary that needs only the driver."""

from graphfit.building.packagers import DELEGATE, PACKAGERS, Packager

PACKAGERS.add(
    "vx-delegate",
    Packager(
        DELEGATE,
        "ai-edge-litert or tflite-runtime, and the VX delegate",
        # One that ran on the simulator is built for x86, and the board has its own.
        lambda options: (
            {key: options[key] for key in options if key != "chip"} | {"path": "libvx_delegate.so"}
        ),
        chip_option="chip",
    ),
)
PACKAGERS.add(
    "acuitylite",
    Packager(
        "graphfit.targets.verisilicon.script:open_model",
        "VeriSilicon's OpenVX driver, libOpenVX.so, of a release that reads the compiler's binaries",
        lambda options: {},
        suffix=".nb",
        chip_option="chip",
    ),
)
