"""A latency, from counts of work and the profile's figures. It measures nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphfit.graph import Node
from graphfit.profiles.cost import Cost
from graphfit.simulate.crossings import crossing_tensors, size_of
from graphfit.simulate.placement import Outline
from graphfit.simulate.work import accelerator_ms, cpu_ms, planned_work


@dataclass(frozen=True)
class Latency:
    """An estimate, in milliseconds. Work of dynamic size counts as nothing."""

    accelerator_ms: float
    cpu_ms: float
    crossing_ms: float
    cpu_only_ms: float  # The whole model on the CPU.
    assumptions: str

    @property
    def total_ms(self) -> float:
        return self.accelerator_ms + self.cpu_ms + self.crossing_ms


def crossing_ms(cost: Cost, nbytes: int) -> float:
    """To enter or leave a partition once, with that many bytes."""
    return cost.crossing_us / 1e3 + nbytes / cost.crossing_gb_per_s / 1e6


class Estimator:
    def __init__(self, outline: Outline) -> None:
        self._graphs = outline.assignment.graphs
        self._cost = cost = outline.profile.cost
        self.macs = {step: outline.plan.macs(step) for graph in self._graphs for step in graph.nodes}
        self.on_cpu: dict[Node, float] = {}
        self.on_accelerator: dict[Node, float] = {}
        for step in self.macs:
            work = planned_work(outline.plan, step)
            self.on_cpu[step] = cpu_ms(work, cost)
            self.on_accelerator[step] = accelerator_ms(work, outline.plan.support.cost(step))

    def estimate(self, groups: Sequence[Sequence[Node]]) -> tuple[Latency, int]:
        """The latency with these partitions, and the bytes that cross beyond the model's interface."""
        cost = self._cost
        index_of = {step: index for index, steps in enumerate(groups) for step in steps}
        copied = inner = 0
        for tensor, _, _, is_interface in crossing_tensors(self._graphs, index_of):
            size = size_of(tensor) or 0
            copied += size
            inner += 0 if is_interface else size
        cpu_only = sum(self.on_cpu.values())
        latency = Latency(
            sum(self.on_accelerator[step] for step in index_of),
            sum(time for step, time in self.on_cpu.items() if step not in index_of),
            2 * len(groups) * cost.crossing_us / 1e3 + copied / cost.crossing_gb_per_s / 1e6,
            cpu_only,
            _assumptions(cost),
        )
        return latency, inner


def _assumptions(cost: Cost) -> str:
    if not cost.is_fitted:
        return "no time is given: the profile has no source for its [cost] figures"
    return (
        f"an estimate, not a measurement, {cost.source or 'from the figures in the profile'}; it assumes "
        f"{cost.cpu_gmacs:g} GMAC/s and {cost.cpu_gb_per_s:g} GB/s on the CPU, and "
        f"{cost.crossing_us:g} us and {cost.crossing_gb_per_s:g} GB/s to enter or leave a partition"
    )
