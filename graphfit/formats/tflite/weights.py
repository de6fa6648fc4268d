"""Tensor types, and the bytes of a constant: plain, packed, string or sparse."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from graphfit.formats.tflite.schema import ENUMS, Record
from graphfit.graph import Array, Unknown
from graphfit.graph.tensor import PACKED_BITS

TYPE_NAMES = [name.lower() for name in ENUMS["TensorType"]]
MAX_DENSE_ELEMENTS = 1 << 28


@cache
def dtype_of(name: str) -> np.dtype[Any] | None:
    if name in ("resource", "variant"):
        return None
    if name in PACKED_BITS or name.startswith(("bfloat", "float8")):
        import ml_dtypes

        packed: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return packed
    return np.dtype(object if name == "string" else name)


def stored_size(type_name: str, count: int) -> int:
    """The fewest bytes that hold `count` elements."""
    dtype = dtype_of(type_name)
    if dtype is None:
        return 0
    return (
        4 * count
        if type_name == "string"
        else (count * PACKED_BITS.get(type_name, 8 * dtype.itemsize) + 7) // 8
    )


@dataclass(frozen=True, eq=False, slots=True)
class Stored:
    """A tensor's `load`. A sparse tensor loads as its dense form, and is written back as it was."""

    record: Record
    data: memoryview | None  # None where the data is in another file.

    def __call__(self) -> Array:
        name, shape = self.record["name"], self.record["shape"] or ()
        if self.data is None:
            raise Unknown(f"the data of {name} is in another file")
        try:
            values = _decode(self.data, TYPE_NAMES[self.record["type"]])
            if self.record["sparsity"]:
                return _densify(values, shape, self.record["sparsity"])
            return values[: math.prod(shape)].reshape(shape)
        except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
            raise Unknown(f"the data of {name} does not match its description") from error


def encode(array: Array) -> memoryview:
    if array.dtype.kind in "OSU":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
        ends = np.cumsum([4 * (len(items) + 2), *map(len, items)])
        return memoryview(np.array([len(items), *ends], "<i4").tobytes() + b"".join(items))
    flat = np.ascontiguousarray(array).reshape(-1)
    if bits := PACKED_BITS.get(array.dtype.name):
        fields = np.pad(flat.astype(np.int8).view(np.uint8) & (2**bits - 1), (0, -flat.size % (8 // bits)))
        flat = (fields.reshape(-1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)).sum(1, dtype=np.uint8)
    return flat.view(np.uint8).data


def _decode(data: memoryview, type_name: str) -> Array:
    dtype = dtype_of(type_name)
    if dtype is None:
        raise ValueError(type_name)
    if type_name == "string":
        ends = np.frombuffer(data, "<i4", int(np.frombuffer(data, "<u4", 1)[0]) + 1, 4)
        if (np.diff(ends) < 0).any():
            raise ValueError(type_name)
        return np.array([bytes(data[start:end]) for start, end in pairwise(ends.tolist())], object)
    if bits := PACKED_BITS.get(type_name):
        # Each field goes to the top of a byte, so that shifting it back extends its sign.
        top = np.frombuffer(data, np.uint8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        fields = top.view(np.uint8 if type_name[0] == "u" else np.int8) >> (8 - bits)
        return fields.reshape(-1).astype(dtype)
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def _densify(values: Array, shape: tuple[int, ...], sparsity: Record) -> Array:
    """Each level of the traversal is dense or compressed rows; levels past the rank lie within a block."""
    if math.prod(shape) > MAX_DENSE_ELEMENTS:
        raise Unknown("a sparse tensor is too large to expand")
    rank, order, levels = len(shape), sparsity["traversal_order"], sparsity["dim_metadata"]
    blocked = sparsity["block_map"] or ()
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    strides += [strides[axis] for axis in blocked]
    for inner, axis in enumerate(blocked, rank):
        strides[axis] *= levels[order.index(inner)]["dense_size"]
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level["format"] == 0:
            if not 0 <= max(places.size, 1) * level["dense_size"] <= math.prod(shape):
                raise ValueError(level)
            places = (places[:, None] + np.arange(level["dense_size"]) * strides[axis]).reshape(-1)
            continue
        segments, indices = (
            np.asarray(level[key]["values"], np.int64) for key in ("array_segments", "array_indices")
        )
        if segments[-1] - segments[0] != indices.size:
            raise ValueError(level)
        places = np.repeat(places, np.diff(segments)) + indices * strides[axis]
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[places] = values[: places.size]
    return dense.reshape(shape)
