"""Write a bundle beside its place, and move it there only when it is whole."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphfit.errors import InputError
from graphfit.files import check_destination

MANIFEST = "manifest.json"


def replaced_files(folder: Path) -> set[Path]:
    """Those of an earlier bundle. Any other folder that holds something is refused."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: cannot write: it is a file, and a bundle is a folder")
    if not folder.exists() or not any(folder.iterdir()):
        return set()
    with suppress(OSError, ValueError):
        match json.loads((folder / MANIFEST).read_bytes()):
            case {"graphfit": str(), "files": dict(listed)}:
                names = {MANIFEST, *listed}
                files = {each for each in folder.rglob("*") if each.relative_to(folder).as_posix() in names}
                for file in files:
                    check_destination(file)
                return files
    raise InputError(f"{folder}: holds other files than a bundle's; choose a new or empty folder")


@contextmanager
def staging_beside(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, which is removed however the block ends."""
    parent = folder.resolve().parent
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".graphfit-", dir=parent) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise InputError(f"{folder}: cannot write: {error.strerror or error}") from error


def publish(staged: Path, folder: Path) -> None:
    """What the user added to an earlier bundle is kept."""
    replaced, place, earlier = replaced_files(folder), folder.resolve(), staged.with_name("earlier")

    def keep(source: str, copy: str) -> None:
        if Path(source) not in replaced:
            if os.path.lexists(copy):
                raise InputError(f"{source}: is in the way of the bundle's file of that name")
            shutil.copy2(source, copy)

    if place.exists():
        shutil.copytree(folder, staged, symlinks=True, copy_function=keep, dirs_exist_ok=True)
    try:
        if place.exists():
            place.rename(earlier)
        staged.rename(place)
    finally:
        if earlier.exists() and not place.exists():
            earlier.rename(place)
