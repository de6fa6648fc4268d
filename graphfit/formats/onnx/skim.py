"""Cut the weights out of a serialised model before protobuf parses, and so copies, them.

Each large tensor becomes an external-data reference to its own place in the file. On the way out, the
weights are put back as the file is written, so protobuf never holds them either.
"""

import mmap
import os
from collections.abc import Iterable, Iterator

from onnx import TensorProto

from graphfit.formats.onnx.errors import Invalid

LARGE_BYTES = 4096
SELF_LOCATION = "\0self"  # No file can have this name.
DEEPEST = 100  # Protobuf's own limit.
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
FLOAT_DATA, RAW_DATA = 4, 9

# For each message, the numbers of the fields that can lead to a tensor.
ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
MARK_BYTES = 16
Data = bytes | mmap.mmap
Contents = tuple[int, Iterable[memoryview]]  # How many bytes, and those.


def without_weights(data: Data) -> bytes:
    try:
        return _skim(data, 0, len(data), "model", 0)
    except IndexError as error:
        raise Invalid("the file ends inside a field") from error


def _skim(data: Data, start: int, end: int, message: str, depth: int) -> bytes:
    if depth > DEEPEST:
        raise Invalid("messages nest too deeply")
    if message == "tensor":
        return _skim_tensor(data, start, end)
    pieces, copied = [], start
    for number, head, body, tail in _large_fields(data, start, end):
        if inner := ROUTES[message].get(number):
            small = _skim(data, body, tail, inner, depth + 1)
            pieces += [data[copied:head], _varint(number << 3 | DELIMITED), _varint(len(small)), small]
            copied = tail
    return b"".join([*pieces, data[copied:end]])


def _skim_tensor(data: Data, start: int, end: int) -> bytes:
    # Packed float_data has the same bytes as raw_data.
    found = [field for field in _large_fields(data, start, end) if field[0] in (FLOAT_DATA, RAW_DATA)]
    if len(found) != 1:
        return data[start:end]
    _, head, body, tail = found[0]
    tensor = TensorProto.FromString(data[start:head] + data[tail:end])
    if tensor.data_location == TensorProto.EXTERNAL or tensor.float_data or tensor.raw_data:
        return data[start:end]
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in (("location", SELF_LOCATION), ("offset", body), ("length", tail - body)):
        tensor.external_data.add(key=key, value=str(value))
    _release(data, head)
    return tensor.SerializeToString()


class Placeholders:
    """Stand for the data of large tensors in a message, until it has been serialised."""

    def __init__(self) -> None:
        self._mark = os.urandom(MARK_BYTES)  # No other bytes of the model begin so.
        self._contents: list[Contents] = []

    def add(self, size: int, chunks: Iterable[memoryview]) -> bytes:
        self._contents.append((size, chunks))
        return self._mark + (len(self._contents) - 1).to_bytes(LARGE_BYTES, "little")

    def filled(self, data: bytes) -> Iterator[memoryview]:
        for _, chunks in self._pieces(data, 0, len(data)):
            yield from chunks

    def _pieces(self, data: bytes, start: int, end: int) -> list[Contents]:
        if data.startswith(self._mark, start):
            return [self._contents[int.from_bytes(data[start + MARK_BYTES : end], "little")]]
        pieces, copied = list[Contents](), start
        for number, head, body, tail in _large_fields(data, start, end):
            if data.find(self._mark, body, tail) >= 0:
                inner = self._pieces(data, body, tail)
                length = sum(size for size, _ in inner)
                pieces += [
                    _held(data[copied:head] + _varint(number << 3 | DELIMITED) + _varint(length)),
                    *inner,
                ]
                copied = tail
        return [*pieces, _held(data[copied:end])]


def _held(data: bytes) -> Contents:
    return len(data), [memoryview(data)]


def _release(data: Data, position: int) -> None:
    # Touching one header maps the pages around it, which adds up over thousands of tensors.
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        start = max(0, position - 2**21) // mmap.PAGESIZE * mmap.PAGESIZE
        data.madvise(mmap.MADV_DONTNEED, start, 2**22)


def _large_fields(data: Data, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number, start, start of the contents, and end of each large length-delimited field."""
    while position < end:
        head = position
        key, position = _read_varint(data, position)
        kind = key & 7
        if kind == DELIMITED:
            length, body = _read_varint(data, position)
            position = body + length
            if length > LARGE_BYTES and position <= end:
                yield key >> 3, head, body, position
        elif kind == VARINT:
            _, position = _read_varint(data, position)
        elif kind in (FIXED32, FIXED64):
            position += 4 if kind == FIXED32 else 8
        else:
            raise Invalid("unknown wire type")
        if key < 8 or position > end:
            raise Invalid("a field is malformed")


def _read_varint(data: Data, position: int) -> tuple[int, int]:
    value = data[position]
    if value < 0x80:
        return value, position + 1
    value &= 0x7F
    for index in range(1, 10):
        byte = data[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise Invalid("a number is too long")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
