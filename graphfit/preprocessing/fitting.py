"""Crop, turn, tile and resize frames with edgefirst-image, which is also what runs on a board."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from graphfit.errors import InputError, first_line
from graphfit.graph import Array
from graphfit.preprocessing.contract import Contract
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.frames import Frame

DEFAULT_PAD = (114.0, 114.0, 114.0)
ROW_ALIGNMENT = 64
# The CPU backend gives the same bytes on every machine. The library reads these only as it starts.
ENVIRONMENT = {"EDGEFIRST_FORCE_BACKEND": "cpu", "RUST_LOG": "error"}


def fit(frame: Frame, size: tuple[int, int], contract: Contract, settings: FrameSettings) -> Iterator[Array]:
    """The frame, or each of its tiles, as RGB bytes of `size` (width, height)."""
    try:
        upright = _upright(frame, settings)
        for window in _windows(upright.width, upright.height, size, contract, settings):
            resized = _converted(upright, size, _resizing(contract).source(window))
            with resized.map() as mapped:
                pixels = np.array(mapped.numpy())
            yield pixels
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{frame.name}: cannot be converted: {first_line(error)}") from error


@cache
def _library() -> tuple[Any, Any]:
    added = {name: value for name, value in ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        import edgefirst.image as hal

        return hal, hal.ImageProcessor()
    finally:
        for name in added:
            del os.environ[name]


def _upright(frame: Frame, settings: FrameSettings) -> Any:
    """The frame in RGB at its own resolution: cropped, then rotated, then flipped."""
    hal, _ = _library()
    x, y, width, height = settings.region or (0, 0, frame.width, frame.height)
    if x + width > frame.width or y + height > frame.height:
        raise InputError(
            f"{frame.name}: --crop {settings.crop} is outside its {frame.width}x{frame.height} pixels"
        )
    # One pass each: the library miscomputes a crop's bounds when it also rotates and flips.
    image = _converted(
        _source(frame, settings.yuv),
        (width, height),
        hal.ConvertOptions(source=hal.Region(x, y, width, height)),
    )
    if settings.rotate % 360:
        width, height = (height, width) if settings.rotate % 180 else (width, height)
        rotation = hal.Rotation.degrees_clockwise(settings.rotate % 360)
        image = _converted(image, (width, height), hal.ConvertOptions(rotation=rotation))
    if settings.flip:
        image = _converted(
            image, (width, height), hal.ConvertOptions(flip=getattr(hal.Flip, settings.flip.title()))
        )
    return image


def _source(frame: Frame, yuv: str | None) -> Any:
    hal, processor = _library()
    data, width = np.asarray(frame.data), frame.width
    if frame.format == "nv24" and (missing := -width % ROW_ALIGNMENT):
        # The library's copy tears NV24's double-width chroma rows unless they need no padding.
        luma, chroma = (plane.reshape(frame.height, -1) for plane in np.split(data, [width * frame.height]))
        planes = np.pad(luma, [(0, 0), (0, missing)]), np.pad(chroma, [(0, 0), (0, 2 * missing)])
        data, width = np.concatenate(planes, axis=None), width + missing
    source = processor.create_image(width, frame.height, getattr(hal.PixelFormat, frame.format.title()))
    source.from_numpy(data.reshape(source.shape))
    if yuv is not None and frame.format != "rgb":
        matrix, _, is_full = yuv.partition("-")
        source.colorimetry = hal.Colorimetry(
            encoding=getattr(hal.ColorEncoding, matrix.title()),
            range=hal.ColorRange.Full if is_full else hal.ColorRange.Limited,
        )
    return source


def _converted(image: Any, size: tuple[int, int], options: Any) -> Any:
    hal, processor = _library()
    result = processor.create_image(*size, hal.PixelFormat.Rgb)
    processor.convert(image, result, options=options)
    return result


def _windows(
    width: int, height: int, size: tuple[int, int], contract: Contract, settings: FrameSettings
) -> list[Any]:
    hal, _ = _library()
    if settings.tile is not None:
        return [tile.source for tile in hal.tile_grid(width, height, *size, settings.tile)]
    if contract.resize != "crop":
        return [None]
    zoom = min(width / size[0], height / size[1]) * (contract.crop_fraction or 1.0)
    kept_width, kept_height = (max(1, round(side * zoom)) for side in size)
    return [hal.Region((width - kept_width) // 2, (height - kept_height) // 2, kept_width, kept_height)]


def _resizing(contract: Contract) -> Any:
    hal, _ = _library()
    options = hal.ConvertOptions(
        interpolation="nearest" if contract.interpolation == "nearest" else "bilinear"
    )
    if contract.resize != "letterbox":
        return options
    red, green, blue = (min(255, max(0, round(value))) for value in contract.pad or DEFAULT_PAD)
    return options.letterbox((red, green, blue, 255)).placement(contract.placement or "center")
