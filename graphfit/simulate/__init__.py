"""Mirror a runtime: its folding and fusion, its partitions, and what crosses between them."""

from graphfit.simulate.live import LivePlan
from graphfit.simulate.placement import CpuNode, Outline, Partition, outline
from graphfit.simulate.simulation import Simulation, simulate

__all__ = [
    "CpuNode",
    "LivePlan",
    "Outline",
    "Partition",
    "Simulation",
    "outline",
    "simulate",
]
