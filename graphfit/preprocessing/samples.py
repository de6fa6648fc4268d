"""List the samples in a `--data` file or folder, reading each only when it is wanted."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from graphfit.errors import InputError, first_line
from graphfit.files import note_input
from graphfit.graph import Array
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.frames import IMAGE_SUFFIXES, RAW_SUFFIXES, Frame, read_image, read_raw_frames

ARRAY_SUFFIXES = (".npy", ".npz")
T = TypeVar("T")


@dataclass(frozen=True)
class Arrays:
    name: str
    by_key: dict[str, Array]  # A .npy file's one array has the key "".


Reader = Callable[[], Sequence[Frame | Arrays]]


def readers(path: Path, settings: FrameSettings, flag: str = "--data") -> list[Reader]:
    """One for each file, in the order of their names."""
    if not path.exists():
        raise InputError(f"{flag} {path}: no such file or folder")
    files = [path]
    if path.is_dir():
        visible = (
            f for f in path.rglob("*") if not any(part[0] == "." for part in f.relative_to(path).parts)
        )
        files = sorted(file for file in visible if file.is_file())
    known = IMAGE_SUFFIXES + RAW_SUFFIXES + ARRAY_SUFFIXES + ((".bin", "") if settings.frame_format else ())
    usable = [file for file in files if file.suffix.lower() in known]
    if not usable:
        raise InputError(f"--data {path}: found no images, .npy or .npz files, or raw frames (such as .nv12)")
    for file in usable:
        note_input(file)
    return [partial(_read, file, settings) for file in usable]


def spread(items: Sequence[T], limit: int | None) -> Sequence[T]:
    """At most `limit` items, evenly spaced: a sorted data set often has one class after another."""
    if limit is None or len(items) <= limit:
        return items
    return [items[index * len(items) // limit] for index in range(limit)]


def _read(path: Path, settings: FrameSettings) -> Sequence[Frame | Arrays]:
    suffix = path.suffix.lower()
    try:
        if suffix in ARRAY_SUFFIXES:
            return [_read_arrays(path)]
        return [read_image(path)] if suffix in IMAGE_SUFFIXES else read_raw_frames(path, settings)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or first_line(error)}") from error


def _read_arrays(path: Path) -> Arrays:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return Arrays(str(path), {"": loaded})
        with loaded:
            return Arrays(str(path), {key: np.asarray(loaded[key]) for key in loaded.files})
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: not a NumPy file of plain arrays; it is damaged or holds Python objects"
        ) from error
