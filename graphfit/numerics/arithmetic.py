"""What a rule may know of how the targets compute, and of the values that the model meets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from graphfit.graph import Tensor
from graphfit.numerics.ranges import Range, Ranges
from graphfit.profiles.schema import Domain, Profile

Seen = Mapping[str, Range]  # By tensor name: the least and greatest value that it held in a run.


@dataclass(frozen=True)
class Assumption:
    """A limit on values that a rewrite needs, and that could be neither proved nor seen on data."""

    rule: str
    tensor: str
    condition: str


# Rules ask at each node, so going back to the inputs would take the square of a model's depth.
PROOF_DEPTH = 48


@dataclass(frozen=True)
class Arithmetic:
    is_half: bool = False  # Whether some target computes floats in float16.
    domains: tuple[Domain, ...] = ()
    seen: Callable[[], Seen] = dict  # Called only when it is needed, since it may run the model.
    coarse: frozenset[str] = frozenset()

    @staticmethod
    def of(profiles: Iterable[Profile], seen: Callable[[], Seen] = dict) -> Arithmetic:
        halves = [profile for profile in profiles if profile.precision == "float16"]
        domains = tuple(domain for profile in halves for domain in profile.arithmetic.domains)
        coarse = frozenset(op for profile in halves for op in profile.arithmetic.coarse)
        return Arithmetic(bool(halves), domains, seen, coarse)

    def narrows(self, tensor: Tensor) -> bool:
        """Whether the tensor is held in float16."""
        return tensor.type_name == "float16" or (self.is_half and tensor.is_float)

    def domains_of(self, op: str) -> list[Domain]:
        return [domain for domain in self.domains if op in domain.ops]

    def stays_within(self, tensor: Tensor, low: float, high: float) -> bool | None:
        """True if that is proved or was seen, False if it was seen not to hold, None if it is not known."""
        if Ranges(depth=PROOF_DEPTH)(tensor).bounded_by(low, high):
            return True
        seen = self.seen()
        if seen and Ranges(seen, PROOF_DEPTH)(tensor).bounded_by(low, high):
            return True
        return False if tensor.name in seen else None


ANY_ARITHMETIC = Arithmetic()
