"""Zip archives: the one appended to a model with its labels, and MediaPipe's .task bundle of models."""

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping
from mmap import mmap
from pathlib import Path
from typing import BinaryIO

from graphfit.errors import InputError, first_line
from graphfit.files import atomic_writer
from graphfit.formats.tflite.schema import IDENTIFIER

MAX_EXPANSION = 1 << 28  # Bytes that compressed members may add.
MAX_BUNDLE_NESTING = 4
END_MARK, END_SIZE, MAX_COMMENT = b"PK\x05\x06", 22, 0xFFFF
LOCAL_HEADER_SIZE = 30
Data = bytes | mmap | memoryview


class _Window(io.RawIOBase):
    """A file over memory that, unlike BytesIO, does not copy it."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("an offset points before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        chunk = bytes(self._data[self._position :][: None if size < 0 else size])
        self._position += len(chunk)
        return chunk


def ends_in_archive(data: Data) -> bool:
    tail = bytes(data[-(END_SIZE + MAX_COMMENT) :])
    end = tail[max(tail.rfind(END_MARK), 0) :]
    return end.startswith(END_MARK) and len(end) == END_SIZE + int.from_bytes(end[20:22], "little")


def read_archive(data: Data, name: str) -> dict[str, bytes]:
    # Python would otherwise take a truncated bundle for an archive that is stored inside it.
    if not ends_in_archive(data):
        raise InputError(f"{name}: corrupt zip archive: its end is missing")
    try:
        with zipfile.ZipFile(_Window(memoryview(data))) as archive:
            if sum(member.file_size for member in archive.infolist()) > len(data) + MAX_EXPANSION:
                raise InputError(f"{name}: its zip archive expands by more than {MAX_EXPANSION >> 20} MB")
            return {member.filename: archive.read(member) for member in archive.infolist()}
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
    ) as error:
        raise InputError(f"{name}: corrupt zip archive: {first_line(error)}") from error


def append_archive(file: BinaryIO, members: Mapping[str, bytes]) -> None:
    """Members are uncompressed and aligned, since MediaPipe maps them in place, and carry no date."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            padding = -(archive.start_dir + LOCAL_HEADER_SIZE + len(name.encode()) + 4) % 16
            member.extra = struct.pack("<HH", 0xD935, padding) + bytes(
                padding
            )  # The field that zipalign uses.
            archive.writestr(member, content)


def is_bundle(data: Data) -> bool:
    return data[4:8] != IDENTIFIER and b"PK\x03\x04" in bytes(data[:8])


def bundle_models(data: Data, name: str, _depth: int = 0) -> list[tuple[str, bytes]]:
    """The models in a .task bundle by member name. One in an inner bundle is "inner.task/model.tflite"."""
    if _depth > MAX_BUNDLE_NESTING:
        raise InputError(f"{name}: bundles nest more than {MAX_BUNDLE_NESTING} deep")
    models = []
    for member, content in read_archive(data, name).items():
        if content[4:8] == IDENTIFIER or member.endswith(".tflite"):
            models.append((member, content))
        elif is_bundle(content):
            models += [
                (f"{member}/{inner}", model) for inner, model in bundle_models(content, name, _depth + 1)
            ]
    if not models and not _depth:
        raise InputError(f"{name}: the bundle holds no TFLite model")
    return models


def write_bundle(data: Data, name: str, replacements: Mapping[str, bytes], path: Path) -> None:
    """Write the bundle in `data` with some models, named as by `bundle_models`, replaced."""
    rebuilt = _rebuilt(data, name, replacements)
    with atomic_writer(path) as file:
        file.write(rebuilt)


def _rebuilt(data: Data, name: str, replacements: Mapping[str, bytes]) -> bytes:
    members = read_archive(data, name)
    for member, content in members.items():
        inner = {
            key[len(member) + 1 :]: new for key, new in replacements.items() if key.startswith(member + "/")
        }
        members[member] = _rebuilt(content, name, inner) if inner else replacements.get(member, content)
    file = io.BytesIO()
    file.write(data[: max(bytes(data[:8]).find(b"PK"), 0)])  # MediaPipe's own bundles start with padding.
    append_archive(file, members)
    return file.getvalue()
