"""Colour, wrapping and tables for a terminal, without the start-up time of a library for them."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from graphfit.wording import printable as printable

CODES = {"bold": "1", "dim": "2", "error": "1;31", "good": "1;32", "warning": "1;33", "note": "1;36"}
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*m")
WIDEST = 120


@dataclass(frozen=True)
class Terminal:
    color: bool = False
    width: int | None = None  # None leaves lines whole, as grep wants them.

    @classmethod
    def of_stdout(cls) -> "Terminal":
        is_live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        wants_color = is_live or bool(os.environ.get("FORCE_COLOR"))
        width = min(shutil.get_terminal_size().columns, WIDEST) if is_live else None
        return cls(wants_color and not os.environ.get("NO_COLOR"), width)

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{CODES[style]}m{printable(text)}\x1b[0m" if self.color else printable(text)

    def labelled(self, label: str, text: str, indent: int = 0) -> str:
        """`label`, which may be painted, and then `text`, wrapped to hang below it."""
        start = " " * indent + label + " " * bool(label)
        if self.width is None:
            return start + printable(text)
        taken = " " * _visible_length(start)
        lines = textwrap.wrap(
            printable(text),
            max(self.width, len(taken) + 20),
            initial_indent=taken,
            subsequent_indent=" " * (indent + 2),
            break_on_hyphens=False,
        )
        return start + "\n".join(lines)[len(taken) :]

    def table(self, rows: Sequence[Sequence[str]], indent: int = 0) -> list[str]:
        """Cells may be painted. The first row is the heading, and the last column is cut to fit."""
        rows = [[self.paint(cell, "dim") for cell in rows[0]], *rows[1:]]
        widths = [max(map(_visible_length, column)) for column in zip(*rows, strict=True)]
        room = None if self.width is None else max(24, self.width - indent - sum(w + 2 for w in widths[:-1]))
        lines = []
        for *cells, last in rows:
            if room is not None and len(last) == _visible_length(last) > room:
                last = last[: room - 3] + "..."
            padded = [
                cell + " " * (w - _visible_length(cell)) for cell, w in zip(cells, widths, strict=False)
            ]
            lines.append((" " * indent + "  ".join([*padded, last])).rstrip())
        return lines


def _visible_length(text: str) -> int:
    return len(ESCAPE_SEQUENCE.sub("", text))
