"""Mirror a runtime: its folding and fusion, its partitions, and what crosses between them."""

from graphfit.simulate.finding import Finding, Manual, catalogue
from graphfit.simulate.judge import Judge
from graphfit.simulate.placement import CpuNode, Outline, Partition, outline
from graphfit.simulate.simulation import Simulation, simulate

__all__ = [
    "CpuNode",
    "Finding",
    "Judge",
    "Manual",
    "Outline",
    "Partition",
    "Simulation",
    "catalogue",
    "outline",
    "simulate",
]
