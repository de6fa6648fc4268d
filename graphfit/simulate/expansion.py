"""What ONNX Runtime knows of the shapes inside an operator's definition.

It expands a definition only after it has folded constants, so the sizes computed there stay unknown.
"""

from __future__ import annotations

from graphfit.graph import Node, Tensor

# For each operator, the first of the inputs whose values decide the output's shape.
SHAPED_BY_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Reshape", "Expand", "Pad", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze"), 1),
}


def forget_computed_shapes(step: Node) -> None:
    """Make the step's outputs dynamic if the runtime could not infer their sizes."""
    deciding = step.inputs[SHAPED_BY_INPUTS.get(step.op, len(step.inputs)) :]
    is_known = all(tensor.is_static for tensor in step.inputs if tensor) or step.op == "Shape"
    if not is_known or not all(_has_known_value(tensor, step) for tensor in deciding if tensor):
        for tensor in step.outputs:
            tensor.shape = tensor.shape and (None,) * len(tensor.shape)


def _has_known_value(tensor: Tensor, reader: Node) -> bool:
    shape = tensor.made_by("Shape") if reader.op == "Reshape" else None
    return tensor.is_constant or (shape is not None and shape.inputs[0].is_static)
