"""Find and read `graphfit.toml` or `[tool.graphfit]`, and work out what applies to one model."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphfit.errors import InputError, suggest
from graphfit.files import StrPath, check_schema, read_text, read_toml
from graphfit.project.settings import SCHEMA, ConfigFile, Settings
from graphfit.shapes import parse_shape, parse_size
from graphfit.tables import Table, inner_table

FILE_NAME = "graphfit.toml"
# True looks for the nearest file, and False uses none.
ConfigArgument = StrPath | bool


@dataclass(frozen=True)
class Config:
    path: Path | None
    file: ConfigFile

    @property
    def baseline(self) -> Path | None:
        return self.path.parent / self.file.baseline if self.path and self.file.baseline else None

    def excludes(self, model: Path | None) -> bool:
        return any(self._matches(pattern, model) for pattern in self.file.exclude)

    def settings_for(self, model: Path | None) -> Settings:
        """The top-level settings, and over them each matching `[models."GLOB"]` table in turn."""
        if self.path is None:
            return self.file
        merged: dict[str, Any] = {}
        tables = [table for pattern, table in self.file.models.items() if self._matches(pattern, model)]
        for key, value in (item for table in (self.file, *tables) for item in vars(table).items()):
            if isinstance(value, Table) and key in merged:
                value = merged[key].replace(**vars(value))
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
        folder = self.path.parent
        merged["rules"] = [str(folder / file) for file in merged.get("rules", [])]
        merged["targets"] = [
            str(folder / t) if t.lower().endswith(".toml") else t for t in merged.get("targets", [])
        ]
        return Settings(**merged)

    def _matches(self, pattern: str, model: Path | None) -> bool:
        if model is None or self.path is None:
            return False
        relative = Path(os.path.relpath(model, self.path.parent)).as_posix()
        return _glob_expression(pattern).fullmatch(relative) is not None


def _glob_expression(pattern: str) -> re.Pattern[str]:
    """As in .gitignore: a pattern with no slash matches at any depth, and a folder matches its contents."""
    pattern = pattern.replace("\\", "/").removeprefix("./").rstrip("/")
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", pattern.lstrip("/") if "/" in pattern else f"**/{pattern}")
    return re.compile("".join(wildcards.get(part) or re.escape(part) for part in parts) + "(?:/.*)?", re.I)


class ConfigFinder:
    def __init__(self, argument: ConfigArgument) -> None:
        self._none = Config(None, ConfigFile())
        self._fixed = None if argument is True else self._none if argument is False else _read(Path(argument))
        self._by_folder: dict[Path, Config | None] = {}

    def config_for(self, model: Path | None) -> Config:
        """The nearest one above the model, or else above the working folder."""
        if self._fixed is not None:
            return self._fixed
        starts = [Path(os.path.abspath(model)).parent] if model else []
        folders = (folder for start in (*starts, Path.cwd()) for folder in (start, *start.parents))
        return next(filter(None, map(self._in_folder, folders)), self._none)

    def _in_folder(self, folder: Path) -> Config | None:
        if folder not in self._by_folder:
            own, shared = folder / FILE_NAME, folder / "pyproject.toml"
            found = _read(own) if os.path.isfile(own) else None
            if found is None and os.path.isfile(shared) and "graphfit" in read_text(shared).lower():
                found = _read(shared) if _our_table(read_toml(shared)) is not None else None
            self._by_folder[folder] = found
        return self._by_folder[folder]


def _our_table(data: dict[str, Any]) -> Any:
    def entry(table: Any, name: str) -> Any:
        return (
            next((v for k, v in table.items() if k.lower() == name), None)
            if isinstance(table, dict)
            else None
        )

    return entry(entry(data, "tool"), "graphfit")


def _read(path: Path) -> Config:
    data = read_toml(path)
    table = _our_table(data)
    if table is None and path.name == "pyproject.toml":
        raise InputError(f"{path}: it has no [tool.graphfit] table")
    spelled = _in_our_spelling(data if table is None else table, ConfigFile, path, "")
    if isinstance(spelled, dict):
        check_schema(path, spelled.get("schema", SCHEMA), SCHEMA)
    from pydantic import ValidationError

    try:
        file = ConfigFile.checked(spelled)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"{path}: {key}: {first['msg'].lower()}, not {first['input']!r}") from error
    for settings in (file, *file.models.values()):
        for name, shape in settings.shapes.items():
            if isinstance(shape, dict):
                raise InputError(f"{path}: shapes.{name}: put quotes round an input's name that has a dot")
            given = shape if isinstance(shape, list) else str(shape)
            settings.shapes[name] = parse_shape(given, f"{path}: shapes.{name}")
        for name, size in settings.dims.items():
            if isinstance(size, dict):
                raise InputError(f"{path}: dims.{name}: put quotes round a name that has a dot")
            settings.dims[name] = parse_size(size, f"{path}: dims.{name}")
    return Config(path, file)


def _in_our_spelling(data: Any, table: type[Table], path: Path, place: str) -> Any:
    """Keys in any letter case, with `-` or `_`. An unknown one is refused with the nearest valid name."""
    if not isinstance(data, dict):
        return data
    valid = {table.key_of(field): inner_table(hint) for field, hint in table.fields().items()}
    spelled = {}
    for written, value in data.items():
        key = written.strip().lower().replace("_", "-")
        if key not in valid:
            hint = suggest(key, valid) or f"; the keys are {', '.join(valid)}"
            raise InputError(f"{path}: {place}{written}: unknown key{hint}")
        if key in spelled:
            raise InputError(f"{path}: {place}{written}: the key is given twice")
        if key == "models" and isinstance(value, dict):
            value = {g: _in_our_spelling(v, Settings, path, f'models."{g}".') for g, v in value.items()}
        elif inner := valid[key]:
            value = _in_our_spelling(value, inner, path, f"{place}{key}.")
        spelled[key] = value
    return spelled
