"""Group the CPU nodes by cause, and rank the causes by what removing each would gain."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from graphfit.graph import Node
from graphfit.profiles import Refusal
from graphfit.profiles.schema import SharedLimit
from graphfit.simulate.assignment import group
from graphfit.simulate.latency import Estimator
from graphfit.simulate.placement import Outline, Place

# Each gain takes a pass over the graph. Beyond this many steps in all, the smaller causes go without.
BUDGET = 150_000


@dataclass(frozen=True)
class Gain:
    """What changes if the nodes with one cause, and no others, move to the accelerator."""

    partitions: int
    crossing_bytes: int
    estimated_ms: float


@dataclass(eq=False)
class Blocker:
    refusal: Refusal  # That of the first node.
    nodes: list[Node]
    place: Place  # The worst among the nodes.
    is_fatal: bool
    macs: int
    gain: Gain | None
    steps: list[Node] = field(repr=False)

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(step.op_type for step in self.steps))

    @property
    def message(self) -> str:
        first = self.steps[0]
        if self.refusal.is_dynamic_shape and all(tensor.is_static for tensor in first.reads()):
            cause = f"the size of {first.op_type}'s result is only known at run time"
            return f"{cause}; {self.refusal.target} needs static shapes"
        if self.refusal.is_dynamic_shape and len(self.ops) > 1:
            return f"tensors have dynamic shapes; {self.refusal.target} needs static shapes"
        others = self.ops[1:] if self.refusal.op else []
        more = ", ..." if len(others) > 5 else ""
        return self.refusal.message + (f"; likewise {', '.join(others[:5])}{more}" if others else "")


def find_blockers(outline: Outline, estimator: Estimator) -> list[Blocker]:
    causes: dict[Hashable, tuple[Refusal, dict[Node, None]]] = {}
    refused = [(step, refusal) for step in outline.places for refusal in _root_causes(outline.refusals[step])]
    for step, refusal in refused + outline.failures:
        causes.setdefault(_cause(refusal), (refusal, {}))[1][step] = None
    blockers = [_blocker(outline, estimator, refusal, list(steps)) for refusal, steps in causes.values()]
    blockers.sort(key=_rank)
    curable = [each for each in blockers if each.steps[0] in outline.assignment.refusals]
    if curable:
        before, crossing_bytes = estimator.estimate(outline.groups)
        for blocker in curable[: max(1, BUDGET // len(estimator.macs))]:
            groups = group(outline.plan, outline.assignment, blocker.steps).groups
            after, bytes_after = estimator.estimate(groups)
            saved = before.total_ms - after.total_ms
            blocker.gain = Gain(len(outline.groups) - len(groups), crossing_bytes - bytes_after, saved)
    return sorted(blockers, key=_rank)


def _root_causes(refusals: list[Refusal]) -> list[Refusal]:
    """With a dynamic shape, the other limits mostly fail for the same reason: a size that is computed."""
    return [refusal for refusal in refusals if refusal.is_dynamic_shape] or refusals


def _cause(refusal: Refusal) -> Hashable:
    if refusal.is_dynamic_shape:
        return "dynamic", refusal.effect
    if isinstance(refusal.limit, SharedLimit):
        return id(refusal.limit), refusal.found if isinstance(refusal.found, str) else None
    return refusal.op, id(refusal.limit), refusal.note


def _blocker(outline: Outline, estimator: Estimator, refusal: Refusal, steps: list[Node]) -> Blocker:
    places = {outline.places.get(step) for step in steps}
    place: Place = "head" if places == {"head"} else "tail" if places <= {"head", "tail"} else "island"
    nodes = list({outline.plan.listed[step][0]: None for step in steps})
    is_fatal = refusal.effect == "fail" or outline.profile.partitioning.whole_graph
    macs = sum(estimator.macs[step] or 0 for step in steps)
    return Blocker(refusal, nodes, place, is_fatal, macs, None, steps)


def _rank(blocker: Blocker) -> tuple[float, ...]:
    gain = blocker.gain or Gain(0, 0, 0)
    return (
        not blocker.is_fatal,
        blocker.refusal.fact == "partition",  # A consequence of the other causes.
        not blocker.refusal.is_dynamic_shape,
        -max(gain.partitions, 0),
        blocker.place != "island",
        -gain.estimated_ms,
        -blocker.macs,
        -len(blocker.nodes),
    )
