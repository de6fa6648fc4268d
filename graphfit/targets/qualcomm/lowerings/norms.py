"""Spelled-out norms that run as one kernel, which keeps its squares in more than float16."""

from __future__ import annotations

from graphfit.graph import Node
from graphfit.simulate.lowerings import Context, Lowered, like, lowering
from graphfit.simulate.lowerings.ort_patterns import as_layer_norm, holds, next_node

RMS_NORM_STEPS = ("ReduceMean", "Add", "Sqrt", "Reciprocal", "Mul", "Mul")


@lowering("qnn-layer-norm", roots=["ReduceMean"])
def group_layer_norm(mean: Node, context: Context) -> Lowered | None:
    """In any opset, but only in float32, and only with both a scale and a bias."""
    fused = as_layer_norm(mean) if mean.output.type_name == "float32" else None
    if fused is None or any(map(context.support.refusals, fused.nodes)):
        return None
    return Lowered(fused.nodes, fused.into, is_group=True, refusals=[])


@lowering("qnn-rms-norm", roots=["Pow"])
def group_rms_norm(square: Node, context: Context) -> Lowered | None:
    """x * Reciprocal(Sqrt(mean(x ** 2) + epsilon)) * weights. With the weights first, it fails."""
    chain, x = [square], square.inputs[0]
    for op in RMS_NORM_STEPS:
        if (node := next_node(chain[-1], op)) is None:
            return None
        chain.append(node)
    _, mean, *_, normal, scale = chain
    is_last_axis = [axis % x.rank for axis in mean.arg("axes", [])] == [x.rank - 1]
    if x.type_name != "float32" or not (
        holds(square.inputs[1], 2) and is_last_axis and normal.inputs[0] is x
    ):
        return None
    if any(map(context.support.refusals, chain)):
        return None
    if scale.inputs[0].is_constant:
        note = f"{context.profile.name} fails to compile a spelled-out RMSNorm with its weights first"
        return Lowered([scale], [like(scale)], refusals=[context.refusal(scale, note, fails=True)])
    if not scale.inputs[1].is_constant:
        return None
    fused = like(square, "RMSNormalization", [x, scale.inputs[1]], scale.outputs, {"axis": -1})
    return Lowered(chain, [fused], is_group=True, refusals=[])
