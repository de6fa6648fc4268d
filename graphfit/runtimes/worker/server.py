"""Answer requests on stdin until it closes."""

from __future__ import annotations

import ctypes
import faulthandler
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from . import system, wire
from .base import Log, Session

GRACE_S = 10


class Server:
    def __init__(self, replies: IO[bytes], folder: Path, backend: str, options: dict[str, str]) -> None:
        self.replies = replies
        self.folder = folder
        self.options = options
        self.log = Log(folder / "log")
        self.limit = 0.0
        module, name = backend.split(":")
        self.backend: type[Session] = getattr(import_module(module), name)

    def emit(self, event: Any) -> None:
        """Hand over a finished part of the answer, so that a later crash cannot lose it."""
        wire.send(self.replies, {"event": event})
        _die_after(self.limit + GRACE_S)

    def versions(self) -> dict[str, Any]:
        try:
            return {"versions": self.backend.versions(self.options)}
        except ImportError as error:
            return {"missing": str(error)}

    def preload(self) -> None:
        self.backend.preload()

    def locate(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        return {"path": str(path), "exists": path.is_file()}

    def store(self, name: str, data: bytes) -> str:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.folder / "part"
        partial.write_bytes(data)
        partial.replace(path)
        return str(path)

    def execute(self, model: str, options: dict[str, str], feeds: list[dict[str, Any]]) -> None:
        """Emit the verdict, then one event for each feed."""
        try:
            session = self.backend(Path(model), {**self.options, **options})
            verdict = session.verdict()
        except (Exception, SystemExit) as error:  # Vendor errors share no narrower class.
            self.emit({"error": describe(error), "log": self.log.take()})
            return
        self.emit({**verdict, "log": self.log.take()})
        for feed in feeds:
            start = time.perf_counter()
            try:
                trial: dict[str, Any] = {"outputs": session.run(feed)}
            except Exception as error:
                trial = {"error": describe(error)}
            self.emit({**trial, "seconds": time.perf_counter() - start})

    def open_session(self, model: str, options: dict[str, str]) -> None:
        """Load a model for `step`."""
        self.session = self.backend(Path(model), {**self.options, **options})

    def step(self, feed: dict[str, Any]) -> dict[str, Any]:
        return self.session.run(feed)

    def describe_system(self) -> dict[str, str]:
        return system.describe()

    def sensors(self) -> Any:
        return system.sensors()

    def can_resize(self) -> bool:
        try:
            import_module("edgefirst.image")
        except ImportError:
            return False
        return True

    def open_loop(self, model: str, options: dict[str, str], plan: dict[str, Any]) -> dict[str, Any]:
        """Load a model for `measure`, and time its start."""
        from .loop import Loop

        if plan["cores"]:
            system.pin(plan["cores"])
        self.backend.preload()
        try:
            start = time.perf_counter()
            session = self.backend(Path(model), {**self.options, **options})
            loaded = time.perf_counter()
            verdict = {**session.verdict(), "log": self.log.take()}
        except Exception as error:
            return {"verdict": {"error": describe(error), "log": self.log.take()}}
        before = time.perf_counter()
        session.run(plan["feeds"][0])
        first = time.perf_counter() - before
        self.loop = Loop(session, plan)
        return {"verdict": verdict, "load_s": loaded - start, "first_s": first}

    def measure(self, count: int, seconds: float) -> int | None:
        self.loop.measure(count, seconds, self.emit)
        return system.peak_memory()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        self.log.take()
        self.limit = request["limit"]
        if request["call"] == "execute" and self.backend.forks and hasattr(os, "fork"):
            self.backend.preload()
            return self._in_fork(request)
        _die_after(self.limit + GRACE_S)
        return {"result": getattr(self, request["call"])(**request["arguments"])}

    def _in_fork(self, request: dict[str, Any]) -> dict[str, Any]:
        scratch = tempfile.mkdtemp(dir=self.folder)
        child = os.fork()
        if child == 0:
            status = 1
            try:
                os.chdir(scratch)
                tempfile.tempdir = os.environ["TMPDIR"] = scratch
                # Ahead of the caller's limit, so that a hang does not cost the warm server too.
                self.limit -= GRACE_S
                _die_after(self.limit + GRACE_S)
                self.execute(**request["arguments"])
                status = 0
            finally:
                os._exit(status)
        _, status = os.waitpid(child, 0)
        shutil.rmtree(scratch, ignore_errors=True)
        if status == 0:
            return {"result": None}
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        return {"died": code, "log": self.log.take()}


def describe(error: BaseException) -> str:
    return str(error).strip() or type(error).__name__


def _die_after(seconds: float) -> None:
    """The default action of the alarm ends even native code, and needs no one left to send a kill."""
    if hasattr(signal, "alarm"):
        signal.alarm(math.ceil(seconds))


def main() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    crash_notes = os.dup(2)
    faulthandler.enable(crash_notes, all_threads=False)
    # A login script may have printed before us: the caller skips to this line.
    replies.write(b"\ngraphfit worker ready\n")
    replies.flush()
    setup = wire.receive(requests)
    os.environ.update(setup["environment"])
    if "GRAPHFIT_PRELOAD" in setup["environment"]:
        ctypes.CDLL(setup["environment"]["GRAPHFIT_PRELOAD"])
    folder = Path(tempfile.gettempdir(), setup["folder"])
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        os.chdir(folder)
        server = Server(replies, folder, setup["backend"], setup["options"])
        with suppress(EOFError, BrokenPipeError, ConnectionResetError):
            while True:
                request = wire.receive(requests)
                try:
                    reply = server.answer(request)
                except Exception as error:
                    reply = {"failed": f"{type(error).__name__}: {describe(error)}"}
                _die_after(0)
                wire.send(replies, reply)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    sys.stdout.flush()
    os._exit(0)  # Some runtimes crash or hang in their exit handlers.
