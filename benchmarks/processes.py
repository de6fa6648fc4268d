"""The time and peak memory of a whole process."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

GRAPHFIT = (sys.executable, "-m", "graphfit")


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float  # The peak of the process, or of a child that it waited for if that is larger.
    code: int
    processor_seconds: float  # With those of its children. Other work on the machine changes it less.


def measure(command: Sequence[str]) -> Usage:
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if tuple(command[:3]) == GRAPHFIT and child.returncode not in (0, 1):
        raise SystemExit(f"exit {child.returncode}: {' '.join(command)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(
        time.perf_counter() - start,
        usage.ru_maxrss * unit / 1e6,
        child.returncode,
        usage.ru_utime + usage.ru_stime,
    )
