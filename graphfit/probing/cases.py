"""What the probe needs from a model format: small cases, a way to pack them, and the facts worth learning."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from graphfit.graph import Node
from graphfit.probing.choices import Choices
from graphfit.runtimes import Placement


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    FAILS = "fails"  # The toolchain gives up on the whole model, crashes or hangs.
    VANISHED = "vanished"  # The toolchain removed or replaced the node, which says nothing of support.
    INVALID = "invalid"  # No runtime would load the case, so the toolchain was not asked.


@dataclass(frozen=True, eq=False)
class Case:
    """One probed node, with whatever must surround it."""

    op: str
    name: str  # In the names of all its nodes and tensors, and in no other case's.
    data: bytes  # Its part of a model, in any form that `pack` reads. Equal data has an equal answer.
    group: Hashable = None  # Only cases of one group share a model.
    load: int = 1  # How many ordinary cases it counts for in a model, if it is large.
    risky: bool = False  # Such cases often break the whole model, so it gets one of its own.
    extra: Any = None  # For the format's own use.


@dataclass(frozen=True)
class Plan:
    """How much to ask of a toolchain. The defaults suit one that answers in milliseconds a node."""

    effort: float = 1.0  # Scales the number of random cases.
    rounds: int = 8  # Of random cases. An operator stops sooner once nothing surprises.
    pack: int = 48  # The most cases in one model. The more there are, the more a failure costs.
    sizes: bool | tuple[str, ...] = True  # Bisect for size limits: of all operators, or of these.
    quantized: bool = True
    between: bool = False  # Whether the usual case has a node on either side, or touches the graph's edges.
    fails_first: bool = False  # Whether it can fail on a node before it decides where that runs.
    timeout: float = 120.0
    options: Mapping[str, str] = field(default_factory=dict)  # For the adapter, while probing only.
    cases: "Callable[[Plan], Cases] | None" = None  # Where the format's own do not suit the toolchain.


class Cases(ABC):
    format: str

    @abstractmethod
    def operators(self) -> list[str]:
        """Those that have a recipe, by the names that profiles use."""

    @abstractmethod
    def make(self, op: str, choices: Choices) -> Case:
        """Draw one case. Raises `Impossible` if the choices contradict each other."""

    @abstractmethod
    def pack(self, cases: Sequence[Case]) -> bytes:
        """One model that holds the cases side by side."""

    @abstractmethod
    def outcomes(self, cases: Sequence[Case], placement: Placement) -> list[Outcome]:
        """What became of each case, given the verdict on a pack that loads."""

    @abstractmethod
    def nodes(self, cases: Sequence[Case]) -> Sequence[Node | None]:
        """The probed node of each case of one group, as the simulator sees it. None skips it."""

    @abstractmethod
    def facts(self, op: str) -> Mapping[str, float]:
        """The facts that a limit may name, each with a cost: 1 for a likely cause, 3 for a remote one."""

    def is_valid(self, case: Case) -> bool:
        """Whether the format's reference runtime loads the case. Asked once, and remembered."""
        return True
