"""`targets`: the shipped profiles, and how far each is verified."""

import re
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from graphfit.errors import InputError
from graphfit.profiles import Profile, list_profiles

SCHEMA = 1
STRONGEST_FIRST = ("measured", "source", "docs", "assumed")


@dataclass(frozen=True)
class TargetProfile:
    format: str
    description: str
    evidence: str
    tool: str
    chip: str = ""
    integer_only: bool = False


@dataclass(frozen=True)
class Target:
    name: str
    formats: tuple[str, ...]
    evidence: str  # The weakest among its profiles.
    profiles: tuple[TargetProfile, ...]


@dataclass(frozen=True)
class TargetList:
    targets: tuple[Target, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "targets": [asdict(target) for target in self.targets]}


def targets(search: str = "") -> TargetList:
    """All, or those whose name, chip or description has the words of `search`, such as "8s Gen 3"."""
    found, every = [], list_profiles(chips=True)
    matching = _matching(every, search, in_a_row=True) or _matching(every, search, in_a_row=False)
    if not matching:
        raise InputError(f"no target matches '{search}'; `graphfit targets` lists them all")
    for name, group in groupby(matching, lambda profile: profile.name):
        profiles = tuple(
            TargetProfile(
                p.format,
                p.description,
                *((p.evidence.kind, p.evidence.tool) if p.evidence else ("assumed", "")),
                p.chip,
                p.quantization.integer_only,
            )
            for p in group
        )
        weakest = max((profile.evidence for profile in profiles), key=STRONGEST_FIRST.index)
        found.append(Target(name, tuple(profile.format for profile in profiles), weakest, profiles))
    return TargetList(tuple(found))


def _matching(profiles: list[Profile], search: str, in_a_row: bool) -> list[Profile]:
    def letters(text: str) -> str:
        return re.sub(r"[^\w+]", "", text.casefold())

    wanted = [letters(each) for each in ([search] if in_a_row else search.split())]
    return [p for p in profiles if all(word in letters(p.name + p.chip + p.description) for word in wanted)]
