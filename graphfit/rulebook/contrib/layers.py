"""Fused activations, products and convolutions."""

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import Term
from graphfit.rulebook.activations._formulas import spelled_out_gelu

QUICK_GELU_ALPHA = 1.702
# The attributes that the numbers of a fused activation stand for.
PARAMETERS = {
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
}


def microsoft(*ops: str) -> list[str]:
    return [f"com.microsoft.{op}" for op in ops]


@rule("unfuse-gelu", root=microsoft("BiasGelu", "FastGelu", "Gelu", "QuickGelu"), cures_only=True)
def unfuse_gelu(node: Node, build: Builder) -> Proposal:
    """Write ONNX Runtime's Gelu, BiasGelu, FastGelu and QuickGelu in standard operators."""
    x, is_tanh = Term.of(node, build), node.op_type == "FastGelu"
    if node.op_type == "QuickGelu":
        return (x * (x * float(node.attrs.get("alpha", QUICK_GELU_ALPHA))).op("Sigmoid")).tensor
    if bias := node.input(1):
        x = x + bias
    if build.opset >= 20:
        return x.op("Gelu", approximate="tanh" if is_tanh else "none").tensor
    return spelled_out_gelu(x, is_tanh).tensor


@rule("unfuse-activation", root=microsoft("FusedConv", "FusedGemm"), cures_only=True)
def unfuse_activation(node: Node, build: Builder) -> Proposal:
    """Write a FusedConv or FusedGemm as the layer, the sum that it may hold, and the activation."""
    activation = node.attrs.get("activation")
    if activation not in (None, "Clip", *PARAMETERS):
        return Skip(f"its activation is {activation}")
    settings = {name: value for name, value in node.attrs.items() if not name.startswith("activation")}
    operands = [tensor for tensor in node.inputs[1:3] if tensor]
    y = Term.of(node, build).op(node.op_type.removeprefix("Fused"), *operands, **settings)
    if residual := node.input(3):
        y = y + residual
    numbers = node.attrs.get(
        "activation_params", [node.attrs.get(f"activation_{n}") for n in ("alpha", "beta")]
    )
    if activation is None:
        return y.tensor
    if activation == "Clip":
        return y.clip(*numbers).tensor
    return y.op(activation, **dict(zip(PARAMETERS[activation], numbers, strict=False))).tensor


@rule("unfuse-matmul", root=microsoft("FusedMatMul"), cures_only=True)
def unfuse_matmul(node: Node, build: Builder) -> Proposal:
    """Write a FusedMatMul as Transpose, Mul and MatMul."""
    operands = []
    for name, tensor in zip("AB", node.inputs, strict=True):
        x = Term(build, tensor)
        x = x.move_axis(0, -2) if node.attrs.get(f"transBatch{name}") else x
        operands.append(x.move_axis(-1, -2) if node.attrs.get(f"trans{name}") and x.rank > 1 else x)
    # Scaling first keeps attention scores within float16.
    return ((operands[0] * float(node.attrs.get("alpha", 1))) @ operands[1]).tensor


@rule(
    "unfuse-integer-matmul",
    root=microsoft("DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
    cures_only=True,
    min_opset=11,
)
def unfuse_integer_matmul(node: Node, build: Builder) -> Proposal:
    """Write a DynamicQuantizeMatMul or MatMulIntegerToFloat with MatMulInteger and its scaling."""
    if node.op_type == "DynamicQuantizeMatMul":
        values, scale, zero_point = build.multi("DynamicQuantizeLinear", 3, node.inputs[0])
        operands, weight_scale, bias = [zero_point, node.input(3)], node.inputs[2], node.input(4)
    else:
        values, scale = node.inputs[0], node.inputs[2]
        operands, weight_scale, bias = [node.input(4), node.input(5)], node.inputs[3], node.input(6)
    if scale.type_name != "float32":
        return Skip("the sums would overflow its type before they are scaled")
    sums = Term(build, values).op("MatMulInteger", node.inputs[1], *operands).cast(np.float32)
    y = sums * (Term(build, scale) * weight_scale)
    return (y + bias if bias else y).tensor
