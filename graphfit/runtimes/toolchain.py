"""Ask a real toolchain where a model's nodes go, and run the model on it."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from graphfit.errors import InputError, ToolchainError, first_line
from graphfit.files import StrPath
from graphfit.runtimes import logs
from graphfit.runtimes.adapters import find_adapter
from graphfit.runtimes.cache import VerdictCache
from graphfit.runtimes.devices import Device, parse_device
from graphfit.runtimes.errors import MissingToolchainError, WorkerDiedError
from graphfit.runtimes.model_files import ModelFiles, ModelSource
from graphfit.runtimes.placement import Execution, Placement, Trial, Values
from graphfit.runtimes.process import START_LIMIT_S, Worker

DEFAULT_TIMEOUT_S = 300.0
LONGEST_TIMEOUT_S = 86400
TRANSFER_LIMIT_S = 1800.0
ANDROID = "graphfit.runtimes.android:AndroidToolchain"
NO_DEVICE = "found no device"


class Toolchain:
    """One warm worker, for any number of models. Not for several threads at once."""

    def __init__(
        self,
        adapter: str,
        options: Mapping[str, object] | None = None,
        device: str | Device | None = None,
        *,
        cache: StrPath | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
        location: str | None = None,
    ) -> None:
        self.name = adapter
        self.adapter = find_adapter(adapter, (options or {}).get("provider"))
        self.options = {
            **self.adapter.defaults,
            **{key: str(value) for key, value in (options or {}).items()},
        }
        self.device = parse_device(device)
        self.timeout = timeout
        cache = cache or os.environ.get("GRAPHFIT_VERDICT_CACHE")
        self._cache = VerdictCache(Path(cache)) if cache else None
        if self.adapter.required and self.adapter.required not in self.options:
            raise MissingToolchainError(f"{adapter} needs a {self.adapter.required}: {self.adapter.install}")
        self._connect(location)

    def _connect(self, location: str | None) -> None:
        if not self.adapter.backend:
            raise self._missing("it runs only on Android")
        python, environment = self.device.python, dict[str, str]()
        if self.device.kind == "local":
            own = self.adapter.environment
            python, environment = own.launch(location or own.locate()) if own else (sys.executable, {})
        self.worker = Worker(python, self.adapter.backend, self.options, environment, self.device)

    @property
    def runs(self) -> bool:
        """Whether `run` can give outputs."""
        return self.adapter.runs

    @cached_property
    def system(self) -> dict[str, str]:
        """The board, processor, operating system and drivers."""
        return dict(self.worker.call("describe_system", START_LIMIT_S))

    @property
    def emulator(self) -> str | None:
        """What stands in for the accelerator, if the model does not run on the real one."""
        return self.adapter.emulator(self.system)

    def warnings(self) -> list[str]:
        """What is amiss with the device, as far as is known by now."""
        return self.adapter.warnings(self.options, self.system) if self.adapter.warnings else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.worker.close()

    def _missing(self, cause: object) -> MissingToolchainError:
        where = "" if self.device.kind == "local" else f" on {self.device}"
        return MissingToolchainError(
            f"the {self.name} toolchain is not available{where} ({cause}). To get it: {self.adapter.install}"
        )

    @cached_property
    def versions(self) -> dict[str, str]:
        """Package and SDK versions. Raises MissingToolchainError if it is not installed."""
        try:
            answer = self.worker.call("versions", START_LIMIT_S)
        except MissingToolchainError as error:
            raise self._missing(error) from error
        if "missing" in answer:
            raise self._missing(answer["missing"])
        return dict(answer["versions"])

    def place(self, model: ModelSource, *, timeout: float | None = None) -> Placement:
        """The toolchain's verdict. A refusal, a crash and a hang are all answers, with `loads` false."""
        files = ModelFiles(model, self.adapter.format)
        if self._cache is None:
            return self._execute(files, [], {}, timeout).placement
        identity = [self.name, self.options, self.versions, str(self.device)]
        entry = self._cache.path(identity, [files.data, *files.weights().values()])
        placement = self._cache.get(entry)
        if placement is None:
            placement = self._execute(files, [], {}, timeout).placement
            if not placement.timed_out:
                self._cache.put(entry, placement)
        return placement

    def run(
        self,
        model: ModelSource,
        feeds: Sequence[Values],
        *,
        options: Mapping[str, str] | None = None,
        place: bool = True,
        weights_folder: Path | None = None,
        timeout: float | None = None,
    ) -> Execution:
        """Run each feed in one session. Without `place`, the placement tells only whether it loads.

        `weights_folder` holds the external data of a model that is given as bytes.
        """
        if feeds and not self.runs:
            raise ToolchainError(f"{self.name} on {self.device} gives a verdict, and no outputs")
        files = ModelFiles(model, self.adapter.format, weights_folder)
        extra = {**(options or {}), **({} if place else {"skip_verdict": "1", "verbose": "0"})}
        return self._execute(files, list(feeds), extra, timeout)

    def session(self, model: ModelSource, weights_folder: Path | None = None) -> Callable[[Values], Values]:
        """Load a model for runs that depend on each other. It stays until the next one is loaded.

        Any failure, now or in a run, is a `ToolchainError`.
        """
        with self.staged(ModelFiles(model, self.adapter.format, weights_folder), named=False) as (
            path,
            staging,
        ):
            options = {**staging, "skip_verdict": "1", "verbose": "0"}
            self.worker.call("open_session", self.timeout, model=path, options=options)
        return lambda feed: dict(self.worker.call("step", self.timeout, feed=feed))

    def _execute(
        self, files: ModelFiles, feeds: list[Values], options: dict[str, str], timeout: float | None
    ) -> Execution:
        versions, place = self.versions, "skip_verdict" not in options
        events: list[dict[str, Any]] = []
        death = None
        with self.staged(files, named=place) as (path, staging):
            request: dict[str, Any] = {"model": path, "options": {**options, **staging}, "feeds": feeds}
            try:
                self.worker.call("execute", timeout or self.timeout, events.append, **request)
            except WorkerDiedError as error:
                death = error
        if events:
            placement = self.read_verdict(events[0], files if place else None)
        else:
            assert death
            placement = _refusal(str(death), death.log)
            placement = replace(placement, crashed=True, timed_out=not death.repeatable)
        trials = [Trial(event.get("outputs"), event.get("error"), event["seconds"]) for event in events[1:]]
        if len(trials) < len(feeds):
            trials.append(Trial(None, placement.error or str(death)))
            rest = feeds[len(trials) :]
            # One feed that kills the runtime, such as a division by zero, says nothing of the others.
            if rest and placement.loads and death and death.repeatable:
                trials += self._execute(files, rest, options, timeout).trials
            trials += [trials[-1]] * (len(feeds) - len(trials))
        return Execution(replace(placement, versions=versions), tuple(trials))

    def read_verdict(self, verdict: Mapping[str, Any], files: ModelFiles | None) -> Placement:
        if "error" in verdict:
            said = verdict["error"] + verdict["log"]
            if cause := next((text for text in (NO_DEVICE, *self.adapter.no_driver) if text in said), None):
                raise self._missing(f"the driver says: {cause}")
            return _refusal(verdict["error"], verdict["log"])
        if files is None:
            return Placement(loads=True, log=verdict["log"])
        placement = self.adapter.read(verdict, files) if self.adapter.read else files.placement(verdict)
        return replace(placement, log=verdict["log"])

    @contextmanager
    def staged(self, files: ModelFiles, named: bool = True) -> Iterator[tuple[str, dict[str, str]]]:
        """The model's path for the worker, and the options that find its weights."""
        data = files.with_node_names() if named else None
        # Runtimes open no file whose path is not UTF-8.
        if self.device.kind != "local" or re.search(r"[\udc80-\udcff]", str(files.path or files.folder)):
            yield self._upload({**files.weights(), f"graphfit-model.{files.format}": data or files.data}), {}
            return
        finds_weights = self.adapter.is_ort
        if files.path and (data is None or (files.weight_files and not finds_weights)):
            if not files.path.is_file():
                raise InputError(f"{files.path}: no such file")
            yield str(files.path), {}
            return
        self.worker.local_folder.mkdir(mode=0o700, exist_ok=True)
        path = self.worker.local_folder / f"{os.urandom(4).hex()}.{files.format}"
        try:
            try:
                path.write_bytes(data or files.data)
            except OSError as error:
                raise ToolchainError(f"{path}: cannot write: {error.strerror}") from error
            yield str(path), {"weights_folder": str(files.folder)} if files.weight_files else {}
        finally:
            path.unlink(missing_ok=True)

    def _upload(self, contents: Mapping[str, bytes]) -> str:
        """Copy files to the board, unless the same bytes are there already. Returns the last's path."""
        digest = hashlib.sha256(
            b"".join(hashlib.sha256(each).digest() for each in contents.values())
        ).hexdigest()
        for name, content in contents.items():
            found = self.worker.call("locate", START_LIMIT_S, name=f"{digest}/{name}")
            if not found["exists"]:
                self.worker.call("store", TRANSFER_LIMIT_S, name=f"{digest}/{name}", data=content)
        return str(found["path"])


def _refusal(error: str, log: str) -> Placement:
    # Where a message holds a whole traceback, the cause is its last line.
    cause = first_line(logs.plain(error).strip().splitlines()[-1] if "Traceback" in error else error, 400)
    cause = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (?:Load model from .*? failed: ?)?", "", cause)
    reasons = tuple(line for line in logs.complaints(log) if line[:100] not in cause)
    return Placement(
        loads=False, error=first_line(" | ".join([cause, *reasons]), 700), reasons=reasons, log=log
    )


def check_timeout(seconds: float) -> None:
    if not 0 < seconds <= LONGEST_TIMEOUT_S:
        raise InputError(f"--timeout {seconds:g}: give a number of seconds above 0, and at most a day")


def open_toolchain(
    adapter: str,
    options: Mapping[str, object] | None = None,
    device: str | Device | None = None,
    *,
    cache: StrPath | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
) -> Toolchain:
    """Start a toolchain, for use in a `with` block. Raises MissingToolchainError if it is not installed.

    `cache` is a folder for verdicts (default: $GRAPHFIT_VERDICT_CACHE, else none).
    """
    classes = {"adb": ANDROID, **find_adapter(adapter, (options or {}).get("provider")).on_device}
    special = classes.get(parse_device(device).kind)
    kind: type[Toolchain] = resolve_name(special) if special else Toolchain
    toolchain = kind(adapter, options, device, cache=cache, timeout=timeout)
    try:
        _ = toolchain.versions
    except BaseException:
        toolchain.close()
        raise
    return toolchain


def is_installed(adapter: str, options: Mapping[str, object] | None = None) -> bool:
    try:
        open_toolchain(adapter, options).close()
    except MissingToolchainError:
        return False
    return True
