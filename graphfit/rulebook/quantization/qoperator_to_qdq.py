"""Write an integer operator (QLinearConv and its family) as its float form between quantisation nodes.

The two forms are defined to mean the same. Accelerators that take only QDQ groups run the group as one
integer operator again. As between any two integer kernels, a result that falls within float rounding of
the middle of two steps may land on either. Where that shows in the outputs, `fix` leaves this rule out;
see `qoperator-to-qdq-rounded`. The scales and zero points must be constants.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Kind, Proposal, Skip, rule

PER_AXIS_OPSET = 13
CONTRIB = "com.microsoft."
# Each takes a tensor, a scale and a zero point for each operand, then the result's scale and zero point.
REGULAR = {
    f"{CONTRIB}QLinear{op}": op
    for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "GlobalAveragePool", "AveragePool")
}
BINARY = ("Add", "Mul")


def _real(build: Builder, operand: Sequence[Tensor], axis: int | None = None) -> Tensor:
    stored, scale, *zero_point = operand
    if scale.size > 1:
        return build.op("DequantizeLinear", stored, scale, *zero_point, axis=axis)
    scalars = [tensor.array().reshape(()) for tensor in (scale, *zero_point) if tensor]
    return build.op("DequantizeLinear", stored, *scalars)


def _stored(
    build: Builder, result: Tensor, settings: Sequence[Tensor], dtype: np.dtype[Any] | None
) -> Tensor:
    scale, *rest = settings
    zero_point = rest[0].array() if rest and rest[0] else np.zeros((), dtype)
    return build.op("QuantizeLinear", result, scale.array().reshape(()), zero_point.reshape(()))


def _bias(build: Builder, bias: Tensor | None, scale: Any) -> list[Tensor]:
    if bias is None:
        return []
    if np.size(scale) == 1:
        return [build.op("DequantizeLinear", bias, np.float32(np.ravel(scale)[0]), np.int32(0))]
    scales = np.asarray(scale, np.float32)
    return [build.op("DequantizeLinear", bias, scales, np.zeros(scales.shape, np.int32), axis=bias.rank - 1)]


def _conv(node: Node, build: Builder) -> Proposal:
    inputs = node.inputs
    bias = _bias(build, node.input(8), inputs[1].array() * inputs[4].array())
    result = build.op("Conv", _real(build, inputs[:3]), _real(build, inputs[3:6], 0), *bias, **node.attrs)
    return _stored(build, result, inputs[6:8], node.output.dtype)


def _matmul(node: Node, build: Builder) -> Proposal:
    inputs = node.inputs
    if inputs[1].size > 1 or (inputs[4].size > 1 and inputs[4].rank > 1) or inputs[6].size > 1:
        return Skip(f"{node.name} has a scale for each row or for each matrix")
    result = build.op("MatMul", _real(build, inputs[:3]), _real(build, inputs[3:6], inputs[3].rank - 1))
    return _stored(build, result, inputs[6:8], node.output.dtype)


def _gemm(node: Node, build: Builder) -> Proposal:
    inputs, bias = node.inputs, node.input(6)
    if bias is not None and inputs[4].size > 1 and bias.dims[-1:] != (inputs[4].size,):
        return Skip(f"the bias of {node.name} does not have one value for each column")
    scale = node.attrs.get("alpha", 1.0) * inputs[1].array() * inputs[4].array()
    weights = _real(build, inputs[3:6], 0 if node.attrs.get("transB") else 1)
    result = build.op("Gemm", _real(build, inputs[:3]), weights, *_bias(build, bias, scale), **node.attrs)
    return result if node.input(7) is None else _stored(build, result, inputs[7:9], inputs[0].dtype)


def _concat(node: Node, build: Builder) -> Proposal:
    operands = [_real(build, node.inputs[start : start + 3]) for start in range(2, len(node.inputs), 3)]
    return _stored(build, build.op("Concat", *operands, **node.attrs), node.inputs[:2], node.inputs[2].dtype)


def _regular(node: Node, build: Builder) -> Proposal:
    op, settings = REGULAR[node.op], dict(node.attrs)
    if settings.pop("channels_last", 0):
        return Skip(f"{node.name} has its channels last")
    end = 6 if op in BINARY else 3
    operands = [_real(build, node.inputs[start : start + 3]) for start in range(0, end, 3)]
    return _stored(build, build.op(op, *operands, **settings), node.inputs[end:], node.inputs[0].dtype)


CONVERTERS: dict[str, Callable[[Node, Builder], Proposal]] = {
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    f"{CONTRIB}QGemm": _gemm,
    f"{CONTRIB}QLinearConcat": _concat,
    **dict.fromkeys(REGULAR, _regular),
}


def integer_operands(node: Node) -> tuple[range, int] | None:
    """Where each operand stands, before its scale and zero point; and where the result's zero point does."""
    if node.op == f"{CONTRIB}QLinearConcat":
        return range(2, len(node.inputs), 3), 1
    if node.op not in CONVERTERS:
        return None
    end = 3 if REGULAR.get(node.op) not in (None, *BINARY) else 6
    return range(0, end, 3), end + 1 + node.op.endswith("QGemm")


@rule("qoperator-to-qdq", root=tuple(CONVERTERS), cures_only=True, min_opset=PER_AXIS_OPSET)
def qoperator_to_qdq(node: Node, build: Builder) -> Proposal:
    if any(tensor.is_float and tensor.type_name != "float32" for tensor in node.inputs):
        return Skip(f"the scales of {node.name} are not float32")
    return CONVERTERS[node.op](node, build)


@rule("qoperator-to-qdq-rounded", root=tuple(CONVERTERS), kind=Kind.APPROXIMATE, min_opset=PER_AXIS_OPSET)
def qoperator_to_qdq_rounded(node: Node, build: Builder) -> Proposal:
    """Write an integer operator as a QDQ group, where the CPU check sees a difference of rounding.

    It is the rewrite of `qoperator-to-qdq`. The check runs a group in float, as it is written, and a deep
    network magnifies the rare values that then round to the other step. A runtime that merges the group
    into an integer operator again gives the original's results.
    """
    return qoperator_to_qdq.propose(node, build)
