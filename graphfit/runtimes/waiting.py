"""Keep the progress line alive while a toolchain works in silence."""

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from graphfit.progress import report_progress


@contextmanager
def working_on(activity: str) -> Iterator[None]:
    done, start = threading.Event(), time.monotonic()

    def beat() -> None:
        while not done.wait(1):
            report_progress(f"{activity} ({time.monotonic() - start:.0f} s)")

    report_progress(activity)
    thread = threading.Thread(target=contextvars.copy_context().run, args=[beat], daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
