"""Counts, sizes and users' names, as messages give them."""

import re
from collections import Counter
from collections.abc import Sequence

# What moves a cursor, starts a line, reorders text, is no character, or opens a command in a CI log.
NOT_TEXT = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    r"|^\s*:(?=:)|#(?=#(?:vso|teamcity)?\[)"
)


def printable(text: str) -> str:
    """The text with each such character as an escape. Every name passes through here on its way out."""
    return NOT_TEXT.sub(lambda found: "".join(map(_escaped, found[0])), text)


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # A byte of a file name that is not UTF-8.
        return f"\\x{ord(character) & 0xFF:02x}"
    return f"\\x{ord(character):02x}" if character in ":#" else character.encode("unicode_escape").decode()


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


def assuming(chip: str, target: str) -> str:
    """What follows a verdict for a family of chips."""
    return f" (assuming the {chip})" if chip and chip.casefold() != target.casefold() else ""
