"""The two exact rewrites that act on the whole model before the search, and their manuals."""

FREEZE_SHAPES = "freeze-shapes"
OPSET_CONVERSION = "convert-opset"

MANUALS = {
    FREEZE_SHAPES: """Write the sizes given with `--shape` into the model's inputs.

Most accelerators refuse every node that a dynamic size reaches. Once the inputs are static, the shapes
of the other tensors follow, and `fold-constants` and `inline-constant-if` remove the arithmetic and the
branches that computed them. No size is ever guessed: an input that `--shape` does not name stays dynamic.""",
    OPSET_CONVERSION: """Convert an ONNX model to an opset that the target or a rule needs.

The model is converted by ONNX's own converter and searched again, and the result is kept only if the
target then runs more of it. Before the opset is lowered, the exact rules spell out each operator that the
older one lacks, such as Attention. A model with local functions is never converted.""",
}
