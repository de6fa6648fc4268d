"""The metadata of an Ultralytics export. It names the task, and the task fixes the preprocessing."""

from collections.abc import Mapping

from graphfit.preprocessing.contract import PRESETS, Contract

PAD = (114.0, 114.0, 114.0)


def is_ultralytics(metadata: Mapping[str, object]) -> bool:
    return "ultralytics" in str(metadata.get("author", "")).lower() or {"stride", "names", "imgsz"} <= set(
        metadata
    )


def read(metadata: Mapping[str, object]) -> Contract:
    if metadata.get("task") == "classify":
        return Contract(PRESETS["unsigned"], resize="crop", interpolation="bilinear")
    return Contract(
        PRESETS["unsigned"], resize="letterbox", interpolation="bilinear", placement="center", pad=PAD
    )
