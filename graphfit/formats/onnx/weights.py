"""Find a stored tensor's bytes, in the model file or beside it, and read them only when asked."""

import math
import mmap
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from graphfit.errors import InputError, first_line
from graphfit.files import map_file
from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.skim import SELF_LOCATION
from graphfit.formats.onnx.types import numpy_type
from graphfit.formats.recognise import is_lfs_pointer
from graphfit.graph import Array, Unknown
from graphfit.graph.tensor import PACKED_BITS

LARGEST_DENSIFIED = 2**26
CHUNK_BYTES = 2**26
RELEASED_BYTES = 2**20


def is_elsewhere(proto: TensorProto) -> bool:
    return proto.data_location == TensorProto.EXTERNAL


class Weights:
    def __init__(self, model_name: str, data: bytes | mmap.mmap, path: Path | None) -> None:
        self._model_name = model_name
        self._path = path
        self._contents: dict[str, bytes | mmap.mmap] = {SELF_LOCATION: data}
        self.files: list[Path] = []  # The external data files that the model names.

    def check(self, proto: TensorProto) -> None:
        """Refuse a tensor whose data is missing or of the wrong length, without reading it."""
        dtype = numpy_type(proto.data_type)
        if dtype is None or min(proto.dims, default=0) < 0:
            raise Invalid(f"tensor '{proto.name}' has no type, or a negative size")
        if is_elsewhere(proto):
            self._locate(proto)

    def array(self, proto: TensorProto) -> Array:
        dtype = numpy_type(proto.data_type)
        try:
            if not is_elsewhere(proto):
                return numpy_helper.to_array(proto)
            view = self._locate(proto)
            if dtype is not None and dtype.kind in "fiub" and dtype.name not in PACKED_BITS:
                return np.frombuffer(view, dtype).reshape(tuple(proto.dims))
            whole = TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=bytes(view))
            return numpy_helper.to_array(whole)
        except (ValueError, TypeError, AssertionError) as error:
            raise self._error(f"tensor '{proto.name}' is corrupt: {first_line(error)}") from error

    def densified(self, proto: SparseTensorProto) -> Array:
        shape = tuple(proto.dims)
        if math.prod(shape) > LARGEST_DENSIFIED:
            raise Unknown(f"sparse tensor '{proto.values.name}' is too large to expand")
        values, indices = self.array(proto.values), self.array(proto.indices)
        try:
            dense = np.zeros(shape, values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = (
                values
            )
        except (ValueError, IndexError, TypeError) as error:
            raise self._error(f"sparse tensor '{proto.values.name}' is corrupt") from error
        return dense

    def chunks(self, proto: TensorProto) -> Iterator[memoryview]:
        """The bytes of a tensor that `is_elsewhere`, in pieces."""
        view = self._locate(proto)
        for start in range(0, len(view), CHUNK_BYTES):
            yield view[start : start + CHUNK_BYTES]
            # Pages that have been copied out would otherwise count as this process's until it ends.
            if (
                isinstance(view.obj, mmap.mmap)
                and len(view) > RELEASED_BYTES
                and hasattr(mmap, "MADV_DONTNEED")
            ):
                view.obj.madvise(mmap.MADV_DONTNEED)

    def _locate(self, proto: TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, needed = entries.get("location", ""), stored_bytes(proto)
        if location not in self._contents:
            self._contents[location] = self._open(location)
        contents = self._contents[location]
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
        except ValueError as error:
            raise self._error(f"tensor '{proto.name}' has a corrupt external-data record") from error
        if offset < 0 or length != needed:
            raise self._error(f"tensor '{proto.name}' is corrupt: it has {length} bytes and needs {needed}")
        if offset + length > len(contents):
            if is_lfs_pointer(contents[:64]):
                raise self._error(f"external data file {location} is a Git LFS pointer; run `git lfs pull`")
            raise self._error(f"external data file {location} is truncated: '{proto.name}' lies past its end")
        return memoryview(contents)[offset : offset + length]

    def _open(self, location: object) -> bytes | mmap.mmap:
        if not isinstance(location, str) or not location or "\0" in location:
            raise self._error("an external-data record has no usable location")
        if self._path is None:
            raise self._error(f"its weights are in {location}; give the model's path, or load them into it")
        # A cache may link the model and its data to blobs in one other folder.
        folders = {self._path.parent.resolve(), self._path.resolve().parent}
        path, spelled = self._path.parent / location, PureWindowsPath(location)
        try:
            inside = any(path.resolve().is_relative_to(folder) for folder in folders)
            exists = path.is_file()
        except (OSError, RuntimeError) as error:
            raise self._error(f"external data file {location} cannot be read") from error
        if spelled.anchor or ".." in spelled.parts or not inside:
            raise self._error(f"external data path {location} leaves the model's folder")
        if not exists:
            raise self._error(f"external data file {location} is missing; it belongs beside the model")
        self.files.append(path)
        return map_file(path, f"{self._model_name}: external data file {location}")

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._model_name}: {cause}")


def stored_bytes(proto: TensorProto) -> int:
    dtype = numpy_type(proto.data_type) or np.dtype(np.uint8)
    bits = PACKED_BITS.get(dtype.name, 8) if dtype.itemsize == 1 else 8 * dtype.itemsize
    return (math.prod(proto.dims) * bits + 7) // 8
