"""Turn a picture into a model's input."""

from __future__ import annotations

from typing import Any

import numpy as np


def resized(pixels: Any, axis: int, size: int, nearest: bool) -> Any:
    """Along one axis, between the pixels' centres."""
    length = pixels.shape[axis]
    centres = (np.arange(size) + 0.5) * length / size
    if nearest:
        return pixels.take(centres.astype(int), axis)
    places = np.clip(centres - 0.5, 0, length - 1)
    before, after = (pixels.take(edge(places).astype(int), axis) for edge in (np.floor, np.ceil))
    share = (places % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    return before * (1 - share) + after * share


def fitted(picture: Any, width: int, height: int, steps: dict[str, Any]) -> Any:
    rows, columns = picture.shape[:2]
    inner = width, height
    if steps["resize"] == "crop":
        zoom = min(columns / width, rows / height) * steps["crop_fraction"]
        wide, high = max(1, round(width * zoom)), max(1, round(height * zoom))
        picture = picture[(rows - high) // 2 :, (columns - wide) // 2 :][:high, :wide]
    elif steps["resize"] == "letterbox":
        zoom = min(width / columns, height / rows)
        inner = max(1, round(columns * zoom)), max(1, round(rows * zoom))
    for axis, size in ((0, inner[1]), (1, inner[0])):
        if picture.shape[axis] != size:
            picture = resized(picture, axis, size, steps["interpolation"] == "nearest")
    left, top = ((width - inner[0]) // 2, (height - inner[1]) // 2) if steps["centred"] else (0, 0)
    canvas = np.full((height, width, 3), steps["pad"], np.float32)
    canvas[top : top + inner[1], left : left + inner[0]] = np.floor(picture + 0.5)
    return canvas


def preprocess(picture: Any, spec: dict[str, Any]) -> Any:
    """From RGB bytes of any height x width x 3. `mean` and `std` are in the order of the input's channels."""
    steps, shape, is_planar = spec["preprocessing"], spec["shape"], spec["layout"] == "nchw"
    height, width = shape[-2:] if is_planar else shape[-3:-1]
    pixels = fitted(picture, width or picture.shape[1], height or picture.shape[0], steps)
    if steps["color"] == "grey":
        pixels = pixels @ np.array([[0.299], [0.587], [0.114]])
    else:
        opaque = np.dstack([pixels, np.full(pixels.shape[:2], 255)])
        pixels = opaque[..., ["rgba".index(letter) for letter in steps["color"]]]
    values = (pixels - steps["mean"]) / steps["std"]
    values = values.transpose(2, 0, 1) if is_planar else values
    if len(shape) == 4:
        values = np.repeat(values[None], shape[0] or 1, axis=0)
    return values - 128 if spec["dtype"] == "int8" and not spec["scale"] else values
