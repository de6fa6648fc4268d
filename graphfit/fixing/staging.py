"""Build the output in a hidden folder beside its place, and move it there only when it is whole."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from graphfit.errors import InputError
from graphfit.files import check_destination, note_written


def tail_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.tail{path.suffix}")


@contextmanager
def staging_folder(output: Path | None) -> Iterator[Path]:
    """It is removed however the block ends. A failure to write in it is reported as one to write `output`."""
    if output is not None and output.exists() and not output.is_file():
        raise InputError(
            f"{output}: cannot write: it is {'a folder' if output.is_dir() else 'not a regular file'}"
        )
    try:
        if output is not None:
            output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".graphfit-", dir=output and output.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise InputError(
            f"{output or tempfile.gettempdir()}: cannot write: {error.strerror or error}"
        ) from error


def publish(files: Sequence[Path], folder: Path) -> None:
    """The model, which is first, moves last: it must never name data that is not there yet."""
    for file in files:
        check_destination(folder / file.name)
    for file in reversed(files):
        place = folder / file.name
        if place.exists():
            file.chmod(place.stat().st_mode)
        file.replace(place)
        note_written(place)
