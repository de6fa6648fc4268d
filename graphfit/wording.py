"""Counts, sizes and lists of names, as messages give them."""

import re
from collections import Counter
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return counted(count, "byte")


def in_families(names: Sequence[str]) -> list[str]:
    """Three or more names that differ only in their numbers become one glob, such as `past.*.key`."""
    globs = [re.sub(r"[0-9]+", "*", name) for name in names]
    counts = Counter(globs)
    return list(dict.fromkeys(g if counts[g] > 2 else name for name, g in zip(names, globs, strict=True)))


def few_families(names: Sequence[str], most: int = 8) -> str:
    families = in_families(names)
    return ", ".join(families[:most]) + (f" and {len(families) - most} more" if len(families) > most else "")
