"""What ONNX Runtime knows of the shapes inside an operator's definition.

It expands a definition only after it has folded constants. So it knows a computed size only where its shape
inference can follow it from a Shape node.
"""

from __future__ import annotations

from graphfit.graph import Node, Tensor

# For each operator, the first of the inputs whose values decide the output's shape.
SHAPED_BY_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Reshape", "Expand", "Pad", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze"), 1),
}
CARRY_SIZES = ("Cast", "Concat", "Gather", "Slice", "Squeeze", "Unsqueeze")
COMPUTE_SCALARS = ("Add", "Div", "Mul", "Sub")
BROADCASTS = ("Add", "And", "Div", "Less", "Mul", "Sub", "Where")


def forget_computed_shapes(step: Node) -> None:
    """Make the step's outputs dynamic if the runtime could not infer their sizes."""
    if _is_inferred(step):
        return
    states = step.inputs[: -step.attrs["num_scan_inputs"]] if step.op == "Scan" else []
    for index, tensor in enumerate(step.outputs):
        if index >= len(states) or not states[index].is_static:
            tensor.shape = tensor.shape and (None,) * len(tensor.shape)


def _is_inferred(step: Node) -> bool:
    inputs = [tensor for tensor in step.inputs if tensor]
    if step.op == "Shape":
        return True
    if step.op == "Reshape" and not step.inputs[1].is_constant:
        return _is_followed(step.inputs[1]) and not _has_wildcard(step.inputs[1])
    if step.op in BROADCASTS and any(_fixes_shape(tensor, step) for tensor in inputs):
        return True
    deciding = step.inputs[SHAPED_BY_INPUTS.get(step.op, len(step.inputs)) :]
    are_known = all(tensor.is_constant or _is_followed(tensor) for tensor in deciding if tensor)
    return are_known and all(tensor.is_static for tensor in inputs)


def _is_followed(sizes: Tensor) -> bool:
    if shape := sizes.made_by("Shape"):
        return shape.inputs[0].is_static
    step = sizes.made_by(*CARRY_SIZES, *(COMPUTE_SCALARS if sizes.shape == () else ()))
    computed = [tensor for tensor in step.inputs if tensor and not tensor.is_constant] if step else []
    return bool(computed) and all(map(_is_followed, computed))


def _has_wildcard(sizes: Tensor) -> bool:
    """The runtime does not work out the -1 of a computed shape."""
    concat = sizes.made_by("Concat")
    return concat is not None and any(part.is_constant and -1 in part.array() for part in concat.inputs)


def _fixes_shape(operand: Tensor, step: Node) -> bool:
    """Only a size of 1 can grow in a broadcast."""
    return operand.is_static and operand.shape == step.output.shape and 1 not in operand.dims
