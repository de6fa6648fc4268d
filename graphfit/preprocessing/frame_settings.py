"""How the files of `--data` become pictures of the model's size."""

import re
from dataclasses import dataclass

from graphfit.errors import InputError
from graphfit.preprocessing.contract import (
    CHANNELS,
    RESIZES,
    Contract,
    Numbers,
    choice,
    normalization_from,
    triple,
)

RAW_FORMATS = ("nv12", "nv16", "nv24", "yuyv")
FLIPS = ("horizontal", "vertical")
YUV_CODINGS = ("bt601", "bt709", "bt2020", "bt601-full", "bt709-full", "bt2020-full")
LARGEST_SIDE = 32768


@dataclass(frozen=True, kw_only=True)
class FrameSettings:
    """The options of the same names. One left at None follows the model's contract, or the file's name."""

    normalize: str | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    model_color: str | None = None
    resize: str | None = None
    pad: Numbers | None = None
    crop: str | None = None  # X,Y,WIDTH,HEIGHT
    rotate: int = 0
    flip: str | None = None
    tile: float | None = None  # The least overlap of neighbouring tiles, from 0 to below 1.
    frame_size: str | None = None  # WIDTHxHEIGHT
    frame_format: str | None = None
    yuv: str | None = None
    samples: int | None = None
    tokenizer: str | None = None  # For text: a tokenizer.json, or its folder.

    def __post_init__(self) -> None:
        for name, valid in (("flip", FLIPS), ("frame_format", RAW_FORMATS), ("yuv", YUV_CODINGS)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, choice(value, valid, f"--{name.replace('_', '-')}"))
        if self.rotate % 90:
            raise InputError(f"--rotate {self.rotate}: give 0, 90, 180 or 270 degrees clockwise")
        if self.tile is not None and not 0 <= self.tile <= 0.9:
            raise InputError(f"--tile {self.tile}: the overlap is a fraction from 0 to 0.9")
        if self.samples is not None and self.samples < 1:
            raise InputError(f"--samples {self.samples}: give 1 or more")
        _ = self.contract, self.region, self.size  # Parsed now, so that a mistake stops the command at once.

    @property
    def contract(self) -> Contract:
        pad = None if self.pad is None else triple(self.pad, "--pad")
        if pad is not None and not all(0 <= value <= 255 for value in pad):
            raise InputError(f"--pad {self.pad}: a pixel value is from 0 to 255")
        resize = choice(self.resize, RESIZES, "--resize") if self.resize is not None else None
        return Contract(
            normalization=normalization_from(self.normalize, self.mean, self.std),
            color=choice(self.model_color, CHANNELS, "--model-color")
            if self.model_color is not None
            else None,
            resize=resize or ("letterbox" if pad else None),
            pad=pad,
        )

    @property
    def region(self) -> tuple[int, int, int, int] | None:
        if self.crop is None:
            return None
        numbers = _whole_numbers(self.crop)
        if len(numbers) != 4 or 0 in numbers[2:]:
            raise InputError(f"--crop {self.crop}: give X,Y,WIDTH,HEIGHT in pixels, such as 420,0,1080,1080")
        return numbers[0], numbers[1], numbers[2], numbers[3]

    @property
    def size(self) -> tuple[int, int] | None:
        if self.frame_size is None:
            return None
        numbers = _whole_numbers(self.frame_size)
        if len(numbers) != 2 or 0 in numbers:
            raise InputError(f"--frame-size {self.frame_size}: give WIDTHxHEIGHT, such as 1920x1080")
        return numbers[0], numbers[1]


def _whole_numbers(text: str) -> list[int]:
    words = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", text.strip())
    is_valid = all(re.fullmatch(r"[0-9]{1,5}", word) and int(word) <= LARGEST_SIDE for word in words)
    return [int(word) for word in words] if is_valid else []
