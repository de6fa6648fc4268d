"""VeriSilicon's two ways to the NPU: the VX delegate, and a network binary of the whole model."""

from collections.abc import Mapping

from graphfit.runtimes.adapters import Adapter, add_adapters
from graphfit.targets.verisilicon.environment import COMPILER, SIMULATOR
from graphfit.targets.verisilicon.operations import read_placement

WHOLE_MODEL = (
    "with no VX delegate, acuitylite compiled the model as a whole, which shows neither the delegate's "
    "placement nor any outputs; give --delegate PATH for those"
)
CHIP = {"chip": "VIP8000NANOSI_PLUS_PID0X9F"}


def _emulator(system: Mapping[str, str]) -> str | None:
    return "VeriSilicon's simulator" if system.get("architecture") == "x86_64" else None


# The compiler comes last, so that it is what `graphfit setup` proves.
add_adapters(
    Adapter(
        "vx-delegate",
        "tflite",
        "graphfit.targets.verisilicon.worker:DelegateSession",
        "give the vendor's library with --delegate PATH, on a --device or after `graphfit setup verisilicon`",
        CHIP,
        required="path",
        environment=SIMULATOR,
        read=read_placement,
        emulator=_emulator,
        stand_in="acuitylite",
    ),
    Adapter(
        "acuitylite",
        "tflite",
        "graphfit.targets.verisilicon.worker:CompilerSession",
        "graphfit setup verisilicon",
        CHIP,
        environment=COMPILER,
        runs=False,
        warnings=lambda options, system: [WHOLE_MODEL],
    ),
)
