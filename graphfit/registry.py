"""Named parts that register themselves, from a package of the core and from each vendor's."""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Generic, TypeVar

from graphfit.errors import InputError, first_line, suggest

ENTRY_POINT_GROUP = "graphfit.targets"
Entry = TypeVar("Entry")


class Registry(Generic[Entry]):
    """Filled by importing `package`, and the module called `part` of each vendor that has one."""

    def __init__(self, package: str, part: str) -> None:
        self._package, self._part = package, part
        self._entries: dict[str, Entry] = {}
        self._pending: list[str] | None = None

    def add(self, name: str, entry: Entry) -> None:
        if name in self._entries:
            raise ValueError(f"{self._part} already has '{name}'")
        self._entries[name] = entry

    def entries(self) -> dict[str, Entry]:
        self._load(until=None)
        return self._entries

    def _load(self, until: str | None) -> None:
        """One target's lint need not import every vendor's code."""
        if self._pending is None:
            parts = (f"{vendor.__name__}.{self._part}" for vendor in vendors() if hasattr(vendor, "__path__"))
            self._pending = [self._package, *parts]
        while self._pending and until not in self._entries:
            name = self._pending[0]
            if name == self._package or find_spec(name):
                _import_whole(name)
            self._pending = [each for each in self._pending if each != name]

    def named(self, name: str, where: str) -> Entry:
        """`where` is the file and key that ask for it."""
        self._load(until=name)
        entries = self._entries
        if name not in entries:
            hint = suggest(name, entries) or f"; valid names: {', '.join(sorted(entries))}"
            raise InputError(f"{where}: unknown name '{name}'{hint}")
        return entries[name]


@cache
def vendors() -> tuple[ModuleType, ...]:
    """The packages that the entry points name."""
    from importlib.metadata import entry_points

    names = {entry.module for entry in entry_points(group=ENTRY_POINT_GROUP)}
    # A checkout has no entry points until it is installed, and old ones until it is installed again.
    names.update(_modules_in(import_module(ENTRY_POINT_GROUP)))
    return tuple(_imported(name) for name in sorted(names))


def _modules_in(package: ModuleType) -> list[str]:
    found = pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}.")
    return [module.name for module in found]


def _import_whole(name: str) -> None:
    for module in _modules_in(_imported(name)):
        _imported(module)


def _imported(name: str) -> ModuleType:
    try:
        return import_module(name)
    except Exception as error:
        raise InputError(f"{name} cannot be loaded: {type(error).__name__}: {first_line(error)}") from error
