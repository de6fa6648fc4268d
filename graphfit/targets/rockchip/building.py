"""An .rknn file, which a board runs through RKNN-Toolkit-Lite2."""

from graphfit.building.packagers import PACKAGERS, Packager
from graphfit.targets.rockchip.board import npu_cores

PACKAGERS.add(
    "rknn",
    Packager(
        "graphfit.targets.rockchip.script:open_model",
        "rknn-toolkit-lite2 with librknnrt.so",
        lambda options: {"npu_cores": npu_cores(options)},
        suffix=".rknn",
        chip_option="chip",
        normalizes=True,
        prefers_integers=True,
    ),
)
