"""`targets`: the shipped profiles, and how far each is verified."""

from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from graphfit.profiles import list_profiles

SCHEMA = 1
STRONGEST_FIRST = ("measured", "source", "docs", "assumed")


@dataclass(frozen=True)
class TargetProfile:
    format: str
    description: str
    evidence: str
    tool: str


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


def targets() -> TargetList:
    found = []
    for name, group in groupby(list_profiles(), lambda profile: profile.name):
        profiles = tuple(
            TargetProfile(
                p.format,
                p.description,
                *((p.evidence.kind, p.evidence.tool) if p.evidence else ("assumed", "")),
            )
            for p in group
        )
        weakest = max((profile.evidence for profile in profiles), key=STRONGEST_FIRST.index)
        found.append(Target(name, tuple(profile.format for profile in profiles), weakest, profiles))
    return TargetList(tuple(found))
