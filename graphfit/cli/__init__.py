"""The `graphfit` program."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from graphfit.cli import lint_run
from graphfit.cli.status import showing_progress, warn
from graphfit.errors import GraphfitError
from graphfit.files import protecting_inputs


def main() -> None:
    # As an exception, a termination request still removes partial files and stops child processes.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    # A graph is many small objects that live to the end, so looking for cycles among them only costs time.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
    try:
        with showing_progress(), protecting_inputs():
            _run(sys.argv[1:])
    except GraphfitError as error:
        _stop(2, *f"error: {error}".split("\n"))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        _stop(1)  # The reader has seen enough, as `head` does.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _stop(2, f"error: {place}{error.strerror or error}")


def _stop(status: int, *lines: str) -> NoReturn:
    with suppress(OSError):
        warn(*lines)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def _run(words: list[str]) -> None:
    if words[:1] == ["lint"] and (arguments := lint_run.everyday_arguments(words[1:])) is not None:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting NumPy's threads is wasted on a lint.
        sys.exit(lint_run.run(**arguments))
    from graphfit.cli.app import make_app

    make_app(words)(prog_name="graphfit")
