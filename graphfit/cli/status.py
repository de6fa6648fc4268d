"""Write results to stdout and progress to stderr, without one garbling the other."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from graphfit.progress import listening
from graphfit.wording import printable

QUIET_START_S = 1.0
TERMINAL_INTERVAL_S = 0.1
LOG_INTERVAL_S = 10.0
ERASE_LINE = "\r\x1b[K"


def _is_live() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _erase_progress() -> None:
    if _is_live():
        print(ERASE_LINE, end="", file=sys.stderr, flush=True)


def emit(text: str) -> None:
    """Print a command's result."""
    _erase_progress()
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.rstrip("\n").encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        error.filename = "cannot write to standard output"
        raise


def warn(*lines: str) -> None:
    """Print lines that are no part of the result. Each stays one line, whatever names it holds."""
    _erase_progress()
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    """One line that updates on a terminal, and an occasional plain line in a log."""
    live = _is_live()
    next_time = time.monotonic() + (QUIET_START_S if live else LOG_INTERVAL_S)

    def show(activity: str, done: int | None, total: int | None) -> None:
        nonlocal next_time
        if time.monotonic() < next_time:
            return
        next_time = time.monotonic() + (TERMINAL_INTERVAL_S if live else LOG_INTERVAL_S)
        line = printable(activity) + (f" {done}/{total}" if done is not None and total else "")
        if live:
            width = shutil.get_terminal_size().columns - 1
            print(ERASE_LINE + line[:width], end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)

    with listening(show):
        try:
            yield
        finally:
            _erase_progress()
