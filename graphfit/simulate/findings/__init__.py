"""The detectors. GF1xx: nodes on the CPU. GF2xx: the whole graph. GF3xx: speed. GF4xx: precision."""

from __future__ import annotations


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return counted(count, "byte")
