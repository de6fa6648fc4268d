"""Replace nodes that do not depend on the model's inputs by their result.

Once `--shape` has frozen the inputs, this removes the shape arithmetic of an export: Shape, Gather,
Concat and the like. A result that is much larger than what it replaces is stored only if the target
cannot compute it, and one of more than 64 MB never is. Random operators are not constant, nor is a
weight that the caller may override, nor ONNX's DequantizeLinear, which runtimes need to see.
"""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule

LARGEST_BYTES = 2**26


@rule("fold-constants", root="*", formats=("onnx", "tflite"))
def fold_constants(node: Node, build: Builder) -> Proposal:
    if not node.is_constant:
        return None
    if node.kind == "Identity" and node.output.is_output and node.inputs[0].is_stored:
        return None  # An output needs a node to produce it.
    outputs = [output for output in node.outputs if output]
    if sum(output.nbytes for output in outputs) > LARGEST_BYTES:
        return Skip(f"the result would take more than {LARGEST_BYTES >> 20} MB")
    return Replace({out: build.constant(out.array(), out.dtype, out.quantization) for out in outputs})
