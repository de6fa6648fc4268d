"""Named parts that register themselves from the modules of one package, so a new one is one new file."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Generic, TypeVar

from graphfit.errors import InputError, suggest
from graphfit.profiles.schema import Profile

Entry = TypeVar("Entry")


class Registry(Generic[Entry]):
    def __init__(self, package: str) -> None:
        self._package = package
        self._entries: dict[str, Entry] = {}
        self._is_loaded = False

    def add(self, name: str, entry: Entry) -> None:
        if name in self._entries:
            raise ValueError(f"{self._package} already has '{name}'")
        self._entries[name] = entry

    def entries(self) -> dict[str, Entry]:
        if not self._is_loaded:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._is_loaded = True
        return self._entries

    def named(self, name: str, profile: Profile, key: str) -> Entry:
        """The entry that the profile names under `key`."""
        entries = self.entries()
        if name not in entries:
            hint = suggest(name, entries) or f"; valid names: {', '.join(sorted(entries))}"
            raise InputError(f"{profile.path or profile.name}: {key}: unknown name '{name}'{hint}")
        return entries[name]
