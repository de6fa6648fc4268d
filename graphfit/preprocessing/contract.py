"""The input contract: what a caller must do to a picture before a model can take it."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from graphfit.errors import InputError, suggest

Triple = tuple[float, float, float]
Numbers = str | float | Sequence[float]

# The channels of each colour format, as indices into red, green, blue and alpha. Grey has no index.
CHANNELS = {"rgb": (0, 1, 2), "bgr": (2, 1, 0), "rgba": (0, 1, 2, 3), "bgra": (2, 1, 0, 3), "grey": (0,)}
ALPHA = 3
#: A camera's own frames, which a model may be trained on. No picture is converted to it.
CAMERA_COLOR = "yuyv"
RESIZES = ("stretch", "letterbox", "crop")
PLACEMENTS = ("center", "topleft")
SPELLINGS = {"gray": "grey", "grayscale": "grey", "greyscale": "grey", "rgbx": "rgba", "bgrx": "bgra"}


def choice(value: object, valid: Iterable[str], origin: str) -> str:
    """One of `valid`, however it is capitalised."""
    names = list(valid)
    word = str(value).strip().lower()
    word = SPELLINGS.get(word, word)
    if word not in names:
        raise InputError(f"{origin}: {value!r} is not one of {', '.join(names)}{suggest(word, names)}")
    return word


def triple(value: object, origin: str) -> Triple:
    """One finite number for each of red, green and blue, from three numbers or from one."""
    if isinstance(value, str):
        value = re.split(r"\s*[,;]\s*|\s+", value.strip().strip("[]()").strip())
    items: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    try:
        numbers = [math.nan if isinstance(item, bool) else float(item) for item in items]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise InputError(f"{origin}: expected one number or three (R,G,B), not {','.join(map(str, items))}")
    red, green, blue = numbers * (3 // len(numbers))
    return red, green, blue


@dataclass(frozen=True)
class Normalization:
    """(pixel - mean) / std on the 0-255 scale. Both are in R, G, B order, whatever the channels' order."""

    mean: Triple = (0.0, 0.0, 0.0)
    std: Triple = (1.0, 1.0, 1.0)

    @classmethod
    def of(cls, mean: object, std: object, origin: str = "") -> "Normalization":
        """From numbers as a user or a file gives them. `origin` is the prefix of "mean" in messages."""
        made = cls(triple(mean, f"{origin}mean"), triple(std, f"{origin}std"))
        if not all(1e-6 <= value <= 1e9 for value in made.std) or max(map(abs, made.mean)) > 1e9:
            raise InputError(f"{origin}std must be above 0, and with the mean on the 0-255 scale: {made}")
        return made

    @property
    def preset(self) -> str | None:
        return next((name for name, known in PRESETS.items() if self.is_near(known)), None)

    @property
    def is_uniform(self) -> bool:
        return len(set(self.mean)) == len(set(self.std)) == 1

    @property
    def looks_unit_scaled(self) -> bool:
        """Whether these seem to be numbers for pixels in 0-1, as PyTorch recipes give them."""
        return max(self.std) < 1 and max(map(abs, self.mean)) <= 1

    def is_near(self, other: "Normalization") -> bool:
        pairs = zip(self.mean + self.std, other.mean + other.std, strict=True)
        return all(math.isclose(mine, theirs, rel_tol=1e-6, abs_tol=1e-6) for mine, theirs in pairs)

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return self.preset or f"mean {mean} and std {std}"


RAW = Normalization()
PRESETS = {
    "unsigned": Normalization(std=(255.0, 255.0, 255.0)),
    "signed": Normalization((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    "raw": RAW,
    "imagenet": Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}


def normalization_from(preset: str | None, mean: Numbers | None, std: Numbers | None) -> Normalization | None:
    """What `--normalize`, `--mean` and `--std` ask for, or None if none is given."""
    if mean is None and std is None:
        return None if preset is None else PRESETS[choice(preset, PRESETS, "--normalize")]
    if preset is not None:
        raise InputError("give either --normalize or --mean and --std, not both")
    return Normalization.of(0 if mean is None else mean, 1 if std is None else std, "--")


def scale_warnings(normalization: Normalization) -> list[str]:
    if not normalization.looks_unit_scaled:
        return []
    mean, std = (
        ",".join(f"{255 * v:g}" for v in values) for values in (normalization.mean, normalization.std)
    )
    return [
        f"{normalization} are read on the 0-255 scale; if they are for 0-1, give --mean {mean} --std {std}"
    ]


@dataclass(frozen=True)
class Contract:
    """None means that nothing states the value."""

    normalization: Normalization | None = None
    color: str | None = None
    resize: str | None = None
    interpolation: str | None = None
    placement: str | None = None  # Of a letterboxed picture.
    pad: Triple | None = None  # The letterbox's colour, as pixel values.
    crop_fraction: float | None = None  # How much of the largest centred window a "crop" keeps.

    def filled_from(self, other: "Contract") -> "Contract":
        mine, theirs = vars(self), vars(other)
        return Contract(**{name: theirs[name] if value is None else value for name, value in mine.items()})
