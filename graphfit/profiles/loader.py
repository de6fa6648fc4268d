"""Find a target's file, and fill in what it inherits."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from graphfit.errors import InputError, suggest
from graphfit.files import StrPath, read_toml
from graphfit.profiles.inheritance import inherit, spell_out
from graphfit.profiles.mistakes import check_names, validated
from graphfit.profiles.schema import Profile
from graphfit.registry import vendors
from graphfit.tables import with_keywords_respelled

FORMATS = ("onnx", "tflite")


@cache
def profile_folder() -> Path:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    inside = package / "device_profiles"
    return inside if inside.is_dir() else package.parent / "device_profiles"


@cache
def _installed(format: str) -> dict[str, Path]:
    """Ours, and those in the `device_profiles` folder of a vendor's package, by name."""
    theirs = [
        Path(each, "device_profiles") for vendor in vendors() for each in getattr(vendor, "__path__", [])
    ]
    folders = [*theirs, profile_folder()]
    return {path.stem: path for folder in folders for path in (folder / format).rglob("[!.]*.toml")}


def target_names(format: str, chips: bool = True) -> list[str]:
    """A file whose name starts with an underscore is a part of other profiles, and no target.

    One in the folder `chips` gives a family's profile the name and the settings of one of its chips.
    """
    paths = (path for path in _installed(format).values() if chips or path.parent.name != "chips")
    return sorted(path.stem for path in paths if not path.name.startswith("_"))


def list_profiles(format: str | None = None, chips: bool = False) -> list[Profile]:
    """Every shipped profile, by name and then format."""
    found = [
        _shipped(name, each)
        for each in ([format] if format else FORMATS)
        for name in target_names(each, chips)
    ]
    return sorted(found, key=lambda profile: (profile.name, profile.format))


def load_profile(target: StrPath, format: str | None = None) -> Profile:
    """A shipped profile by name, or the user's own by path. Shipped ones are shared: never edit them."""
    text = os.fspath(target)
    if isinstance(target, str) and not _is_path(text):
        name = text.strip().casefold()
        formats = [each for each in FORMATS if name in target_names(each)]
        if formats and (format is None or format in formats):
            return _shipped(name, format or formats[0])
        if not os.path.isfile(text):
            raise InputError(_no_such_target(text, format, formats))
    profile = _load(Path(text).expanduser(), format)
    if format is not None and profile.format != format:
        raise InputError(f"{text}: this profile is for {profile.format} models, and the model is {format}")
    return profile


def _is_path(text: str) -> bool:
    return text.casefold().endswith(".toml") or "/" in text or os.sep in text


def _no_such_target(name: str, format: str | None, formats: list[str]) -> str:
    valid, families = (
        sorted({known for each in ([format] if format else FORMATS) for known in target_names(each, chips)})
        for chips in (True, False)
    )
    listed = f"Targets{f' for {format} models' if format else ''}: {', '.join(families)}"
    listed += "; `graphfit targets WORDS` finds a chip by its name or its product's"
    if formats:
        return f"target '{name}' takes {formats[0]} models, and the model is {format}. {listed}"
    return f"unknown target '{name}'{suggest(name, valid) or '.'} {listed}"


@cache
def _shipped(name: str, format: str) -> Profile:
    return _load(_installed(format)[name], format)


def _load(path: Path, format: str | None) -> Profile:
    profile = _read(_resolved(path, format, ()), path).replace(origin=path)
    tool = profile.toolchain
    if tool and not tool.adapter:
        raise InputError(f"{path}: toolchain.adapter: it is missing, here and in what the profile extends")
    if tool and tool.adapter == "command" and not tool.command:
        raise InputError(f'{path}: toolchain.command: it is missing; give ["PROGRAM", "{{model}}"]')
    return profile


def _read(data: dict[str, Any], path: Path) -> Profile:
    # The tests check the shipped files, which spares every run the time to.
    if path.is_relative_to(profile_folder()):
        with suppress(KeyError, TypeError, AttributeError, ValueError):
            return Profile.trusted(data)
    return validated(data, path)


def _resolved(path: Path, format: str | None, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise InputError(f"{path}: extends: the profile extends itself")
    data = read_toml(path)
    if "schema" not in data:
        raise InputError(f"{path}: not a graphfit profile: it has no 'schema = 1'")
    if not path.is_relative_to(profile_folder()):
        data = with_keywords_respelled(data, Profile)
    own = _read(data, path)
    format = data.get("format", format)
    base: dict[str, Any] = {}
    for parent in own.extends:
        found = _resolved(parent_path(parent, path, format), format, (*children, path.resolve()))
        if found["format"] != (format := format or found["format"]):
            raise InputError(f"{path}: extends: '{parent}' is for {found['format']} models, not {format}")
        base = inherit(base, found, path)
    format = format or "onnx"
    # The tests check the shipped names, which spares every run the operator definitions.
    if not path.is_relative_to(profile_folder()):
        check_names(own, format, path)
    if own.toolchain and own.toolchain.command:
        data["toolchain"]["folder"] = os.path.abspath(path.parent / own.toolchain.folder)
    merged = inherit(base, spell_out(data, base.get("evidence")), path)
    return merged | {"format": format, "name": own.name or path.stem}


def parent_path(parent: str, child: Path, format: str | None) -> Path:
    if _is_path(parent):
        if not (child.parent / parent).is_file():
            raise InputError(f"{child}: extends: there is no file {child.parent / parent}")
        return child.parent / parent
    installed = [_installed(each) for each in ([format] if format else FORMATS)]
    beside = child.with_name(f"{parent}.toml")
    shipped = [paths[parent.casefold()] for paths in installed if parent.casefold() in paths]
    for path in shipped if beside == child else [beside, *shipped]:
        if path.is_file():
            return path
    valid = [name for paths in installed for name in paths]
    raise InputError(f"{child}: extends: unknown profile '{parent}'{suggest(parent, valid)}")
