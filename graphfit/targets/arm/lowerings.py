"""What Vela drops, fuses and assumes before it decides what runs on an Ethos-U."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphfit.formats.tflite.operators import RESIZES
from graphfit.formats.tflite.source import TensorSource, default_shape
from graphfit.graph import Graph, Node, Tensor
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, stand_in, whole_graph
from graphfit.simulate.lowerings.litert import decided

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

# Vela takes these operators' shapes from their outputs, and never reads their second input.
SIZED_BY_OUTPUT = ("RESHAPE", "EXPAND_DIMS", *RESIZES)
CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


def _as_read(tensor: Tensor) -> Tensor:
    """A dynamic first axis counts as 1. A tensor with no signature has the shape that the file stores."""
    seen = stand_in(tensor)
    seen.is_constant = tensor.is_stored
    if tensor.shape and None in tensor.shape:
        is_unsigned = isinstance(tensor.source, TensorSource) and not tensor.source.record["shape_signature"]
        seen.shape = default_shape(tensor) if is_unsigned else (tensor.shape[0] or 1, *tensor.shape[1:])
    return seen


def _refusals(node: Node, context: Context) -> list[Refusal]:
    inputs, outputs = ([_as_read(tensor) for tensor in side] for side in (node.inputs, node.outputs))
    return context.support.refusals(like(node, inputs=inputs, outputs=outputs))


@lowering("vela-batch")
def dynamic_batch(node: Node, context: Context) -> Lowered | None:
    """Vela compiles a dynamic batch as a batch of one."""
    if all(tensor.is_static for tensor in (*node.inputs, *node.outputs) if tensor):
        return None
    return decided(node, _refusals(node, context))


@lowering("vela-shape-chains", roots=SIZED_BY_OUTPUT)
def shape_chains(node: Node, context: Context) -> Lowered | None:
    """The operators that compute the shape for one that the NPU takes are left with no reader, and go."""
    shape = node.input(1)
    if shape is None or shape.producer is None or _refusals(node, context):
        return None
    return Lowered([node], [like(node, inputs=node.inputs[:1])], refusals=[], unread=[shape.producer])


@lowering("vela-dilation", roots=CONVOLUTIONS)
def dilation(node: Node, context: Context) -> Lowered | None:
    """A convolution between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND is one dilated convolution."""
    spread, gather = node.inputs[0].made_by("SPACE_TO_BATCH_ND"), node.output.only_consumer
    if not spread or not gather or gather.op != "BATCH_TO_SPACE_ND" or not spread.output.only_consumer:
        return None
    gaps = spread.arg("block_shape")
    if gaps != gather.arg("block_shape") or len(gaps) != 2:
        return None
    attrs = {**node.attrs, "padding": "SAME", "dilation_h_factor": gaps[0], "dilation_w_factor": gaps[1]}
    fused = like(node, inputs=[spread.inputs[0], *node.inputs[1:]], outputs=gather.outputs, attrs=attrs)
    return None if _refusals(fused, context) else Lowered([node, spread, gather], [fused], refusals=[])


@lowering("vela-bool-edges")
def bool_edges(node: Node, context: Context) -> Lowered | None:
    """Vela converts each bool input and output with an operator that only the Ethos-U85 has."""
    edges = [t for t in node.inputs if t.is_input] + [t for t in node.outputs if t.is_output]
    for tensor in edges:
        if tensor.type_name == "bool" and tensor.shape:
            note = f"{tensor.name} is a bool input or output of the model, on which Vela fails"
            return decided(node, [context.refusal(node, note, fails=True)])
    return None


@whole_graph("vela-empty-constants")
def empty_constants(plan: Plan, graph: Graph) -> None:
    """Vela takes a constant with no elements for a damaged file, unless it points to no buffer at all."""
    for step in graph.members:
        empty = [t for node in (step, *step.nested()) for t in node.inputs if _has_empty_buffer(t)]
        if empty:
            note = f"{empty[0].name} is a constant with an empty buffer, for which Vela refuses the file"
            plan.verdicts[step] = [Refusal("runtime", plan.profile.name, step.op, "fail", note=note)]


def _has_empty_buffer(tensor: Tensor) -> bool:
    source = tensor.source
    if tensor.producer or tensor.is_input or not isinstance(source, TensorSource) or source.data:
        return False
    return bool(source.record["buffer"]) and not source.record["is_variable"] and 0 in (tensor.shape or ())
