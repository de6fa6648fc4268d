"""How the whole model stands on its targets, and whether one state of it is as good as another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import le
from typing import NamedTuple

from graphfit.graph import Node
from graphfit.simulate import Simulation
from graphfit.simulate.latency import crossing_ms
from graphfit.simulate.live import is_beyond_price
from graphfit.simulate.policies import feeders

NO_PARTITION = 2**31
# Where a runtime puts its own transposes moves the estimate by this share, whatever a rewrite is worth.
NOISE = 0.02
# A model may grow by more than this share, or these bytes, only if it gains that share of its time.
FREE_GROWTH, FREE_BYTES, GAIN_FOR_GROWTH = 0.2, 2**14, 0.15


class Rank(NamedTuple):
    faults: int  # Steps that stop the model, or that are computed wrongly.
    partitions: int  # Having none is worst of all, unless there is nothing to run.
    cpu_nodes: int


CLEAN = Rank(0, 1, 0)


@dataclass(frozen=True)
class Place:
    """On one target. It holds all that is read of the simulation after the model has been edited again."""

    rank: Rank
    ms: float
    round_trip_ms: float
    beyond_price: int  # CPU nodes whose time the estimate does not know.

    def is_no_worse_than(self, other: "Place", is_strict: bool) -> bool:
        if self.rank > other.rank or self._is_incomparable(other):
            return self.rank <= other.rank
        if is_strict:
            return self.ms <= other.ms
        saved = other.rank.partitions - self.rank.partitions
        slack = benefit_of_doubt(saved) * self.round_trip_ms if self.rank < other.rank else 0
        return self.ms <= other.ms * (1 + NOISE) + slack

    def earns_growth(self, first: "Place") -> bool:
        return self._is_incomparable(first) or self.ms <= first.ms * (1 - GAIN_FOR_GROWTH)

    def _is_incomparable(self, other: "Place") -> bool:
        """No time counts against a model that now loads, is right, or reaches the accelerator at all."""
        has_arrived = self.rank.partitions < other.rank.partitions == NO_PARTITION
        return self.rank.faults < other.rank.faults or has_arrived or self.beyond_price < other.beyond_price


class Times(NamedTuple):
    """Estimates for one inference, in milliseconds."""

    before: float
    after: float


class Standing:
    def __init__(self, simulations: Sequence[Simulation]) -> None:
        self.simulations = simulations
        self.places = [_place(each) for each in simulations]
        self.ranks = tuple(place.rank for place in self.places)
        self.loads = [each.loads for each in simulations]
        self.on_cpu = {cpu.node: None for each in simulations for cpu in each.cpu}
        # Some target refuses the model for a dynamic input, which no rule cures.
        self.needs_shapes = any(
            refusal.is_dynamic_shape and any(t.is_input and not t.is_static for t in step.inputs)
            for each in simulations
            for step, refusal in each.failures
        )

    @cached_property
    def partitions(self) -> list[list[Node]]:
        return [partition.nodes for each in self.simulations for partition in each.partitions]

    def is_no_worse_than(self, other: "Standing", is_strict: bool = False) -> bool:
        """`is_strict` makes no allowance for the estimate's error, which would add up over many steps."""
        pairs = zip(self.places, other.places, strict=True)
        return all(mine.is_no_worse_than(theirs, is_strict) for mine, theirs in pairs)

    def is_placed_no_worse_than(self, other: "Standing") -> bool:
        return all(map(le, self.ranks, other.ranks))

    def stretches(self) -> list[list[Node]]:
        """The CPU nodes that run after the same partition. Only curing all of them saves a crossing."""
        groups: dict[tuple[int, int], list[Node]] = defaultdict(list)
        for target, simulation in enumerate(self.simulations):
            after = dict(simulation.index_of)
            for step in simulation.plan.walk():
                if step not in after:
                    after[step] = max((after.get(feeder, -1) for feeder in feeders(step)), default=-1)
            for cpu in simulation.cpu:
                groups[target, after.get(cpu.step, -1)].append(cpu.node)
        return list(groups.values())

    def earns_growth(self, first: "Standing") -> bool:
        return any(map(Place.earns_growth, self.places, first.places))

    def times_since(self, first: "Standing") -> list[Times | None]:
        """None where the first does not load, or has nodes whose time is not known."""
        return [
            Times(old.ms, new.ms) if loads and old.ms and not old.beyond_price else None
            for old, new, loads in zip(first.places, self.places, first.loads, strict=True)
        ]

    def has_opened_partition(self, before: "Standing") -> bool:
        """Whether some partition holds nothing that ran on the accelerator before."""
        return self.is_cut and any(
            all(node.source is None or node in before.on_cpu for node in nodes) for nodes in self.partitions
        )

    @property
    def is_clean(self) -> bool:
        return all(rank == CLEAN for rank in self.ranks)

    @property
    def is_cut(self) -> bool:
        return any(1 < rank.partitions < NO_PARTITION for rank in self.ranks)

    @property
    def cuts(self) -> int:
        return sum(rank.partitions - 1 for rank in self.ranks)

    @property
    def is_all_on_cpu(self) -> bool:
        return all(rank.partitions == NO_PARTITION for rank in self.ranks)


def benefit_of_doubt(partitions_saved: int) -> int:
    """The round trips by which a better placement may seem slower.

    A crossing may cost twice its estimate. A CPU head or tail crosses no more than the model's own edge does,
    but it keeps the host busy, which counts as one.
    """
    return partitions_saved + 1


def is_much_growth(before: int, growth: int) -> bool:
    return growth > max(FREE_BYTES, FREE_GROWTH * before)


def _place(simulation: Simulation) -> Place:
    failing = {step for step, _ in simulation.failures}
    rank = Rank(
        len(failing) + bool(simulation.model.misfits) + len(simulation.miscomputed),
        len(simulation.groups) or (NO_PARTITION if simulation.cpu else 1),
        len(simulation.cpu),
    )
    unknown = sum(is_beyond_price(each.node) or is_beyond_price(each.step) for each in simulation.cpu)
    return Place(rank, simulation.latency.total_ms, 2 * crossing_ms(simulation.profile.cost, 0), unknown)
