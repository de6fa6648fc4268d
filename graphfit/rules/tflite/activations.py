"""Fused activations, and float operators that a target may lack."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from graphfit.formats.tflite.evaluate import ACTIVATION_RANGES, real_values
from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rules._terms import Term
from graphfit.rules.tflite._declare import approximate, cure, exact
from graphfit.rules.tflite._moves import keeps_scale

ACTIVATION = "fused_activation_function"
FUSABLE = ("RELU", "RELU6", "RELU_N1_TO_1")
HOSTS = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "ADD", "SUB", "MUL", "DIV"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D"),
)
L2_EPSILON = 1e-6


def _host(node: Node) -> Node | None:
    data = node.inputs[0]
    host = data.made_by(*HOSTS) if data.only_consumer else None
    return host if host and host.attrs[ACTIVATION] == "NONE" and not host.is_constant else None


@exact("tflite-fuse-activation", root=FUSABLE)
def fuse_activation(node: Node, build: Builder) -> Proposal:
    """Fuse RELU, RELU6 or RELU_N1_TO_1 into the convolution, pool or arithmetic operator before it.

    On integers it needs the same scale on both sides, since it would otherwise save one rounding.
    """
    if (host := _host(node)) is None:
        return None
    if not keeps_scale(node):
        return Skip("it also changes the scale")
    return build.again(host, *host.inputs, like=node.output, fused_activation_function=node.op)


@approximate("tflite-fuse-rescaling", root=(*FUSABLE, "QUANTIZE"), cures_only=False)
def fuse_rescaling(node: Node, build: Builder) -> Proposal:
    """Let a quantised operator give the scale, and activation, of the QUANTIZE or RELU after it.

    That saves one rounding, so results change slightly. Pools cannot change their scale and are left alone.
    """
    data = node.inputs[0]
    if not data.quantization or data.dtype != node.output.dtype or keeps_scale(node):
        return None
    host = _host(node)
    if host is None or "POOL" in host.op:
        return None
    activation = "NONE" if node.op == "QUANTIZE" else node.op
    return build.again(host, *host.inputs, like=node.output, fused_activation_function=activation)


@cure("tflite-unfuse-activation", root=HOSTS)
def unfuse_activation(node: Node, build: Builder) -> Proposal:
    """Give a fused RELU, RELU6 or RELU_N1_TO_1 an operator of its own."""
    activation = node.attrs[ACTIVATION]
    if activation not in FUSABLE or not (node.output.is_float or node.output.quantization):
        return None
    plain = build.again(node, *node.inputs, like=node.output, fused_activation_function="NONE")
    return build.op(activation, plain, like=node.output)


@exact("tflite-drop-idle-clamp", root=("MAXIMUM", "MINIMUM", *FUSABLE, "RELU_0_TO_1"))
def drop_idle_clamp(node: Node, build: Builder) -> Proposal:
    """Drop a RELU, or a MAXIMUM or MINIMUM with a constant, that no value of its quantised input can reach.

    A quantiser fits the range to the clamp's result, so the conversion to integers has clamped already.
    """
    data, *bound = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    if data.quantization is None or data.shape != node.output.shape or not keeps_scale(node, node.inputs):
        return None
    limits = np.iinfo(data.type_name)
    if bound:
        idle = limits.min if node.op == "MAXIMUM" else limits.max
        return data if bound[0].scalar() == idle and (bound[0].size == 1 or data.is_static) else None
    ends = real_values(build.constant([limits.min, limits.max], data.dtype, data.quantization))
    low, high = ACTIVATION_RANGES[node.op]
    return data if low <= ends[0] and ends[1] <= high else None


def _last(x: Term, op: str) -> Term:
    return x.op(op, axis=[x.rank - 1], keep_dims=True)


def _log_softmax(x: Term, _: Node) -> Term:
    shifted = x - _last(x, "REDUCE_MAX")
    return shifted - _last(shifted.op("EXP"), "SUM").op("LOG")


def _tanh_gelu(x: Term) -> Term:
    return x * ((x * x * 0.044715 + 1) * x * (2 * math.sqrt(2 / math.pi))).op("LOGISTIC")


def _other(x: Term, node: Node) -> Term:
    return x.like(node.inputs[1])


def _clamped(x: Term, node: Node) -> Term:
    low, high = ACTIVATION_RANGES[node.op]
    return x.op("MAXIMUM", low).op("MINIMUM", high)


def _l2_pool(x: Term, node: Node) -> Term:
    return (x * x).op("AVERAGE_POOL_2D", **node.attrs).op("SQRT")


def _modulo(x: Term, node: Node) -> Term | None:
    divisor = node.inputs[1].scalar()
    # Any other divisor rounds the quotient, and the result could be off by a whole divisor.
    if divisor is None or divisor < 1 or math.frexp(divisor)[0] != 0.5 or x.tensor.shape != node.output.shape:
        return None
    return x - (x * (1 / divisor)).op("FLOOR") * divisor


def _truncated(x: Term, _: Node) -> Term | None:
    narrowing = x.tensor.made_by("CAST")
    if (
        narrowing is None
        or x.tensor.type_name not in ("int32", "int64")
        or narrowing.inputs[0].type_name != "float32"
    ):
        return None
    x = Term(x.build, narrowing.inputs[0])
    return x.op("RELU").op("FLOOR") + x.op("MINIMUM", 0).op("CEIL")


FORMULAS: dict[str, Callable[[Term, Node], Term | None]] = {
    "SQUARE": lambda x, _: x * x,
    "RSQRT": lambda x, _: 1 / x.op("SQRT"),
    "SQUARED_DIFFERENCE": lambda x, node: (gap := x - _other(x, node)) * gap,
    "HARD_SWISH": lambda x, _: x * (x + 3).op("RELU6") * (1 / 6),
    "ELU": lambda x, _: x.op("RELU") + (x.op("MINIMUM", 0).op("EXP") - 1),
    "GELU": lambda x, node: _tanh_gelu(x) if node.attrs["approximate"] else None,
    "RELU_0_TO_1": _clamped,
    "RELU_N1_TO_1": _clamped,
    "RELU6": _clamped,
    "FLOOR_DIV": lambda x, node: (x / _other(x, node)).op("FLOOR"),
    "FLOOR_MOD": _modulo,
    "CAST": _truncated,
    "ADD_N": lambda x, node: reduce(Term.__add__, node.inputs[1:], x),
    "LOG_SOFTMAX": _log_softmax,
    "SOFTMAX": lambda x, node: (x * node.attrs["beta"]).op("SOFTMAX") if node.attrs["beta"] != 1 else None,
    "L2_NORMALIZATION": lambda x, _: x / _last(x * x, "SUM").op("SQRT").op("MAXIMUM", L2_EPSILON),
    "L2_POOL_2D": _l2_pool,
    "REDUCE_MIN": lambda x, node: -(-x).op("REDUCE_MAX", _other(x, node), **node.attrs),
    # Twice over, since 2**-149 must reach 1 and no float32 is that large.
    "SIGN": lambda x, _: ((x * 2.0**100).op("RELU_N1_TO_1") * 2.0**100).op("RELU_N1_TO_1"),
}


@cure("tflite-spell-out-operator", root=tuple(FORMULAS))
def spell_out_operator(node: Node, build: Builder) -> Proposal:
    """Write a float32 operator that the target lacks as its formula.

    It covers SQUARE, RSQRT, SQUARED_DIFFERENCE, HARD_SWISH, ELU, the tanh form of GELU, the bounded RELUs,
    SIGN, FLOOR_DIV, ADD_N, LOG_SOFTMAX, SOFTMAX with a beta, L2_NORMALIZATION, L2_POOL_2D, REDUCE_MIN,
    FLOOR_MOD by a power of two, and a CAST to integers and back.
    """
    if node.output.type_name != "float32" or node.is_constant or node.attrs.get(ACTIVATION, "NONE") != "NONE":
        return None
    result = FORMULAS[node.op](Term.of(node, build), node)
    return None if result is None else result.tensor


@approximate("tflite-gelu-by-logistic", root="GELU")
def gelu_by_logistic(node: Node, build: Builder) -> Proposal:
    """Write the exact float GELU in its tanh form, with MUL, ADD and LOGISTIC. It differs by less than
    0.0005.
    """
    is_exact_form = node.output.type_name == "float32" and not node.attrs["approximate"]
    return _tanh_gelu(Term.of(node, build)).tensor if is_exact_form else None


@cure("tflite-select-to-arithmetic", root=("SELECT", "SELECT_V2"))
def select_to_arithmetic(node: Node, build: Builder) -> Proposal:
    """Replace a float SELECT and its comparison by arithmetic, where that needs no booleans.

    Choosing between the two compared values is MAXIMUM or MINIMUM. TensorFlow's `divide_no_nan`, which gives
    0 where the divisor d is 0, is x * m / (d + (1 - m)) with m = min(ceil(abs(d)), 1); x must be finite. A
    choice among the compared values and constants, all finite, is a sum of masked terms. Any other choice
    stays, since a mask would let an infinity or NaN through from the side that is not chosen.
    """
    condition, chosen, otherwise = node.inputs
    test = condition.producer
    if test is None or node.output.type_name != "float32" or len(test.inputs) != 2:
        return None
    if node.op == "SELECT" and condition.shape != node.output.shape:
        return None
    if test.op.startswith(("GREATER", "LESS")):
        is_greater = test.op.startswith("GREATER")
        for first, second, op in ((chosen, otherwise, is_greater), (otherwise, chosen, not is_greater)):
            if _same_value(test.inputs[0], first) and _same_value(test.inputs[1], second):
                return build.op("MAXIMUM" if op else "MINIMUM", first, second)
        return _masked(build, test, chosen, otherwise)
    if test.op not in ("EQUAL", "NOT_EQUAL"):
        return None
    zero, quotient = (chosen, otherwise) if test.op == "EQUAL" else (otherwise, chosen)
    division, (divisor, tested) = quotient.made_by("Div"), sorted(test.inputs, key=lambda t: t.is_constant)
    if division is None or division.inputs[1] is not divisor or zero.scalar() != 0 or tested.scalar() != 0:
        return None
    mask = abs(Term(build, divisor)).op("CEIL").op("MINIMUM", 1)
    return (Term.of(division, build) * mask / ((1 - mask) + divisor)).tensor


def _masked(build: Builder, test: Node, chosen: Tensor, otherwise: Tensor) -> Tensor | None:
    branches = (
        (t in test.inputs and not t.is_constant) or (t.is_constant and np.isfinite(t.array()).all())
        for t in (chosen, otherwise)
    )
    if not all(branches) or any(tensor.type_name != "float32" for tensor in test.inputs):
        return None
    # a >= b is the opposite of b > a.
    is_strict = not test.op.endswith("EQUAL")
    larger, smaller = test.inputs if test.op.startswith("GREATER") == is_strict else test.inputs[::-1]
    mask = (Term(build, larger) - smaller).op("RELU").op("MINIMUM", 1).op("CEIL")
    first, second = (chosen, otherwise) if is_strict else (otherwise, chosen)
    return (mask * first + (1 - mask) * second).tensor


def _same_value(first: Tensor, second: Tensor) -> bool:
    return first is second or (first.scalar() is not None and first.scalar() == second.scalar())
