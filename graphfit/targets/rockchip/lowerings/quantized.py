"""Rockchip's importer reads QDQ nodes as notes on a float graph, as seen in RKNN-Toolkit2 2.5.0."""

from contextlib import suppress

import numpy as np

from graphfit.graph import Array, Graph, Node, Tensor, Unknown
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE, along_axis, parameters
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, whole_graph
from graphfit.simulate.lowerings.qdq import quantization_of
from graphfit.simulate.plan import Plan

STORED_TYPES = ("int8", "uint8", "int32")


@whole_graph("rknn-int8")
def note_scales(plan: Plan, graph: Graph) -> None:
    """A layer with scales on both sides runs in int8, and any other in float16."""
    for step in graph.nodes:
        if step.op in QUANTIZE and not step.output.is_output:
            with suppress(Unknown):
                step.inputs[0].quantization = quantization_of(step)
    for step in graph.nodes:
        if step.op in DEQUANTIZE and _feeds_both_kinds(step.output):
            note = f"{plan.profile.name} fails where one DequantizeLinear feeds an int8 Conv and a float Add"
            plan.verdicts[step] = [Refusal("runtime", plan.profile.name, step.op, "fail", note=note)]


def _feeds_both_kinds(tensor: Tensor) -> bool:
    def is_float(node: Node) -> bool:
        clamp = node.output.only_consumer
        return not (clamp if clamp and clamp.op in ("Relu", "Clip") else node).output.quantization

    readers = tensor.consumers
    has_int8_conv = any(node.op == "Conv" and node.inputs[1].made_by(*DEQUANTIZE) for node in readers)
    return has_int8_conv and any(node.op == "Add" and is_float(node) for node in readers)


@lowering("rknn-qdq", roots=DEQUANTIZE)
def read_as_note(dequantize: Node, context: Context) -> Lowered | None:
    """8-bit QDQ nodes are notes on the float graph. Other widths make the compiler fail."""
    stored = dequantize.inputs[0]
    if dequantize.op != "DequantizeLinear" or stored.type_name not in STORED_TYPES:
        note = (
            f"{context.profile.name} reads only the standard's 8-bit QDQ nodes; leave wider layers in float"
        )
        return Lowered(
            [dequantize], [like(dequantize)], refusals=[context.refusal(dequantize, note, fails=True)]
        )
    if stored.is_constant:
        return Lowered([dequantize], forward=[_weights(dequantize)])
    quantize = stored.made_by(*QUANTIZE)
    if quantize is None:
        return None
    source = quantize.inputs[0]
    return Lowered(
        [dequantize], forward=[_weights(dequantize) if source.is_constant else source], shared=[quantize]
    )


def _weights(dequantize: Node) -> Tensor:
    stored, linear = dequantize.inputs[0], parameters(dequantize)

    def real() -> Array:
        if quantize := stored.made_by(*QUANTIZE):
            return quantize.inputs[0].array()
        scale, zero_point = (along_axis(each, dequantize) for each in (linear.scale, linear.zero_point))
        return np.asarray((stored.array().astype(scale.dtype) - zero_point) * scale, scale.dtype)

    tensor = Tensor(
        dequantize.output.name, dequantize.graph, dequantize.output.dtype, dequantize.output.shape
    )
    tensor.is_constant, tensor.load = True, real
    return tensor
