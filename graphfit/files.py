"""Read text files as people save them, and write files whole or not at all."""

import codecs
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import tomli  # tomllib, compiled: it reads a profile three times as fast.

from graphfit.errors import InputError

StrPath = str | os.PathLike[str]


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16 text, with any byte-order mark and line ending."""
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
    try:
        return tomli.loads(read_text(path))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only if the block ends well, so Ctrl-C or a full disk loses nothing."""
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
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from error


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode())
