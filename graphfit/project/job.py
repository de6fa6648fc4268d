"""The command's own arguments laid over the configuration, for one model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.formats import ModelSource
from graphfit.profiles import Profile, load_profile
from graphfit.profiles.loader import FORMATS, target_names
from graphfit.project.config import Config, ConfigArgument, ConfigFinder
from graphfit.project.model_files import FileProblem, ModelFile, expand
from graphfit.project.selection import Selection, split_commas
from graphfit.project.settings import Settings
from graphfit.shapes import ShapeArguments, SharedDim, parse_shapes

if TYPE_CHECKING:
    from graphfit.preprocessing.settings import Preprocessing
    from graphfit.rewrite.rule import Rule

Targets = StrPath | Sequence[StrPath] | None
EVERY_TARGET = "all"


@dataclass(frozen=True)
class Arguments:
    targets: Targets = None
    shapes: ShapeArguments | None = None
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    rules: Sequence[StrPath | Rule] = ()
    _profiles: dict[tuple[str, str], Profile] = field(default_factory=dict, repr=False)


class NoTargetForFormat(InputError):
    """Every target is for the other format."""


class Job:
    def __init__(self, file: ModelFile, config: Config, arguments: Arguments) -> None:
        self.file, self.config, self._arguments = file, config, arguments
        self.settings: Settings = config.settings_for(file.path)
        self.given_shapes = parse_shapes(arguments.shapes)
        self.selection = Selection(
            split_commas(arguments.select or self.settings.select),
            [*split_commas(self.settings.ignore), *split_commas(arguments.ignore)],
        )

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        dims: dict[str, tuple[int, ...]] = {
            SharedDim(name): (size,) for name, size in self.settings.dims.items()
        }
        return {**self.settings.shapes, **dims, **self.given_shapes}

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        given = {key: value for key, value in vars(self.settings.preprocessing).items() if value is not None}
        if not given:
            return None
        from graphfit.preprocessing.settings import Preprocessing

        try:
            return Preprocessing(**given)
        except InputError as error:
            raise InputError(f"{self.config.path}: preprocessing: {error}") from error

    @cached_property
    def targets(self) -> list[str]:
        given = self._arguments.targets or self.settings.targets
        listed = [given] if isinstance(given, str | os.PathLike) else given
        names = [part for t in map(str, listed) for part in ([t] if os.path.isfile(t) else split_commas(t))]
        if not names:
            raise InputError(f"{self.file.name}: no target: pass --target, or set `targets` in graphfit.toml")
        return list(dict.fromkeys(names))

    def check_targets(self) -> None:
        """Refuse a name that is no target for any format."""
        known = {EVERY_TARGET, *(name for format in FORMATS for name in target_names(format))}
        for target in self.targets:
            if target.casefold() not in known and not os.path.isfile(target):
                load_profile(target)

    def profiles(self, format: str) -> list[Profile]:
        """Those of the targets that take this format."""
        ours = target_names(format)
        others = {name for each in FORMATS for name in target_names(each)} - set(ours)
        every = target_names(format, chips=False)
        names = [name for t in self.targets for name in (every if t.casefold() == EVERY_TARGET else [t])]
        try:
            usable = [name for name in names if name.casefold() not in others] or names[:1]
            return [self._profile(name, format) for name in dict.fromkeys(usable)]
        except InputError as error:
            if usable[0].casefold() in others:
                raise NoTargetForFormat(f"{self.file.name}: {error}") from error
            raise

    def _profile(self, target: str, format: str) -> Profile:
        loaded = self._arguments._profiles
        if (target, format) not in loaded:
            loaded[target, format] = load_profile(target, format)
        return loaded[target, format]

    @cached_property
    def _catalogue(self) -> Sequence[Rule]:
        from graphfit.rewrite.catalogue import all_rules

        return all_rules([*self.settings.rules, *self._arguments.rules])

    @cached_property
    def rule_names(self) -> dict[str, list[str]]:
        from graphfit.rewrite.catalogue import chosen

        return chosen(self._catalogue, self.selection.rules.select, self.selection.rules.ignore)

    @property
    def rules(self) -> list[Rule]:
        names = self.rule_names
        return [
            replace(rule, formats=tuple(names[rule.name])) for rule in self._catalogue if rule.name in names
        ]


def plan_jobs(
    models: ModelSource | Sequence[ModelSource],
    config: ConfigArgument,
    arguments: Arguments,
    skip_lfs_pointers: bool = False,
) -> tuple[list[Job], list[FileProblem]]:
    """A job for each model, and the files that are passed over. Bad usage is refused before any is read."""
    finder, files = ConfigFinder(config), expand(models)
    if not files:
        raise InputError("no model is given")
    jobs, skipped = [], []
    for file in files:
        found = finder.config_for(file.path)
        if found.excludes(file.path):
            if file.is_named:
                skipped.append(FileProblem(file.name, f"{file.name}: excluded by {found.path}"))
            continue
        if skip_lfs_pointers and os.path.isfile(file.name) and file.is_lfs_pointer:
            skipped.append(FileProblem(file.name, f"{file.name}: a Git LFS pointer; run `git lfs pull`"))
            continue
        jobs.append(Job(file, found, arguments))
        jobs[-1].check_targets()
    return jobs, skipped
