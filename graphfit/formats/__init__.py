"""Read ONNX and TFLite models into the format-neutral graph."""

from __future__ import annotations

import mmap
import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from graphfit.errors import InputError
from graphfit.files import note_input
from graphfit.formats.recognise import is_tflite, refuse_other_formats
from graphfit.graph import Model
from graphfit.shapes import ShapeArguments, parse_shapes

if TYPE_CHECKING:
    from onnx import ModelProto

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"
IN_MEMORY = "<memory>"


def load(source: ModelSource, shapes: ShapeArguments | None = None, name: str | None = None) -> Model:
    """Read a model, set the input `shapes`, and infer the rest. Weights stay where they are."""
    wanted = parse_shapes(shapes)
    name = name or name_of(source)
    if isinstance(source, str | os.PathLike):
        return _read(map_file(Path(source), name), name, Path(source), wanted)
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(bytes(source), name, None, wanted)

    from graphfit.formats.onnx import read_proto

    return read_proto(source, name, wanted)


def name_of(source: ModelSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else IN_MEMORY


def map_file(path: Path, name: str) -> mmap.mmap | bytes:
    """The file's bytes, read only as they are touched."""
    note_input(path)
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(
                f"{name}: is {'a folder' if path.is_dir() else 'not a regular file'}, not a model"
            )
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from error


def _read(data: mmap.mmap | bytes, name: str, path: Path | None, shapes: dict[str, tuple[int, ...]]) -> Model:
    if is_tflite(data[:8]):
        from graphfit.formats.tflite import read_tflite

        return read_tflite(data, name, path, shapes)
    refuse_other_formats(data[:256], name)

    from graphfit.formats.onnx import read_onnx

    return read_onnx(data, name, path, shapes)
