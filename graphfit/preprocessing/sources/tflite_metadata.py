"""The TFLITE_METADATA flatbuffer. Its few numbers are edited in place, so the rest cannot be lost."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from flatbuffers.table import Table

from graphfit.errors import InputError
from graphfit.preprocessing.contract import Contract, Normalization

NAME = "TFLITE_METADATA"

# Field numbers and union tags of metadata_schema.fbs.
SUBGRAPHS, INPUTS = 3, 2
CONTENT, PROCESS_UNITS, STATS = 3, 4, 5
UNION_TAG, UNION_VALUE = 0, 1
IMAGE_PROPERTIES, NORMALIZATION_OPTIONS = 2, 1
COLOR_SPACE = 0
MEAN, STD = 0, 1
MAXIMUM, MINIMUM = 0, 1
COLOR_SPACES = {"rgb": 1, "grey": 2}


def read(data: bytes, index: int, origin: str) -> Contract:
    """What the metadata says of input number `index`."""
    with _well_formed(origin):
        options = _normalization_options(_input(data, index))
        if options is None:
            return Contract()
        mean, std = ([_float(data, at) for at in _elements(options, field)] for field in (MEAN, STD))
    return Contract(Normalization.of(mean, std, f"{origin}: "))


def updated(data: bytes, index: int, contract: Contract, origin: str) -> bytes:
    """The metadata with the contract's values, wherever it has room for them."""
    normalization = contract.normalization or Normalization()
    mean, std = np.array(normalization.mean), np.array(normalization.std)
    edited = bytearray(data)
    with _well_formed(origin):
        tensor = _input(data, index)
        options, stats = _normalization_options(tensor), _child(tensor, STATS)
        values = [(options, MEAN, mean), (options, STD, std)]
        values += [(stats, MINIMUM, (0 - mean) / std), (stats, MAXIMUM, (255 - mean) / std)]
        for table, field, triple in values if contract.normalization else ():
            for at, value in zip(_elements(table, field), triple, strict=False):
                struct.pack_into("<f", edited, at, value)
        if contract.color and (at := _field(_union(_child(tensor, CONTENT), IMAGE_PROPERTIES), COLOR_SPACE)):
            edited[at] = COLOR_SPACES.get(contract.color, 0)
    return bytes(edited)


@contextmanager
def _well_formed(origin: str) -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, TypeError) as error:
        raise InputError(f"{origin} is damaged") from error


def _input(data: bytes, index: int) -> Table | None:
    subgraphs = _children(Table(data, struct.unpack_from("<I", data)[0]), SUBGRAPHS)
    inputs = _children(subgraphs[0], INPUTS) if subgraphs else []
    return inputs[index] if index < len(inputs) else None


def _normalization_options(tensor: Table | None) -> Table | None:
    units = (_union(unit, NORMALIZATION_OPTIONS) for unit in _children(tensor, PROCESS_UNITS))
    return next(filter(None, units), None)


def _field(table: Table | None, number: int) -> int:
    """Where a field is in the buffer, or 0 if it is absent."""
    if table is None:
        return 0
    offset = table.Offset(4 + 2 * number)
    return int(table.Pos + offset) if offset else 0


def _child(table: Table | None, number: int) -> Table | None:
    at = _field(table, number)
    return Table(table.Bytes, table.Indirect(at)) if table and at else None


def _union(table: Table | None, tag: int) -> Table | None:
    at = _field(table, UNION_TAG)
    return _child(table, UNION_VALUE) if table and at and table.Bytes[at] == tag else None


def _elements(table: Table | None, number: int) -> range:
    """Where each element of a vector of floats or of tables is."""
    at = _field(table, number)
    if table is None or not at:
        return range(0)
    start = table.Vector(at - table.Pos)
    return range(start, start + 4 * table.VectorLen(at - table.Pos), 4)


def _children(table: Table | None, number: int) -> list[Table]:
    return [Table(table.Bytes, table.Indirect(at)) for at in _elements(table, number)] if table else []


def _float(data: bytes, at: int) -> float:
    return float(f"{struct.unpack_from('<f', data, at)[0]:.7g}")
