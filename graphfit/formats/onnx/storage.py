"""Put a model's large tensors into its file, or into a data file beside it."""

from collections.abc import Collection, Iterable, Iterator
from copy import copy
from itertools import count
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from graphfit.files import atomic_writer
from graphfit.formats.onnx.skim import LARGE_BYTES, SELF_LOCATION, Placeholders
from graphfit.formats.onnx.types import onnx_type
from graphfit.formats.onnx.weights import Weights, is_elsewhere, stored_bytes
from graphfit.graph import Array

LARGEST_SINGLE_FILE = 2**31 - 2**24  # Protobuf's limit, less room for the graph.
# Runtimes read shapes and indices from the model file only.
SMALLEST_EXTERNAL = 1024
ALIGNMENT = 4096  # Lets a runtime map the weights instead of copying them.
IMAGE_PADS = 8
NEW_LOCATION = "\0new"


class Storage:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._arrays: list[Array] = []

    def refer_to(self, array: Array) -> TensorProto:
        """A record for a new constant. A large one is not copied until it is saved."""
        if array.dtype == np.int64 and array.shape == (IMAGE_PADS,):
            # Rockchip's importer writes into the pads that it reads, and crashes if they are raw bytes.
            return TensorProto(data_type=TensorProto.INT64, dims=array.shape, int64_data=array.tolist())
        if array.nbytes <= LARGE_BYTES or array.dtype.kind not in "fiub" or array.dtype.isbuiltin != 1:
            return numpy_helper.from_array(array)
        proto = TensorProto(data_type=onnx_type(array.dtype), dims=array.shape)
        point(proto, NEW_LOCATION, len(self._arrays))
        self._arrays.append(array)
        return proto

    def save(self, model: ModelProto, path: Path, reserved_names: Collection[str]) -> list[Path]:
        """Weights go to a data file if the original had one, or if they are too large for one file."""
        tensors = [tensor for tensor in all_tensors(model) if is_elsewhere(tensor)]
        written = [path]
        too_large = sum(map(stored_bytes, tensors)) > LARGEST_SINGLE_FILE
        outside = too_large or bool(self._weights.files)
        if large := [t for t in tensors if outside and stored_bytes(t) >= SMALLEST_EXTERNAL]:
            stem = path.name.encode(errors="replace").decode().replace("?", "_")  # A model holds only UTF-8.
            names = (f"{stem}{f'.{number}' if number else ''}.data" for number in count())
            written.append(path.with_name(next(name for name in names if name not in reserved_names)))
            self._write_data_file(large, written[-1])
        placeholders = Placeholders()
        for tensor in tensors:
            if not outside or stored_bytes(tensor) < SMALLEST_EXTERNAL:
                size, chunks = stored_bytes(tensor), self._chunks(copy(tensor))
                tensor.raw_data = placeholders.add(size, chunks) if size > LARGE_BYTES else b"".join(chunks)
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
        with atomic_writer(path) as file:
            file.writelines(placeholders.filled(model.SerializeToString()))
        return written

    def _write_data_file(self, tensors: list[TensorProto], path: Path) -> None:
        with atomic_writer(path) as file:
            for tensor in tensors:
                if stored_bytes(tensor) >= 256 * ALIGNMENT:
                    file.write(bytes(-file.tell() % ALIGNMENT))
                offset = file.tell()
                file.writelines(self._chunks(tensor))
                point(tensor, path.name, offset)

    def _chunks(self, tensor: TensorProto) -> Iterable[memoryview]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if entries.get("location") != NEW_LOCATION:
            return self._weights.chunks(tensor)
        return [np.ascontiguousarray(self._arrays[int(entries["offset"])]).data.cast("B")]


def pointing_into(model: ModelProto, file_name: str) -> ModelProto:
    """A copy of a model as it was read, which a runtime can load: the model's own file is its data file."""
    model = copy(model)
    for entry in (entry for tensor in all_tensors(model) for entry in tensor.external_data):
        if entry.value == SELF_LOCATION:
            entry.value = file_name
    return model


def point(tensor: TensorProto, location: str, offset: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", stored_bytes(tensor))):
        tensor.external_data.add(key=key, value=str(value))


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _node_tensors(function.node)


def _graph_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("g"):
                yield from _graph_tensors(attribute.g)
