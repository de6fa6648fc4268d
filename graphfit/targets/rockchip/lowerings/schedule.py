"""The order in which Rockchip's compiler runs layers, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from contextlib import suppress
from heapq import heapify, heappop, heappush

from graphfit.graph import Graph, Node, Unknown
from graphfit.simulate.lowerings import whole_graph
from graphfit.simulate.plan import SPACING, Plan
from graphfit.simulate.policies import feeders
from graphfit.targets.rockchip.lowerings.layouts import ARITHMETIC, RESHAPES, as_image, axis_of

MOVE_DATA = {
    *("Einsum", "GatherElements", "GLU", "InstanceNormalization", "LayerNormalization", "LpNormalization"),
    *("MatMul", "Resize", "Shuffle", "Softmax", "Transpose", "Where"),
}
# These become a Conv, after a Transpose unless they work along the channels.
ALONG_CHANNELS = ("CumSum", "ReduceL2", "ReduceMean", "ReduceSum")


def _moves_data(step: Node) -> bool:
    if step.op in ALONG_CHANNELS:
        return axis_of(step) != 1
    if step.op in ARITHMETIC and step.output.rank <= 4:
        narrow = min(step.inputs, key=lambda tensor: tensor.size)
        plane = as_image((1,) * (step.output.rank - narrow.rank) + narrow.dims)[2:]
        return narrow.size < step.output.size and plane != (1, 1)
    return step.op in MOVE_DATA


def _ends_a_head(reshape: Node) -> bool:
    """A detector's joined levels become an output at once, while another head's still wait."""
    fence = reshape.inputs[0].made_by("Max")
    return reshape.output.is_output and (fence or reshape).inputs[0].made_by("Concat") is not None


def _is_put_off(step: Node, plan: Plan) -> bool:
    if step.op in RESHAPES:
        is_layer = step in plan.verdicts and step.output.type_name not in ("int32", "int64")
        return is_layer and not _ends_a_head(step)
    with suppress(Unknown):
        return _moves_data(step) and plan.is_accepted(step)
    return False


@whole_graph("rknn-schedule")
def schedule(plan: Plan, graph: Graph) -> None:
    """Layers follow the file, but one that moves data between axes waits until no other is ready."""
    steps = graph.nodes
    ranks = {step: (_is_put_off(step, plan), index) for index, step in enumerate(steps)}
    waiting = {step: {each for each in feeders(step) if each in ranks} for step in steps}
    readers: dict[Node, list[Node]] = {step: [] for step in steps}
    for step in steps:
        for feeder in waiting[step]:
            readers[feeder].append(step)
    ready = [ranks[step] for step in steps if not waiting[step]]
    heapify(ready)
    for place in range(len(steps)):
        step = steps[heappop(ready)[1]]
        step.order = place * SPACING
        graph.add(step)  # The graph then sorts its nodes afresh.
        for reader in readers[step]:
            waiting[reader].remove(step)
            if not waiting[reader]:
                heappush(ready, ranks[reader])
