"""Read image files and raw camera frames."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphfit.errors import InputError, first_line
from graphfit.graph import Array
from graphfit.preprocessing.frame_settings import RAW_FORMATS, FrameSettings

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
RAW_SUFFIXES = (*(f".{name}" for name in RAW_FORMATS), ".yuy2", ".yuv", ".raw")
BYTES_PER_TWO_PIXELS = {"nv12": 3, "nv16": 4, "nv24": 6, "yuyv": 4}


@dataclass(frozen=True)
class Frame:
    name: str
    format: str  # "rgb" or one of RAW_FORMATS.
    width: int
    height: int
    data: Array


def picture(name: str, array: Array) -> Frame:
    """From bytes laid out as height, width and 1, 3 or 4 channels."""
    rgb = np.broadcast_to(array[..., :3], (*array.shape[:2], 3))
    return Frame(name, "rgb", array.shape[1], array.shape[0], np.ascontiguousarray(rgb))


def read_image(path: Path) -> Frame:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode[0] in "IF":  # Pillow would clip deep grey rather than scale it.
                has_no_scale = (image.format, image.mode) == ("TIFF", "I")
                return picture(str(path), _grey_bytes(path, np.asarray(upright), has_no_scale)[..., None])
            return picture(str(path), np.asarray(upright.convert("RGB")))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image: {first_line(error)}") from error


def _grey_bytes(path: Path, pixels: Array, has_no_scale: bool) -> Array:
    step = "save it with 8 or 16 bits a pixel, or give the model's input as a .npy file"
    if has_no_scale:
        raise InputError(f"{path}: its 32-bit or signed pixels do not say which value is white; {step}")
    if pixels.dtype.kind != "f":
        return (pixels >> 8).astype(np.uint8)
    if not 0 <= pixels.min() <= pixels.max() <= 1:
        span = f"{pixels.min():.4g} to {pixels.max():.4g}"
        raise InputError(f"{path}: its float pixels run from {span}, not within 0 to 1; {step}")
    return np.asarray(np.rint(pixels * 255), np.uint8)


def read_raw_frames(path: Path, settings: FrameSettings) -> list[Frame]:
    """The frames of a file that holds one or several, with no header and no padding after a row."""
    named = re.search("|".join(RAW_FORMATS), f"{path.suffix} {path.stem}".lower().replace("yuy2", "yuyv"))
    pixel_format = settings.frame_format or (named[0] if named else None)
    if pixel_format is None:
        raise InputError(
            f"{path}: give --frame-format ({', '.join(RAW_FORMATS)}), or put it in the file's name"
        )
    width, height = settings.size or _size_in_name(path)
    odd_width, odd_height = width % 2 and pixel_format != "nv24", height % 2 and pixel_format == "nv12"
    if odd_width or odd_height:
        raise InputError(f"{path}: {pixel_format} needs an even {'width' if odd_width else 'height'}")
    length = width * height * BYTES_PER_TWO_PIXELS[pixel_format] // 2
    found = path.stat().st_size
    if not found or found % length:
        raise InputError(
            f"{path}: has {found} bytes, but a {width}x{height} {pixel_format} frame has {length}"
        )
    frames = np.memmap(path, np.uint8, "r").reshape(-1, length)
    return [Frame(str(path), pixel_format, width, height, data) for data in frames]


def _size_in_name(path: Path) -> tuple[int, int]:
    found = re.search(r"(?<![0-9])([1-9][0-9]{0,4})[xX]([1-9][0-9]{0,4})(?![0-9])", path.name)
    if found is None:
        raise InputError(
            f"{path}: give --frame-size WIDTHxHEIGHT, or name the file like frame_1920x1080.nv12"
        )
    return int(found[1]), int(found[2])
