"""What a real toolchain said about a model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

Values = dict[str, Any]


@dataclass(frozen=True)
class PlacedNode:
    #: The name in the user's file (the first output's, where the node has none).
    name: str
    #: The operator that the toolchain ran, which a fusion or lowering may have changed.
    op: str
    #: The position in the main graph. None for a node of a subgraph or of the toolchain's own making.
    index: int | None = None
    #: Why it was refused, in the toolchain's words, where it logs that.
    reason: str | None = None
    #: True if no node of the file matches; `name` is then the toolchain's.
    inserted: bool = False
    #: The unit within the accelerator that does its MACs, where the toolchain tells.
    engine: str | None = None


@dataclass(frozen=True)
class Placement:
    loads: bool
    error: str | None = None
    partitions: int = 0
    cpu: tuple[PlacedNode, ...] = ()
    accelerator: tuple[PlacedNode, ...] = ()
    #: The names in each partition, for the toolchains that tell.
    groups: tuple[tuple[str, ...], ...] = ()
    #: Refusals and complaints from the log that belong to no single node.
    reasons: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    #: The compiler's own estimate of the accelerator's work, where it gives one.
    cycles: int | None = None
    #: The toolchain died or hung, rather than refusing.
    crashed: bool = False
    timed_out: bool = False
    #: Everything it printed. Not kept in the cache.
    log: str = field(default="", repr=False, compare=False)

    @property
    def whole(self) -> bool:
        """One partition, and nothing on the CPU."""
        return self.loads and self.partitions == 1 and not self.cpu

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "log"}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "cpu": tuple(PlacedNode(**node) for node in data["cpu"]),
            "accelerator": tuple(PlacedNode(**node) for node in data["accelerator"]),
            "groups": tuple(map(tuple, data["groups"])),
            "reasons": tuple(data["reasons"]),
        }
        return cls(**{**data, **nested})


@dataclass(frozen=True)
class Trial:
    """One feed's outputs by name, in the model's order, or why there are none."""

    outputs: Values | None
    error: str | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class Execution:
    """One trial per feed, and the placement of the very session that ran them."""

    placement: Placement
    trials: tuple[Trial, ...]
