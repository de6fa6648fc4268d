"""ONNX Runtime's two uses of its transpose optimiser: on the user's transposes, and on its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphfit.simulate.lowerings import whole_graph
from graphfit.simulate.transposes import Mover

if TYPE_CHECKING:
    from graphfit.graph import Graph
    from graphfit.simulate.plan import Plan

MOST_SWEEPS = 4


@whole_graph("ort-push-transposes")
def push_transposes(plan: Plan, graph: Graph) -> None:
    """Transposes move through other nodes where that removes some."""
    if any(step.op == "Transpose" for step in graph.members):
        mover = Mover(plan, graph)
        for _ in range(MOST_SWEEPS):
            if not mover.push():
                return


@whole_graph("ort-channels-last")
def convert_to_channels_last(plan: Plan, graph: Graph) -> None:
    """Wrap the layout-sensitive nodes that the provider takes, and push those transposes onward.

    The steps taken by then are settled: later lowerings can change only the refused ones.
    """
    for step in graph.nodes:
        if step not in plan.verdicts and not plan.support.refusals(plan.views.get(step, step)):
            plan.verdicts[step] = []
    taken = {step for step in graph.nodes if plan.verdicts.get(step) == []}
    if len(taken) == len(graph.nodes) or plan.window:
        return  # Where the transposes land matters only to the count of partitions.
    sensitive = set(plan.profile.runtime.layout_sensitive)
    wrapped = [
        step
        for step in graph.nodes
        if step.op in sensitive and len(step.inputs[0].shape or ()) >= 3
        if step in taken and step not in plan.late
    ]
    if wrapped:
        mover = Mover(plan, graph, also=["QuantizeLinear"])
        for step in wrapped:
            mover.to_channels_last(step)
        mover.push(eagerly=True)
