"""Perfetto's protobuf traces: track events, atrace markers and logcat lines."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from graphfit.inspecting.record import Slice

#: The few fields that are read, with their numbers in Perfetto's schema. A star marks a repeated one.
MESSAGES = {
    "Trace": {"packet": (1, "*Packet")},
    "Packet": {
        "ftrace": (1, "Bundle"),
        "timestamp": (8, "uint64"),
        "sequence": (10, "uint64"),
        "event": (11, "Event"),
        "interned": (12, "Interned"),
        "log": (39, "Log"),
        "compressed": (50, "bytes"),
        "clock": (58, "uint64"),
        "defaults": (59, "Defaults"),
        "track": (60, "Track"),
    },
    "Event": {
        "annotations": (4, "*Annotation"),
        "type": (9, "uint64"),
        "name_id": (10, "uint64"),
        "track": (11, "uint64"),
        "name": (23, "bytes"),
    },
    "Annotation": {"number": (4, "int64"), "text": (6, "bytes"), "name": (10, "bytes")},
    "Interned": {"names": (2, "*Name")},
    "Name": {"id": (1, "uint64"), "name": (2, "bytes")},
    "Defaults": {"event": (11, "Event"), "clock": (58, "uint64")},
    "Track": {"id": (1, "uint64"), "name": (2, "bytes")},
    "Bundle": {"events": (2, "*Ftrace")},
    "Ftrace": {"timestamp": (1, "uint64"), "thread": (2, "uint64"), "marker": (3, "Marker")},
    "Marker": {"text": (2, "bytes")},
    "Log": {"lines": (1, "*Line")},
    "Line": {"tag": (6, "bytes"), "message": (8, "bytes")},
}
BEGIN, END = 1, 2
#: The clock of Perfetto's SDK, on which each timestamp is the step from the one before.
INCREMENTAL_CLOCK = 64
LARGEST_INFLATED = 2**28


@cache
def _trace_type() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="trace.proto")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            added = message.field.add(name=key, number=number)
            added.label = added.LABEL_REPEATED if kind.startswith("*") else added.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in MESSAGES:
                added.type, added.type_name = added.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(added, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Trace"))


def _packets(data: bytes, may_inflate: bool = True) -> Iterator[Any]:
    for packet in _trace_type().FromString(data).packet:
        if packet.compressed and may_inflate:
            yield from _packets(zlib.decompressobj().decompress(packet.compressed, LARGEST_INFLATED), False)
        else:
            yield packet


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


@dataclass
class _Sequence:
    """What one writer's later packets rely on."""

    names: dict[int, bytes] = field(default_factory=dict)
    track: int = 0
    clock: int = 0
    now: int = 0


#: A time in microseconds, a track, and for a beginning its name and arguments.
Edge = tuple[float, object, tuple[str, dict[str, object]] | None]


def read_perfetto(data: bytes) -> tuple[list[Slice], str]:
    """The slices, and the text of any logcat lines. Raises DecodeError or zlib.error."""
    sequences: defaultdict[int, _Sequence] = defaultdict(_Sequence)
    edges: list[Edge] = []
    tracks: dict[object, str] = {}
    lines = []
    for packet in _packets(data):
        state = sequences[packet.sequence]
        state.names.update((entry.id, entry.name) for entry in packet.interned.names)
        if packet.HasField("defaults"):
            state.track, state.clock = packet.defaults.event.track, packet.defaults.clock
        if packet.track.name:
            tracks[packet.track.id] = _text(packet.track.name)
        time = packet.timestamp
        if (packet.clock or state.clock) == INCREMENTAL_CLOCK:
            time = state.now = state.now + time
        event = packet.event
        if event.type in (BEGIN, END):
            name = _text(event.name or state.names.get(event.name_id, b""))
            notes: dict[str, object] = {
                _text(each.name): _text(each.text) or each.number for each in event.annotations
            }
            edges.append(
                (time / 1e3, event.track or state.track, (name, notes) if event.type == BEGIN else None)
            )
        edges += _markers(packet)
        lines += [f"{_text(line.tag)}: {_text(line.message)}" for line in packet.log.lines]
    return pair_edges(edges, tracks), "\n".join(lines)


def _markers(packet: Any) -> Iterator[Edge]:
    """atrace writes "B|pid|name" and "E|pid"."""
    for event in packet.ftrace.events:
        kind, *rest = _text(event.marker.text).strip().split("|", 2)
        if kind == "E" or (kind == "B" and len(rest) == 2):
            yield event.timestamp / 1e3, ("thread", event.thread), (rest[1], {}) if kind == "B" else None


def pair_edges(edges: list[Edge], tracks: dict[object, str]) -> list[Slice]:
    begun: defaultdict[object, list[tuple[float, str, dict[str, object]]]] = defaultdict(list)
    slices = []
    for time, track, opening in sorted(edges, key=lambda edge: edge[0]):
        if opening:
            begun[track].append((time, *opening))
        elif begun[track]:
            start, name, arguments = begun[track].pop()
            slices.append(Slice(name, tracks.get(track, ""), start, time - start, arguments))
    return slices
