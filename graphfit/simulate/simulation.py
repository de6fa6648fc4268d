"""All that can be said about a model on a target without running it."""

from __future__ import annotations

from functools import cached_property

from graphfit.graph import Model, Node
from graphfit.profiles import Profile, Refusal
from graphfit.simulate.blockers import Blocker, find_blockers
from graphfit.simulate.crossings import Crossing, find_crossings
from graphfit.simulate.latency import Estimator, Latency
from graphfit.simulate.placement import CpuNode, Outline


class Simulation(Outline):
    """Each part is worked out when first read, so read what is needed before the model is edited."""

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self)

    @cached_property
    def placement(self) -> dict[Node, int | str]:
        """For every node of the model: its partition's index, "cpu", or "folded" if it is gone by then."""
        placed: dict[Node, int | str] = dict.fromkeys(self.model.walk(), "folded")
        for partition in self.partitions:
            placed.update(dict.fromkeys(partition.nodes, partition.index))
        for step in self.refusals:
            placed.update(dict.fromkeys(self.nodes_of(step), "cpu"))
        for graph in self.assignment.graphs:
            for step in graph.nodes:
                if step in self.index_of or not self.profile.runtime.enters_subgraphs:
                    inner = (node for nested in step.nested() for node in self.nodes_of(nested))
                    placed.update(dict.fromkeys(inner, self.index_of.get(step, "cpu")))
        return placed

    @property
    def first_blocker(self) -> CpuNode | None:
        """The first node, in running order, that the target refuses."""
        return next((each for each in self.cpu if each.step in self.assignment.refusals), None)

    @cached_property
    def crossings(self) -> list[Crossing]:
        precisions = [self.float_type(partition.device) for partition in self.partitions]
        return find_crossings(self.assignment.graphs, self.index_of, precisions, self.plan)

    @cached_property
    def accelerator_nodes(self) -> int:
        return sum(isinstance(place, int) for place in self.placement.values())

    @property
    def node_share(self) -> float:
        """The accelerator's share of the nodes that run."""
        running = sum(place != "folded" for place in self.placement.values())
        return self.accelerator_nodes / running if running else 1.0

    @cached_property
    def macs(self) -> int | None:
        """None if any depend on a dynamic size. The body of a loop, and each branch, counts once."""
        counts = self.estimator.macs.values()
        return None if None in counts else sum(count or 0 for count in counts)

    @cached_property
    def accelerator_macs(self) -> int:
        return sum(self.estimator.macs[step] or 0 for step in self.index_of)

    @property
    def mac_share(self) -> float | None:
        """None if the model has no MACs, or their number is dynamic."""
        return self.accelerator_macs / self.macs if self.macs else None

    @cached_property
    def engines(self) -> dict[Node, tuple[str, list[Refusal]]]:
        """For each step on an accelerator that has engines: its own, and why if that is a slow one."""
        found = {step: self.plan.support.engine(step) for step in self.index_of if self.profile.engines}
        return {step: (engine.name, why) for step, (engine, why) in found.items() if engine}

    @cached_property
    def latency(self) -> Latency:
        return self.estimator.estimate(self.groups)[0]

    @cached_property
    def blockers(self) -> list[Blocker]:
        """One for each cause, largest gain first."""
        return find_blockers(self, self.estimator)


def simulate(model: Model, profile: Profile) -> Simulation:
    """Predict how the target would run the model. The model is not changed."""
    return Simulation(model, profile)
