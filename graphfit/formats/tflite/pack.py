"""Write records as a flatbuffer, streaming the byte vectors after the tables."""

import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

import flatbuffers
import numpy as np

from graphfit.formats.tflite.schema import ENUMS, IDENTIFIER, TABLES, Record

ALIGNMENT = 16
SCALARS = {"?": "Bool", "b": "Int8", "B": "Uint8", "h": "Int16", "H": "Uint16", "i": "Int32", "I": "Uint32"}
SCALARS |= {"q": "Int64", "Q": "Uint64", "f": "Float32", "d": "Float64"}


@dataclass(frozen=True)
class Outside:
    """The value of an offset field: where `data` comes to lie after the flatbuffer."""

    data: memoryview


def pack(model: Record, file: BinaryIO) -> None:
    packer = _Packer()
    packer.builder.Finish(packer.table("Model", model), IDENTIFIER)
    head = bytearray(packer.builder.Output())
    # An offset may point anywhere ahead, so the weights need never be copied into the builder.
    tail: list[bytes | memoryview] = []
    end = len(head)
    for from_end, data in packer.inside:
        field, padding = len(head) - from_end, -(end + 4) % ALIGNMENT
        struct.pack_into("<I", head, field, end + padding - field)
        tail += [bytes(padding) + struct.pack("<I", len(data)), data]
        end += padding + 4 + len(data)
    for from_end, data in packer.outside:
        padding = -end % ALIGNMENT
        struct.pack_into("<Q", head, len(head) - from_end, end + padding)
        tail += [bytes(padding), data]
        end += padding + len(data)
    file.write(head)
    file.writelines(tail)
    file.write(bytes(ALIGNMENT))  # XNNPACK may read this far past the last weight.


class _Packer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1 << 16)
        # Each field to patch, by its distance from the end of the tables, and its data.
        self.inside: list[tuple[int, memoryview]] = []
        self.outside: list[tuple[int, memoryview]] = []
        self._slot = {code: getattr(self.builder, f"Prepend{name}Slot") for code, name in SCALARS.items()}

    def table(self, table: str, record: Record) -> int:
        fields = [
            (name, slot, kind, default)
            for name, (slot, kind, default) in TABLES[table].items()
            if (value := record.get(name)) is not None and (len(kind) > 1 or value != default)
        ]
        children = {
            name: self._child(kind, record[name], record.get(name + "_type", 0))
            for name, _, kind, _ in fields
            if len(kind) > 1 and kind != "[B"
        }
        self.builder.StartObject(1 + max((slot for _, slot, _, _ in fields), default=-1))
        for name, slot, kind, default in fields:
            value = record[name]
            if name in children:
                self.builder.PrependUOffsetTRelativeSlot(slot, children[name], 0)
            elif kind == "[B":
                self._slot["I"](slot, 1, 0)
                self.inside.append((self.builder.Offset(), memoryview(value)))
            elif isinstance(value, Outside):
                self._slot["Q"](slot, 1, 0)
                self.outside.append((self.builder.Offset(), value.data))
            else:
                self._slot[kind](slot, value, default)
        return int(self.builder.EndObject())

    def _child(self, kind: str, value: Any, member: int) -> int:
        if kind == "string":
            return int(self.builder.CreateString(value.encode("utf-8", "surrogateescape")))
        if kind[0] != "[":
            return self.table(ENUMS[kind[1:]][member] if kind[0] == "|" else kind, value)
        if len(kind) == 2:
            return int(self.builder.CreateNumpyVector(np.asarray(value, "<" + kind[1])))
        items = [self.table(kind[1:], item) for item in value]
        self.builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            self.builder.PrependUOffsetTRelative(item)
        return int(self.builder.EndVector())
