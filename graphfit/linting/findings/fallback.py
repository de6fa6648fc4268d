"""Nodes that stay on the CPU: one finding for each cause."""

from __future__ import annotations

from collections.abc import Iterator

from graphfit.linting.finding import Detected, detector
from graphfit.linting.findings.quantization import needs_quantizing
from graphfit.simulate.blockers import Blocker
from graphfit.simulate.placement import Place
from graphfit.simulate.simulation import Simulation
from graphfit.wording import counted


def _local(simulation: Simulation, place: Place) -> Iterator[Blocker]:
    """The blockers in that place, but for those that have a graph-wide finding."""
    has_dynamic_input = any(not tensor.is_static for tensor in simulation.model.graph.inputs)
    for blocker in simulation.blockers:
        is_wide = blocker.refusal.fact == "opset" or (blocker.refusal.is_dynamic_shape and has_dynamic_input)
        is_wide |= blocker.refusal.is_of_floats and needs_quantizing(simulation)
        if blocker.place == place and not blocker.is_fatal and not is_wide:
            yield blocker


@detector("GF101", "error")
def cpu_island(simulation: Simulation) -> Detected:
    """Nodes run on the CPU between two stretches of accelerator work.

    The data leaves the accelerator and comes back: two more copies, two synchronisations and often a change
    of layout or precision, on every inference. The message gives the limit that the nodes break.

    `graphfit fix` rewrites them where it has a rule. Otherwise replace the operator in the source model, or
    bring it within the limit.
    """
    for blocker in _local(simulation, "island"):
        yield f"{counted(len(blocker.nodes), 'node')} in a CPU island: {blocker.message}", blocker.nodes


@detector("GF102", "warning")
def cpu_head(simulation: Simulation) -> Detected:
    """Nodes run on the CPU before any accelerator work.

    They cost their own CPU time but no extra partition. Preprocessing can often be folded into the first
    convolution by `graphfit fix`; an embedding look-up or a cast is usually fine where it is.
    """
    for blocker in _local(simulation, "head"):
        where = "on the CPU before the accelerator" if simulation.groups else "on the CPU"
        yield f"{counted(len(blocker.nodes), 'node')} {where}: {blocker.message}", blocker.nodes


@detector("GF103", "warning")
def cpu_tail(simulation: Simulation) -> Detected:
    """Nodes run on the CPU after all accelerator work.

    They cost their own CPU time but no extra partition. Post-processing such as non-maximum suppression
    belongs there. `graphfit fix --split-tail` moves it into a second model.
    """
    for blocker in _local(simulation, "tail"):
        count = counted(len(blocker.nodes), "node")
        yield f"{count} on the CPU after the accelerator: {blocker.message}", blocker.nodes


@detector("GF104", "warning")
def unknown_operator(simulation: Simulation) -> Detected:
    """The profile says nothing about an operator, so its place is a guess.

    It is counted as a CPU node. `graphfit validate` asks the real toolchain. To record the answer, extend the
    profile and list the operator under `supported` or `unsupported`.
    """
    for blocker in simulation.blockers:
        if blocker.refusal.kind == "unknown":
            yield f"the {simulation.profile.name} profile does not cover {blocker.refusal.op}", blocker.nodes
