"""Shapes of a graph that split it, whatever its operators' limits."""

from __future__ import annotations

from graphfit.linting.finding import Detected, detector
from graphfit.simulate.simulation import Simulation
from graphfit.wording import counted

# The share of the MACs below which what follows an island is only post-processing.
NEGLIGIBLE = 0.01


@detector("GF105", "warning")
def tail_feeds_back(simulation: Simulation) -> Detected:
    """Post-processing on the CPU hands its results back to the accelerator for a little more work.

    The runtime gives the accelerator every node that it takes, so a few cheap operators after a CPU node
    become another partition, which costs more to enter than they do to run. Cut the model where the CPU work
    starts (`graphfit fix --split-tail`) and run the rest on the CPU.
    """
    work = [sum(simulation.estimator.macs[step] or 0 for step in steps) for steps in simulation.groups]
    first, left = len(work), 0
    while first > 1 and left + work[first - 1] < NEGLIGIBLE * sum(work):
        first -= 1
        left += work[first]
    late = [step for steps in simulation.groups[first:] for step in steps]
    feeders = {tensor.producer for step in late for tensor in step.inputs}
    nodes = [each.node for each in simulation.cpu if each.step in feeders and each.place == "island"]
    if nodes:
        message = (
            f"the CPU work at {nodes[0].name} feeds back into {counted(len(work) - first, 'more partition')} "
            f"with {counted(len(late), 'node')} and {left / sum(work):.1%} of the MACs; "
            "--split-tail would leave them on the CPU"
        )
        yield message, nodes


@detector("GF206", "warning")
def control_flow(simulation: Simulation) -> Detected:
    """A branch or loop is decided at run time, on the CPU.

    The accelerator cannot compile across it. Its body is either left on the CPU or partitioned by itself, and
    a loop then crosses to the accelerator and back on every iteration. If an input decides the branch or the
    trip count, pin it to a constant with `graphfit fix --pin`; a loop of fixed length can be unrolled.
    """
    for each in simulation.cpu:
        if each.step.subgraphs and each.step.op != "CALL_ONCE":
            inner = list(each.step.nested())
            partitions = {simulation.index_of[step] for step in inner if step in simulation.index_of}
            held = f"hold {counted(len(partitions), 'partition')}" if partitions else "all stay on the CPU"
            size = counted(len(inner), "node")
            yield f"{each.op} is decided at run time; its subgraphs ({size}) {held}", [each.node]
