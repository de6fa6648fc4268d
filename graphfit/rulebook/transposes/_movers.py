"""Operators that work in any order of axes, and how to restate each for another order.

Throughout, an old tensor is the transpose of its twin by `perm`, so the old axis i is the twin's perm[i].
"""

from collections.abc import Callable, Sequence

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.views import REDUCTIONS, padding_of, reduced_axes
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import inverse, pad
from graphfit.rewrite.builder import NEW


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNARY = _names(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
BROADCASTING = _names(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max
    Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"""
)
SOFTMAXES = _names("Softmax LogSoftmax Hardmax")
ARG_EXTREMES = _names("ArgMax ArgMin")
QUANTIZERS = _names("QuantizeLinear DequantizeLinear")
ALONG_AN_AXIS = SOFTMAXES | ARG_EXTREMES | _names("Concat CONCATENATION Split Gather LpNormalization")
# By their own names, not by kind: a fused activation or quantisation does not matter here.
TFLITE_UNARY = _names(
    """ABS CAST CEIL COS DEQUANTIZE ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT LOGISTIC NEG
    QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH"""
)
TFLITE_BROADCASTING = _names("ADD DIV MAXIMUM MINIMUM MUL POW PRELU SQUARED_DIFFERENCE SUB")
JOINING = BROADCASTING | TFLITE_BROADCASTING | {"Concat", "CONCATENATION"}
MOVABLE = UNARY | TFLITE_UNARY | JOINING | ALONG_AN_AXIS | QUANTIZERS | {*REDUCTIONS, "Slice", "Pad", "Tile"}


def data_inputs(node: Node) -> list[Tensor]:
    """The inputs whose axes follow the output's."""
    return node.inputs if node.op in JOINING else node.inputs[:1]


def drops_axes(node: Node) -> bool:
    return (node.op in REDUCTIONS or node.op in ARG_EXTREMES) and not node.attrs.get("keepdims", 1)


def is_movable(node: Node, perm: Sequence[int]) -> bool:
    op, rank = node.op, len(perm)
    if op not in MOVABLE:
        return False
    data = data_inputs(node)
    edges = [*data, *node.outputs]
    if any(t.shape is None or (t.quantization and len(t.quantization.scales) > 1) for t in edges):
        return False
    if node.is_constant:
        return False
    if max(tensor.rank for tensor in data) != rank or any(t.rank < rank and not t.is_static for t in data):
        return False
    if op in QUANTIZERS:
        return not node.attrs.get("block_size")
    if op == "Gather":
        return node.inputs[1].shape is not None and node.inputs[1].rank == 1
    if op in SOFTMAXES and node.version < 13:
        # It spans every axis from its own on, so those must stay the last ones.
        first = node.attrs.get("axis", 1) % rank
        spanned = list(perm[first:])
        return (spanned if op == "Hardmax" else sorted(spanned)) == list(range(first, rank))
    needs_settings = op in REDUCTIONS or op in ("Slice", "Pad", "Tile")
    return not needs_settings or all(tensor.is_constant for tensor in node.inputs[1:] if tensor)


def moved(build: Builder, node: Node, twins: list[Tensor], perm: list[int]) -> list[Tensor]:
    """The node's outputs, computed from the twins of its data inputs."""
    if restate := _RESTATE.get(node.op):
        return [restate(build, node, twins[0], perm)]
    if node.op in REDUCTIONS:
        axes = sorted(perm[axis] for axis in reduced_axes(node))
        return [build.again(node, twins[0], axes=axes or None)]
    inputs, changes = twins + node.inputs[len(twins) :], {}
    is_per_axis = node.op in QUANTIZERS and node.inputs[1].size > 1
    if is_per_axis or (node.op in ALONG_AN_AXIS and not (node.op in SOFTMAXES and node.version < 13)):
        changes["axis"] = perm[node.attrs.get("axis", 0)]
    if node.op == "Split":
        return build.multi("Split", len(node.outputs), *inputs, **{**node.attrs, **changes})
    return [build.again(node, *inputs, like=_like(node.output, perm), **changes)]


def remaining_perm(node: Node, perm: list[int]) -> list[int]:
    """The transpose that is left to do after a reduction has dropped its axes."""
    dropped = reduced_axes(node)
    kept = [new for old, new in enumerate(perm) if old not in dropped]
    return inverse(inverse(kept))


def _like(output: Tensor, perm: list[int]) -> Tensor | None:
    """TFLite cannot infer an output's type and quantisation."""
    if output.graph.dialect.format == "onnx":
        return None
    like = Tensor(NEW, output.graph, output.dtype, tuple(output.dims[axis] for axis in inverse(perm)))
    like.quantization = output.quantization
    return like


def _slice(build: Builder, node: Node, data: Tensor, perm: list[int]) -> Tensor:
    starts = node.arg("starts")
    axes = [perm[axis] for axis in node.arg("axes") or range(len(starts))]
    return build.op("Slice", data, starts=starts, ends=node.arg("ends"), axes=axes, steps=node.arg("steps"))


def _pad(build: Builder, node: Node, data: Tensor, perm: list[int]) -> Tensor:
    old, back = padding_of(node), inverse(perm)
    return pad(build, data, [old.begins[i] for i in back], [old.ends[i] for i in back], old.value, old.mode)


def _tile(build: Builder, node: Node, data: Tensor, perm: list[int]) -> Tensor:
    return build.op("Tile", data, np.take(node.inputs[1].array(), inverse(perm)))


_RESTATE: dict[str, Callable[[Builder, Node, Tensor, list[int]], Tensor]] = {
    "Slice": _slice,
    "Pad": _pad,
    "Tile": _tile,
}
