"""Messages between two interpreters that share no numpy version: JSON, followed by raw buffers."""

from __future__ import annotations

import json
import struct
from typing import IO, Any

import numpy as np

LENGTH = struct.Struct("<Q")
KIND = "$"
#: The key under which a feed names its TFLite signature, if that is not the main graph.
SIGNATURE = "$signature"


def send(stream: IO[bytes], message: Any) -> None:
    buffers: list[Any] = []
    body = _encode(message, buffers)
    header = json.dumps([body, [len(buffer) for buffer in buffers]]).encode()
    stream.write(LENGTH.pack(len(header)) + header)
    for buffer in buffers:
        stream.write(buffer)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The next message. Raises EOFError if the other side has gone."""
    (length,) = LENGTH.unpack(_read(stream, LENGTH.size))
    body, sizes = json.loads(_read(stream, length))
    return _decode(body, [_read(stream, size) for size in sizes])


def _read(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _encode(value: Any, buffers: list[Any]) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OSU":
            items = _encode(value.ravel().tolist(), buffers)
            return {KIND: "strings", "items": items, "shape": value.shape}
        buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return {KIND: "array", "buffer": len(buffers) - 1, "dtype": value.dtype.name, "shape": value.shape}
    if isinstance(value, (bytes, bytearray)):
        buffers.append(value)
        return {KIND: "bytes", "buffer": len(buffers) - 1}
    if isinstance(value, dict):
        return {KIND: "map", "items": [[key, _encode(item, buffers)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_encode(item, buffers) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, buffers: list[bytes]) -> Any:
    if isinstance(value, list):
        return [_decode(item, buffers) for item in value]
    if not isinstance(value, dict):
        return value
    if value[KIND] == "map":
        return {key: _decode(item, buffers) for key, item in value["items"]}
    if value[KIND] == "strings":
        return np.array(_decode(value["items"], buffers), dtype=object).reshape(value["shape"])
    data = buffers[value["buffer"]]
    if value[KIND] == "bytes":
        return data
    return np.frombuffer(data, _dtype(value["dtype"])).reshape(value["shape"])


def _dtype(name: str) -> Any:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
