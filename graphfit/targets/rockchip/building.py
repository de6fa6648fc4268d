"""An .rknn file, which a board runs through RKNN-Toolkit-Lite2."""

from graphfit.building.packagers import PACKAGERS, Packager

PACKAGERS.add(
    "rknn",
    Packager(
        "graphfit.targets.rockchip.script:open_model",
        "rknn-toolkit-lite2 with librknnrt.so",
        lambda options: {"npu_cores": options.get("npu_cores", "auto")},
        suffix=".rknn",
        chip_option="chip",
        normalizes=True,
        prefers_integers=True,
    ),
)
