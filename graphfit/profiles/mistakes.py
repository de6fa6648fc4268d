"""Turn what is wrong with a profile into one message: the file, the key and the nearest valid name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfit.errors import InputError, suggest
from graphfit.files import check_schema
from graphfit.profiles.facts import computed_facts
from graphfit.profiles.facts.paths import FactError, parse, setting_name
from graphfit.profiles.schema import SCHEMA, Limit, Profile
from graphfit.profiles.vocabulary import TYPE_NAMES, operator_names, setting_names
from graphfit.tables import Table, inner_table

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

MOST_SHOWN = 8


def validated(data: dict[str, Any], path: Path) -> Profile:
    version = data.get("schema", SCHEMA)
    check_schema(path, version, SCHEMA)
    from pydantic import ValidationError

    try:
        return Profile.checked(data)
    except ValidationError as error:
        raise _refusal(path, [_explain(each) for each in error.errors()]) from error


def check_names(profile: Profile, format: str, path: Path) -> None:
    """Refuse operators, facts and types that do not exist, since a limit on them would never apply."""
    if mistakes := [*_unknown_operators(profile, format), *_unknown_facts(profile, format)]:
        raise _refusal(path, mistakes)


def _refusal(path: Path, mistakes: list[str]) -> InputError:
    lines = [f"{path}: {mistake}" for mistake in dict.fromkeys(mistakes)]
    more = [f"and {len(lines) - MOST_SHOWN} more"] if len(lines) > MOST_SHOWN else []
    return InputError(*lines[:MOST_SHOWN], *more)


def _explain(error: ErrorDetails) -> str:
    place = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    if error["type"] == "extra_forbidden":
        name, valid = str(place[-1]), _keys_at(place[:-1])
        if "when" in place:
            return f"{key}: unknown key{suggest(name, valid) or '.'} Quote a fact that has a dot in its name"
        return f"{key}: unknown key{suggest(name, valid) or '; valid keys: ' + ', '.join(valid)}"
    if error["type"] == "literal_error":
        valid = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        hint = suggest(str(error["input"]), valid) or f"; it must be one of {', '.join(valid)}"
        return f"{key}: {error['input']!r} is not valid{hint}"
    text = error["msg"].removeprefix("Value error, ")
    return f"{key}: {text[0].lower()}{text[1:]}"


def _keys_at(place: Sequence[str | int]) -> list[str]:
    table: type[Table] = Profile
    is_name = False  # Whether the next part is the user's own key, as an operator is in `ops`.
    for part in place:
        if isinstance(part, str) and not is_name:
            annotation = table.fields()[part]
            table = inner_table(annotation) or table
            is_name = getattr(annotation, "__origin__", None) is dict
        else:
            is_name = False
    return [table.key_of(field) for field in table.fields()]


def _unknown_operators(profile: Profile, format: str) -> Iterator[str]:
    lists = {"supported": profile.supported, "unsupported": profile.unsupported, "ops": list(profile.ops)}
    for index, limit in enumerate(profile.limits):
        lists[f"limits[{index}]"] = limit.ops + limit.except_ops
    for key in ("never_folds", "expands", "layout_sensitive"):
        lists[f"runtime.{key}"] = list(getattr(profile.runtime, key))
    for key in ("trivial_ops", "stop_ops"):
        lists[f"partitioning.{key}"] = getattr(profile.partitioning, key)
    for index, device in enumerate(profile.partitioning.devices):
        lists[f"partitioning.devices[{index}].unsupported"] = device.unsupported
    for index, engine in enumerate(profile.engines):
        lists[f"engines[{index}].ops"] = engine.ops
    valid = operator_names(format)
    for key, names in lists.items():
        for name in names:
            # Custom operators have a domain in ONNX, and any name but one in capitals in TFLite.
            is_custom = "." in name or (format == "tflite" and not name.isupper())
            if name not in valid and (not is_custom or name.upper() in valid):
                yield f"{key}: unknown operator '{name}'{suggest(name, valid)}"


def _unknown_facts(profile: Profile, format: str) -> Iterator[str]:
    for index, shared in enumerate(profile.limits):
        yield from _facts_of(shared, f"limits[{index}]", shared.ops, format)
    for place, device in enumerate(profile.partitioning.devices):
        for index, shared in enumerate(device.limits):
            yield from _facts_of(shared, f"partitioning.devices[{place}].limits[{index}]", shared.ops, format)
    for place, engine in enumerate(profile.engines):
        for index, shared in enumerate(engine.limits):
            yield from _facts_of(
                shared, f"engines[{place}].limits[{index}]", shared.ops or engine.ops, format
            )
    for op, entry in profile.ops.items():
        for index, limit in enumerate(entry.limits):
            yield from _facts_of(limit, f"ops.{op}.limits[{index}]", [op], format)


def _facts_of(limit: Limit, key: str, ops: list[str], format: str) -> Iterator[str]:
    bounded = [*((name, limit) for name in limit.facts), *limit.when.items()]
    settings = setting_names(format, ops)
    for name in [name for name, _ in bounded] + [bounds.same_as for _, bounds in bounded if bounds.same_as]:
        try:
            parse(name)
        except FactError as error:
            yield f"{key}: {error}"
            continue
        setting = setting_name(name)
        if setting is not None and settings is not None and setting not in settings:
            yield f"{key}: unknown fact '{setting}'{suggest(setting, [*settings, *computed_facts()])}"
    for name, bounds in bounded:
        for value in [*(bounds.allowed or []), *(bounds.refused or [])] if name.endswith(".type") else []:
            if isinstance(value, str) and value not in TYPE_NAMES:
                yield f"{key}: unknown type '{value}'{suggest(value, TYPE_NAMES)}"
