"""What every backend offers, and the capture of what native code prints."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

import numpy as np

CACHE_LINE = 64


class Session:
    """A model that a toolchain has accepted. The constructor raises if it has not."""

    #: Start each request from a clean copy of the process, for toolchains that keep global state.
    forks = False

    def __init__(self, model: Path, options: dict[str, str]) -> None:
        self.model = model
        self.options = options

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        """What is installed. Raises ImportError if something is missing; should import nothing heavy."""
        raise NotImplementedError

    @classmethod
    def preload(cls) -> None:
        """Import what is slow to import."""

    def verdict(self) -> dict[str, Any]:
        """The toolchain's own record of where the nodes went."""
        return {}

    def compiled_verdict(self, result: Path, marker: str) -> dict[str, Any]:
        """That of a TFLite compiler, which wrote each partition as one custom operator called `marker`."""
        compiled = result.read_bytes()
        if "compile_to" in self.options:
            Path(self.options["compile_to"]).write_bytes(compiled)
        return {"compiled": compiled, "marker": marker}

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        """A call that runs on whatever the arrays of `feed` hold by then, reusing buffers where it can."""
        return lambda: list(self.run(feed).values())


def aligned_copy(array: Any) -> Any:
    """On a cache line, as the runtimes' own buffers are. numpy's are not, which slows vector kernels."""
    if array.dtype.hasobject:
        return array.copy()
    raw = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def package_version(*names: str) -> dict[str, str]:
    """The name and version of the first of these packages that is installed."""
    from importlib import metadata

    for name in names:
        with suppress(metadata.PackageNotFoundError):
            return {name: metadata.version(name)}
    raise ImportError(f"{names[0]} is not installed")


class Log:
    """The file that stands in for this process's stdout and stderr."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        os.dup2(self._file, 1)
        os.dup2(self._file, 2)

    def take(self) -> str:
        """What has been printed since the last call."""
        sys.stdout.flush()
        sys.stderr.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        text = self.path.read_bytes().decode(errors="replace")
        os.ftruncate(self._file, 0)
        return text
