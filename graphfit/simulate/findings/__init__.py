"""The detectors. GF1xx: nodes on the CPU. GF2xx: the whole graph. GF3xx: speed. GF4xx: precision."""

from __future__ import annotations


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
