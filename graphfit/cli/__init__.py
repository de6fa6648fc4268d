"""The `graphfit` program."""

import atexit
import gc
import os
import signal
import sys

from graphfit.cli import lint_run
from graphfit.cli.status import showing_progress
from graphfit.errors import GraphfitError


def main() -> None:
    # As an exception, a termination request still removes partial files and stops child processes.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    # A graph is many small objects that live to the end, so looking for cycles among them only costs time.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
    try:
        with showing_progress():
            _run(sys.argv[1:])
    except GraphfitError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Without this, the last flush would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _run(words: list[str]) -> None:
    if words[:1] == ["lint"] and (arguments := lint_run.everyday_arguments(words[1:])) is not None:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting NumPy's threads is wasted on a lint.
        sys.exit(lint_run.run(**arguments))
    from graphfit.cli.app import make_app

    make_app(words)(prog_name="graphfit")
