"""A worker in a child process, here or over ssh, that may crash or hang at any moment."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from graphfit.errors import ToolchainError, first_line
from graphfit.runtimes.devices import Device
from graphfit.runtimes.errors import DeviceError, MissingToolchainError, WorkerDiedError
from graphfit.runtimes.worker import wire

READY = b"graphfit worker ready\n"
CORE = "graphfit.runtimes.worker"
SSH_FAILED = 255
START_LIMIT_S = 120.0
# The worker's own alarm, which keeps a forking server warm, gets the first chance.
KILL_DELAY_S = 2.0

# Reads the worker's sources from stdin and serves them to the import system, so that nothing is
# installed on the other side. Unbuffered reads leave the first request for the server.
BOOTSTRAP = """
import importlib.util, json, os, sys
sys.path[:] = [entry for entry in sys.path if entry]
text = b""
while not text.endswith(b"\\n"):
    text += os.read(0, 1 << 16) or sys.exit(1)
sources = json.loads(text)
class Sources:
    def find_spec(self, name, path, target=None):
        if name in sources:
            return importlib.util.spec_from_loader(name, self, is_package=not sources[name])
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(compile(sources[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Sources())
from graphfit.runtimes.worker.server import main
main()
"""


@cache
def _sources(backend: str) -> bytes:
    """The worker's modules and the backend's, under their own names and in otherwise empty packages."""
    files = {f"{CORE}.{file.stem}": file for file in Path(wire.__file__).parent.glob("[!_]*.py")}
    module = backend.partition(":")[0]
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ToolchainError(f"the adapter's backend {backend} is in no module that is installed")
    files[module] = Path(spec.origin)
    parents = {name[:dot]: "" for name in files for dot, letter in enumerate(name) if letter == "."}
    modules = {name: file.read_text("utf-8") for name, file in files.items()}
    public = {"graphfit.extend": f"from {CORE}.base import Session"}
    return json.dumps(parents | public | modules).encode() + b"\n"


def _cause(status: int) -> str:
    if status < 0:
        with suppress(ValueError):
            return signal.Signals(-status).name
    return f"exit status {status}"


class Worker:
    """Starts on the first call, and again after each death. One call at a time."""

    def __init__(
        self,
        python: str,
        backend: str,
        options: Mapping[str, str],
        environment: Mapping[str, str],
        device: Device,
    ) -> None:
        self.device = device
        self._python = python
        self._backend = backend = backend if "." in backend else f"{CORE}.{backend}"
        self._environment = dict(environment)
        self._name = f"graphfit-{secrets.token_hex(8)}"
        self._setup = {"backend": backend, "options": dict(options), "environment": self._environment}
        self._process: subprocess.Popen[bytes] | None = None
        self._errors: IO[bytes] | None = None
        self._busy = self._timed_out = self._closed = self._left_files = False
        self._lifetime = threading.Lock()

    @property
    def local_folder(self) -> Path:
        """The worker's scratch folder, if it runs on this machine."""
        return Path(tempfile.gettempdir(), self._name)

    def call(
        self, name: str, limit: float, on_event: Callable[[Any], None] | None = None, /, **arguments: Any
    ) -> Any:
        """The worker's answer. `limit` is the longest silence allowed, in seconds."""
        process = self._process or self._start()
        assert process.stdin and process.stdout
        request = {"call": name, "limit": limit, "arguments": arguments}
        self._busy = True
        try:
            self._within(limit, wire.send, process.stdin, request)
            while "event" in (reply := self._within(limit, wire.receive, process.stdout)):
                if on_event:
                    on_event(reply["event"])
        except (EOFError, BrokenPipeError, ConnectionResetError, ValueError) as error:
            raise self._death(process, limit) from error
        except BaseException:
            self._stop(process)  # Its unread answer would be taken for the next one.
            raise
        finally:
            self._busy = False
        if "died" in reply:
            raise _died(reply["died"], reply["log"], limit)
        if "failed" in reply:
            raise ToolchainError(f"the toolchain failed: {first_line(reply['failed'])}")
        return reply["result"]

    def _within(self, limit: float, action: Callable[..., Any], *arguments: Any) -> Any:
        timer = threading.Timer(limit + KILL_DELAY_S, self._time_out, [self._process])
        timer.daemon = True
        timer.start()
        try:
            return action(*arguments)
        finally:
            timer.cancel()

    def _time_out(self, process: subprocess.Popen[bytes] | None) -> None:
        self._timed_out = True
        if process:
            self._kill(process)

    def _spawn(self) -> subprocess.Popen[bytes]:
        words = [self._python, "-c", BOOTSTRAP]
        remote = self.device.kind == "ssh"
        with self._lifetime:
            if self._closed:
                raise ToolchainError("the toolchain has been closed")
            self._errors, self._timed_out = tempfile.TemporaryFile(), False  # noqa: SIM115
            try:
                self._process = subprocess.Popen(
                    self.device.ssh_command(words) if remote else words,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._errors,
                    # numpy's idle BLAS threads would compete with the runtime's.
                    env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **self._environment},
                    # ssh keeps the terminal, to ask about a host key or a passphrase.
                    start_new_session=not remote,
                )
            except OSError as error:
                self._errors.close()
                if remote:
                    raise DeviceError(f"{self.device}: cannot run ssh: {error.strerror}") from error
                raise MissingToolchainError(f"cannot run {self._python}: {error.strerror}") from error
            return self._process

    def _start(self) -> subprocess.Popen[bytes]:
        process = self._spawn()
        try:
            self._within(START_LIMIT_S, self._greet, process)
        except (EOFError, BrokenPipeError, ValueError) as error:
            status, errors = self._stop(process, wait=True)
            cause = first_line(errors.strip().rpartition("\n")[2] or _cause(status))
            if self.device.kind == "ssh" and (status == SSH_FAILED or self._timed_out):
                raise DeviceError(f"{self.device}: cannot connect: {cause}") from error
            raise MissingToolchainError(f"{self._python} cannot start with numpy: {cause}") from error
        except BaseException:
            self._stop(process)
            raise
        return process

    def _greet(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        process.stdin.write(_sources(self._backend))
        process.stdin.flush()
        if READY not in process.stdout:
            raise EOFError
        folder = self.local_folder if self.device.kind == "local" else self._name
        wire.send(process.stdin, {**self._setup, "folder": str(folder)})

    def _death(self, process: subprocess.Popen[bytes], limit: float) -> ToolchainError:
        status, errors = self._stop(process, wait=True)
        if self.device.kind == "local":
            with suppress(OSError):
                errors = (self.local_folder / "log").read_text(errors="replace")
        elif not self._timed_out and "Fatal Python error" not in errors and not 0 <= status < SSH_FAILED:
            cause = first_line(errors) if errors.strip() else f"ssh ended with {_cause(status)}"
            return DeviceError(f"{self.device}: the connection was lost: {cause}")
        self._left_files = True
        if self.device.kind == "ssh" and (fatal := errors.partition("Fatal Python error: ")[2]):
            return WorkerDiedError(f"the toolchain crashed ({fatal.splitlines()[0]})", log=errors)
        return _died(None if self._timed_out else status, errors, limit)

    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self.device.kind == "local" and hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
            else:
                process.kill()

    def _stop(self, process: subprocess.Popen[bytes], wait: bool = False) -> tuple[int, str]:
        """End the process, and return its status and what it wrote to stderr."""
        assert process.stdin and process.stdout and self._errors
        if wait:
            with suppress(OSError):
                process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
        self._kill(process)
        status, errors = process.wait(), ""
        with suppress(ValueError), self._errors:  # Closed already, if another thread got here first.
            self._errors.seek(0)
            errors = self._errors.read().decode(errors="replace")
        for pipe in (process.stdin, process.stdout):
            with suppress(OSError):
                pipe.close()
        self._process = None
        return status, errors

    def close(self) -> None:
        """Stop the worker and remove its files. Safe while another thread waits in `call`."""
        remote = self.device.kind == "ssh"
        if remote and self._left_files and not self._process and not self._closed:
            with suppress(ToolchainError):
                self._start()  # A worker that ends well removes the folder.
        with self._lifetime:
            self._closed = True
        if process := self._process:
            if self._busy:
                self._kill(process)
                process.wait()
            else:
                self._stop(process, wait=remote)
        if not remote:
            shutil.rmtree(self.local_folder, ignore_errors=True)


def _died(status: int | None, log: str, limit: float) -> WorkerDiedError:
    cause = "SIGALRM" if status is None else _cause(status)
    if cause == "SIGALRM":
        return WorkerDiedError(f"the toolchain gave no answer in {limit:g} s", log=log, repeatable=False)
    return WorkerDiedError(f"the toolchain crashed ({cause})", log=log, repeatable=cause != "SIGKILL")
