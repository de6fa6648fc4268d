"""Rockchip's importer moves a Pad above a Transpose, where it may come to pad the channels."""

from __future__ import annotations

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.simulate.lowerings import Context, Lowered, like, lowering
from graphfit.targets.rockchip.facts import CHANNEL_GROUP, joins_window, splits_group
from graphfit.targets.rockchip.lowerings.layouts import ACTIVATIONS, axis_of

# It moves a Transpose past these, if their other inputs are constant.
PASSED = {*ACTIVATIONS, "Add", "Cast", "Div", "Gelu", "Mul", "PRelu", "Slice", "Sub"}
# Layers that work along the channels, between Transposes that bring their axis there and back.
ON_LAST_AXIS = ("LayerNormalization", "MatMul")
ON_NAMED_AXIS = ("CumSum", "GLU", "LpNormalization", "ReduceSum", "Softmax")


def _channel_axis(tensor: Tensor) -> int:
    """The axis of the tensor that the last layer before it held as channels."""
    while (step := tensor.producer) and tensor.only_consumer and step.inputs[0].rank == 4:
        if step.op == "Transpose":
            return permutation(step).index(1)
        if step.op in ON_LAST_AXIS:
            return 3
        if step.op in ON_NAMED_AXIS:
            axis = axis_of(step) or 1
            return 1 if (step.op, axis) == ("Softmax", 3) else axis
        fed = [each for each in step.inputs if each and not each.is_constant]
        if len(fed) != 1 or step.op not in PASSED:
            break
        tensor = fed[0]
    return 1


@lowering("rknn-early-pads", roots=["Pad"])
def pad_before_transpose(pad: Node, context: Context) -> Lowered | None:
    """A Pad moves above a Transpose, where it may pad the channels, which go only in groups of 8."""
    data = pad.inputs[0]
    if data.rank not in (3, 4) or joins_window(pad):
        return None
    merge = data.made_by("Reshape")
    is_product = merge and merge.inputs[0].made_by("MatMul") and merge.inputs[0].dim(-1) == data.dim(-1)
    axis = data.rank - 1 if is_product else _channel_axis(data) if data.rank == 4 else 1
    if axis == 1 or not splits_group(pad, axis):
        return None
    note = (
        f"{context.profile.name} moves this Pad before a Transpose, where axis {axis} is the channels, and "
        f"pads those only in whole groups of {CHANNEL_GROUP}"
    )
    return Lowered([pad], [like(pad)], refusals=[context.refusal(pad, note)])
