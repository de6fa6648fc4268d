"""Find the rules: ours, those that installed packages offer, and those in a user's files."""

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import ModuleType

from graphfit.errors import InputError, first_line, suggest
from graphfit.files import StrPath, note_input
from graphfit.rewrite.former_names import FORMER_NAMES
from graphfit.rewrite.rule import Rule
from graphfit.rewrite.steps_before import OPSET_CONVERSION

BUILT_IN_PACKAGE = "graphfit.rulebook"
ENTRY_POINT_GROUP = "graphfit.rules"


@cache
def built_in_rules() -> tuple[Rule, ...]:
    package = importlib.import_module(BUILT_IN_PACKAGE)
    found = pkgutil.walk_packages(package.__path__, f"{BUILT_IN_PACKAGE}.")
    return _unique(rule for module in found for rule in _rules_in(importlib.import_module(module.name)))


def all_rules(extra: Sequence[StrPath | Rule] = ()) -> tuple[Rule, ...]:
    """`extra` holds rules, and Python files of rules."""
    files = dict.fromkeys(Path(each).absolute() for each in extra if not isinstance(each, Rule))
    own = [each for each in extra if isinstance(each, Rule)]
    own += [rule for file in files for rule in _rules_from_file(file)]
    return _unique([*built_in_rules(), *_installed_rules(), *own])


def chosen(
    rules: Sequence[Rule], select: Sequence[str] = (), ignore: Sequence[str] = ()
) -> dict[str, list[str]]:
    """By name, the formats in which a rule matches a `select` pattern, if any, and no `ignore` pattern."""
    pairs = _matching(rules, select or ["*"], "--select") - _matching(rules, ignore, "--ignore")
    formats: dict[str, list[str]] = {}
    for name, format in sorted(pairs):
        formats.setdefault(name, []).append(format)
    return formats


def _matching(rules: Sequence[Rule], patterns: Sequence[str], option: str) -> set[tuple[str, str]]:
    meanings = {old: [(name, "tflite") for name in names] for old, names in FORMER_NAMES.items()}
    meanings[OPSET_CONVERSION] = [(OPSET_CONVERSION, "onnx")]
    meanings |= {rule.name: [(rule.name, format) for format in rule.formats] for rule in rules}
    matched = set()
    for pattern in patterns:
        found = [name for name in meanings if fnmatchcase(name.lower(), pattern.lower())]
        if not found:
            raise InputError(f"{option}: no rule is called '{pattern}'{suggest(pattern, meanings)}")
        matched |= {pair for name in found for pair in meanings[name]}
    return matched


def _rules_in(module: ModuleType) -> Iterator[Rule]:
    return (value for value in vars(module).values() if isinstance(value, Rule))


def _unique(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    by_name: dict[str, Rule] = {}
    for rule in rules:
        if by_name.setdefault(rule.name, rule) is not rule:
            raise InputError(f"{rule.propose.__code__.co_filename}: another rule is called '{rule.name}'")
    return tuple(by_name[name] for name in sorted(by_name))


def _installed_rules() -> Iterator[Rule]:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            offered = entry.load()
        except Exception as error:
            raise InputError(f"entry point {entry.value} cannot be loaded: {first_line(error)}") from error
        if not isinstance(offered, Rule | ModuleType):
            raise InputError(f"entry point {entry.value} is neither a rule nor a module of rules")
        yield from [offered] if isinstance(offered, Rule) else _rules_in(offered)


def _rules_from_file(path: Path) -> list[Rule]:
    spec = importlib.util.spec_from_file_location(f"graphfit_user_rules_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path}: no such Python file")
    note_input(path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path}: {type(error).__name__}: {first_line(error)}") from error
    if rules := list(_rules_in(module)):
        return rules
    raise InputError(f"{path}: it defines no rule; decorate a function with graphfit.rewrite.rule")
