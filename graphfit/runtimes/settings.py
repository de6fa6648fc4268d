"""Where the toolchains that cannot share graphfit's environment live."""

import json
import os
from pathlib import Path

from graphfit.errors import InputError
from graphfit.files import read_json, write_text

VERSION = 1


def home() -> Path:
    """The folder of the settings file and of the environments that `graphfit setup` builds."""
    if chosen := os.environ.get("GRAPHFIT_HOME"):
        return Path(chosen)
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "graphfit")


def settings_file() -> Path:
    return home() / "toolchains.json"


def recorded() -> dict[str, str]:
    path = settings_file()
    if not path.exists():
        return {}
    data = read_json(path)
    paths = data.get("paths") if isinstance(data, dict) and data.get("version") == VERSION else None
    if not isinstance(paths, dict) or not all(isinstance(value, str) for value in paths.values()):
        raise InputError(f"{path}: not a version {VERSION} settings file; delete it and run `graphfit setup`")
    return paths


def record(name: str, path: Path) -> None:
    paths = {**recorded(), name: str(path)}
    try:
        home().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{home()}: cannot create: {error.strerror}") from error
    write_text(
        settings_file(), json.dumps({"version": VERSION, "paths": paths}, indent=2) + "\n", update=True
    )
