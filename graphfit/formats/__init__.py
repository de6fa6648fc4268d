"""Read ONNX and TFLite models into the format-neutral graph."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from graphfit.files import map_file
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


def _read(data: mmap.mmap | bytes, name: str, path: Path | None, shapes: dict[str, tuple[int, ...]]) -> Model:
    if is_tflite(data[:8]):
        from graphfit.formats.tflite.reader import read_tflite

        return read_tflite(data, name, path, shapes)
    refuse_other_formats(data[:256], name)

    from graphfit.formats.onnx import read_onnx

    return read_onnx(data, name, path, shapes)
