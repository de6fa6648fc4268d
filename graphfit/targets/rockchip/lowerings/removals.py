"""What Rockchip's importer drops, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphfit.graph import Graph, Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, whole_graph
from graphfit.simulate.lowerings.ort_removals import IS_NO_OP

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

REARRANGING = (
    *("Expand", "Pad", "ReduceMax", "ReduceMean", "ReduceSum"),
    *("Resize", "Slice", "Tile", "Transpose"),
)


def _is_zero(tensor: Tensor) -> bool:
    return tensor.is_stored and tensor.shape in ((), (1,)) and tensor.scalar() == 0


@whole_graph("rknn-unread")
def remove_unread(plan: Plan, graph: Graph) -> None:
    """A product with 0 is folded first. Exporters keep an input that way."""
    for step in graph.nodes:
        is_zero = step.op in ("Cast", "Mul") and any(_is_zero(tensor) for tensor in step.inputs)
        if is_zero and step.output.is_static and not step.output.is_output:
            plan.remove(step)
            zeros = np.zeros(step.output.dims, step.output.dtype)
            step.output.is_constant, step.output.value, step.output.producer = True, zeros, None
    for step in graph.nodes[::-1]:
        plan.remove_if_unread(step)


def moves_nothing(node: Node) -> bool:
    """Whether an operator that picks, repeats or combines elements gives back just those that it got."""
    if node.op not in REARRANGING or not (node.inputs[0].is_static and node.output.is_static):
        return False
    if not all(tensor.is_constant for tensor in node.inputs[1:] if tensor):
        return False
    if node.op == "Transpose":
        order = permutation(node)
        return order == sorted(order)
    if node.op.startswith("Reduce"):
        return node.inputs[0].size == node.output.size
    is_in_place = min(node.arg("steps") or [1]) > 0 and not any(node.arg("pads") or ())
    return is_in_place and node.inputs[0].dims == node.output.dims


@lowering("rknn-no-ops", roots=[*IS_NO_OP, *REARRANGING, "Clip"])
def remove_no_op(node: Node, context: Context) -> Lowered | None:
    """A node that changes nothing is dropped, or becomes a Reshape."""
    is_unbounded = node.op == "Clip" and node.version >= 11 and not any(node.inputs[1:])
    if not (is_unbounded or moves_nothing(node) or (node.op in IS_NO_OP and IS_NO_OP[node.op](node))):
        return None
    data = node.inputs[0]
    if data.shape == node.output.shape and (data.producer or not node.output.is_output):
        return Lowered([node], forward=[data])
    return Lowered([node], [like(node, "Reshape", [data], node.outputs[:1])], refusals=[])


@lowering("rknn-second-outputs", roots=["Dropout", "LayerNormalization"])
def drop_second_outputs(node: Node, context: Context) -> Lowered | None:
    """The compiler hangs if a second output of Dropout or LayerNormalization is read."""
    if not any(tensor.consumers for tensor in node.outputs[1:]):
        return None
    note = (
        f"{context.profile.name} keeps only the first output of {node.op}, and hangs if a node reads another"
    )
    return Lowered([node], [like(node)], refusals=[context.refusal(node, note, fails=True)])
