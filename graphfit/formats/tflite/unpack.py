"""Read a flatbuffer into records, checking every offset and count against the file."""

from struct import Struct, calcsize, error, unpack_from
from typing import Any

import numpy as np

from graphfit.formats.tflite.schema import ENUMS, TABLES, Record, blank

MAX_ITEMS = 1 << 22
# Their vectors are as long as a weight, so they stay in the file.
BULKY_TABLES = ("Int32Vector", "Uint16Vector")
_unsigned, _signed = Struct("<I").unpack_from, Struct("<i").unpack_from
# The defaults of a table, and the name, offset and kind of each field that is present.
Layout = tuple[Record, list[tuple[str, int, str]]]


class Corrupt(Exception):
    """The file breaks the format. The message says how."""


class Unpacker:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.newer: set[str] = set()  # Tables that hold something this schema does not know.
        # Offsets may share a target, so a small file can describe an endless one.
        self._budget = min(2 * len(data), 8 * MAX_ITEMS) + 100_000
        self._layouts: dict[tuple[str, int], Layout] = {}

    def root(self, table: str) -> Record:
        try:
            return self._table(table, _unsigned(self.data, 0)[0])
        except error:
            raise Corrupt("an offset points past the end of the file") from None

    def span(self, start: int, size: int) -> memoryview:
        if start + size > len(self.data):
            raise Corrupt("some data lies past the end of the file")
        return self.data[start : start + size]

    def _table(self, table: str, position: int) -> Record:
        data = self.data
        key = (table, position - _signed(data, position)[0])
        defaults, present = self._layouts.get(key) or self._layout(*key)
        record = defaults.copy()
        self._spend(1)
        for name, offset, kind in present:
            at = position + offset
            if kind[0] == "<":
                record[name] = unpack_from(kind, data, at)[0]
                continue
            at += _unsigned(data, at)[0]
            if kind[0] == "[":
                record[name] = self._vector(kind[1:], at, table in BULKY_TABLES)
            elif kind == "string":
                record[name] = self._string(at)
            elif kind[0] != "|":
                record[name] = self._table(kind, at)
            elif (member := record[name + "_type"]) >= len(ENUMS[kind[1:]]):
                self.newer.add(table)
            elif member:
                record[name] = self._table(ENUMS[kind[1:]][member], at)
        return record

    def _layout(self, table: str, position: int) -> Layout:
        if position < 0:
            raise Corrupt("an offset points before the start of the file")
        count = max(unpack_from("<H", self.data, position)[0] // 2 - 2, 0)
        self._spend(count)
        offsets = unpack_from(f"<{count}H", self.data, position + 4)
        fields = TABLES[table]
        if any(offsets[1 + max((slot for slot, _, _ in fields.values()), default=-1) :]):
            self.newer.add(table)
        present = [
            (name, offsets[slot], "<" + kind if len(kind) == 1 else kind)
            for name, (slot, kind, _) in fields.items()
            if slot < count and offsets[slot]
        ]
        layout = self._layouts[table, position] = (blank(table), present)
        return layout

    def _string(self, position: int) -> str:
        size = _unsigned(self.data, position)[0]
        text = self.span(position + 4, size)
        self._spend(size // 8)
        return str(text, "utf-8", "surrogateescape")

    def _vector(self, kind: str, position: int, bulky: bool) -> Any:
        count, start = _unsigned(self.data, position)[0], position + 4
        if kind == "B":
            return self.span(start, count)
        if bulky:
            return np.frombuffer(self.span(start, count * calcsize(kind)), "<" + kind)
        if count > MAX_ITEMS:
            raise Corrupt(f"a list claims {count} items, and the limit is {MAX_ITEMS}")
        self._spend(count)
        if len(kind) == 1:
            return unpack_from(f"<{count}{kind}", self.data, start)
        offsets = unpack_from(f"<{count}I", self.data, start)
        return [self._table(kind, start + 4 * index + offset) for index, offset in enumerate(offsets)]

    def _spend(self, items: int) -> None:
        self._budget -= items
        if self._budget < 0:
            raise Corrupt("it describes far more than a file of its size can hold")
