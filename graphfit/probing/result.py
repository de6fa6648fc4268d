"""What `probe` measured."""

from dataclasses import asdict, dataclass
from typing import Any

from graphfit.probing.entries import Change


@dataclass(frozen=True)
class ProbeResult:
    target: str
    toolchain: str
    output: str | None
    #: The profile, as TOML.
    profile: str
    supported: tuple[str, ...]
    unsupported: tuple[str, ...]
    #: Operators of which no case is valid for this runtime.
    untested: tuple[str, ...]
    limits: int
    cases: int
    #: For each operator that has any, the number of cases that its limits get wrong.
    unexplained: dict[str, int]
    #: Models put to the toolchain in this run. The other answers were remembered.
    compiled: int
    #: None unless a comparison was asked for.
    changes: tuple[Change, ...] | None

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1} | {key: value for key, value in asdict(self).items() if key != "profile"}
