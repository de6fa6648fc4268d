"""From the paths, folders and globs that a user names to the models in them."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphfit.errors import InputError
from graphfit.files import map_file
from graphfit.formats import ModelSource, name_of
from graphfit.formats.recognise import is_lfs_pointer, is_tflite

SUFFIXES = (".onnx", ".tflite", ".task")
SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")


@dataclass(frozen=True)
class FileProblem:
    model: str
    message: str


@dataclass(frozen=True)
class ModelFile:
    source: ModelSource
    name: str
    path: Path | None
    is_named: bool = True  # False for one that a folder or glob brought in.

    def head(self) -> bytes:
        if self.path is not None:
            return map_file(self.path, self.name)[:64]
        return bytes(self.source[:64]) if isinstance(self.source, bytes | bytearray | memoryview) else b""

    @property
    def is_lfs_pointer(self) -> bool:
        return is_lfs_pointer(self.head())

    @property
    def is_bundle(self) -> bool:
        """A zip archive that is named as a MediaPipe bundle, or has no name."""
        head = self.head()
        is_zip = b"PK\x03\x04" in head[:8] and not is_tflite(head)
        return is_zip and (self.path is None or self.path.suffix.lower() in (".task", ".zip"))

    def contents(self) -> bytes:
        if self.path is not None:
            return map_file(self.path, self.name)[:]
        if isinstance(self.source, bytes | bytearray | memoryview):
            return bytes(self.source)
        try:
            return bytes(self.source.SerializeToString())  # type: ignore[union-attr]
        except AttributeError as error:
            kind = type(self.source).__name__
            raise InputError(f"a model is a path, bytes or an onnx.ModelProto, not a {kind}") from error
        except Exception as error:  # Protobuf's implementations differ in what they raise.
            raise InputError(f"{self.name}: a model over 2 GB must be given as a path") from error

    def members(self) -> list[tuple[ModelSource, str]]:
        """The models in the file, each with its name: itself, unless it is a bundle."""
        if not self.is_bundle:
            return [(self.source, self.name)]
        from graphfit.formats.tflite.archive import bundle_models

        return [(data, f"{self.name}!{member}") for member, data in bundle_models(self.contents(), self.name)]


def single(source: ModelSource) -> ModelFile:
    return ModelFile(source, name_of(source), Path(source) if isinstance(source, str | os.PathLike) else None)


def expand(sources: ModelSource | Sequence[ModelSource]) -> list[ModelFile]:
    """Each model once, in the order given. A path that does not exist is kept, to fail in its turn."""
    found: dict[object, ModelFile] = {}
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        for file in _expand(single(source)):  # type: ignore[arg-type]
            found.setdefault(os.path.abspath(file.path) if file.path else id(file.source), file)
    return list(found.values())


def _expand(file: ModelFile) -> list[ModelFile]:
    if file.path is None or os.path.isfile(file.path):
        return [file]
    if os.path.isdir(file.path):
        paths = list(_models_below(file.path))
    elif glob.escape(file.name) != file.name:
        matches = map(Path, sorted(glob.glob(file.name, recursive=True)))
        paths = [path for match in matches for path in _models_below(match)]
    else:
        return [file]
    if not paths:
        raise InputError(f"{file.name}: no {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]} file is there")
    return [ModelFile(path, str(path), path, is_named=False) for path in paths]


def _models_below(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] if path.suffix.lower() in SUFFIXES else []
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in SKIPPED_FOLDERS)
        # macOS leaves "._NAME" files beside the real ones.
        wanted = (name for name in sorted(names) if name.lower().endswith(SUFFIXES) and name[0] != ".")
        yield from (Path(folder, name) for name in wanted)
