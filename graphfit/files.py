"""Read text files as people save them, and write files whole or not at all, and never over an input."""

import codecs
import json
import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

import tomli  # tomllib, compiled: it reads a profile three times as fast.

from graphfit.errors import InputError

StrPath = str | os.PathLike[str]


class _Ledger:
    """The files of one run of a command."""

    def __init__(self) -> None:
        self.read: dict[tuple[int, int], Path] = {}
        self.destinations: dict[tuple[int, int], Path] = {}  # Those that were there before the run.
        self.own: set[str] = set()  # What the run has written, or was told to update.


_ledger: ContextVar[_Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within it, no file that was read is written. Every command runs inside one."""
    token = _ledger.set(_ledger.get() or _Ledger())
    try:
        yield
    finally:
        _ledger.reset(token)


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file, such as a link or another letter case."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _refuse_if_both(identity: tuple[int, int], ledger: _Ledger) -> None:
    source, destination = ledger.read.get(identity), ledger.destinations.get(identity)
    # A scratch file that is gone may have passed its number on.
    is_same = source and destination and _identity(source) == _identity(destination) == identity
    if destination and is_same and os.path.realpath(destination) not in ledger.own:
        alias = "" if source == destination else f" (as {source})"
        raise InputError(f"{destination}: this command reads that file{alias}; write to another name")


def note_input(path: Path) -> None:
    """Call it before reading a user's file. `read_text` and `formats.load` do."""
    if (ledger := _ledger.get()) and (identity := _identity(path)):
        ledger.read[identity] = path
        _refuse_if_both(identity, ledger)


def check_destination(path: Path, update: bool = False) -> None:
    """Refuse a file that cannot be written, or that the command reads, be that before this call or after.

    `atomic_writer` calls it; a command that works long calls it first too. `update` is for a file that the
    user asked to have read and replaced, such as a baseline.
    """
    if os.path.isdir(path):
        raise InputError(f"{path}: cannot write: it is a folder")
    if not os.path.isdir(path.parent):
        raise InputError(f"{path}: cannot write: there is no folder {path.parent}")
    if (ledger := _ledger.get()) is None:
        return
    place, identity = os.path.realpath(path), _identity(path)
    if update or identity is None:
        ledger.own.add(place)
    elif place not in ledger.own:
        ledger.destinations[identity] = path
        _refuse_if_both(identity, ledger)


def note_written(path: Path) -> None:
    """From now on the file is the command's own work, which it may read and write again."""
    if ledger := _ledger.get():
        ledger.own.add(os.path.realpath(path))


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16 text, with any byte-order mark and line ending."""
    note_input(path)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {_fault(text, error.pos, error.msg)}") from error
    except RecursionError as error:
        raise InputError(f"{path}: not valid TOML: it is nested too deeply") from error


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: not valid JSON: {_fault(text, error.pos, error.msg)}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error


def _fault(text: str, position: int, cause: str) -> str:
    """A parser says what it expected. This says what stands there instead."""
    if not text.strip():
        return "the file is empty"
    before, rest = text[:position], text[position:].partition("\n")[0]
    if before.rstrip().endswith(",") and rest[:1] in ("}", "]"):
        before, cause = before.rstrip(), "a comma after the last entry"
    elif rest.startswith(("//", "/*", "#")):
        cause = "this format has no such comments"
    found = f", at {rest[:30]!r}" if rest else ""
    return f"line {before.count(chr(10)) + 1}: {cause[:1].lower()}{cause[1:]}{found}"


def check_schema(path: Path, found: object, known: int) -> None:
    """Refuse a stored format of another version."""
    if found != known:
        step = (
            "upgrade graphfit" if type(found) is int and found > known else f"write {known}, with no quotes"
        )
        raise InputError(f"{path}: schema: this graphfit reads schema {known}, not {found!r}; {step}")


@contextmanager
def atomic_writer(path: Path, update: bool = False) -> Iterator[BinaryIO]:
    """A file that replaces `path` only if the block ends well, so Ctrl-C or a full disk loses nothing."""
    check_destination(path, update)
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        if path.exists() and not path.is_file():
            # A device or pipe, such as /dev/stdout, must be written to and never replaced.
            with path.open("wb") as file:
                yield file
            return
        try:
            with partial.open("wb") as file:
                yield file
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
            note_written(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from error


def write_text(path: Path, text: str, update: bool = False) -> None:
    with atomic_writer(path, update) as file:
        file.write(text.encode(errors="backslashreplace"))


def map_file(path: Path, name: str) -> mmap.mmap | bytes:
    """The file's bytes, read only as they are touched."""
    note_input(path)
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(
                f"{name}: is {'a folder' if path.is_dir() else 'not a regular file'}, not a model"
            )
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from error
