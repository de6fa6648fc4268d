"""Float operators that a target may lack, as formulas."""

import math
from collections.abc import Callable
from functools import reduce

from graphfit.formats.tflite.evaluate import ACTIVATION_RANGES
from graphfit.formats.tflite.operators import ACTIVATION
from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal
from graphfit.rewrite.term import Term
from graphfit.rulebook.normalizations._moments import SQUARABLE
from graphfit.rulebook.tflite._declare import approximate, cure

L2_EPSILON = 1e-6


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
    return (x.needs(SQUARABLE) * x).op("AVERAGE_POOL_2D", **node.attrs).op("SQRT")


def _l2_normalized(x: Term, _: Node) -> Term:
    x.needs(SQUARABLE / math.sqrt(x.tensor.dim(-1)))
    return x / _last(x * x, "SUM").op("SQRT").op("MAXIMUM", L2_EPSILON)


def _sign(x: Term, _: Node) -> Term:
    # In steps, since the smallest number must reach 1 and the type holds no factor that large.
    for factor in [2.0**15] * 3 if x.build.arithmetic.narrows(x.tensor) else [2.0**100] * 2:
        x = (x * factor).op("RELU_N1_TO_1")
    return x


def _modulo(x: Term, node: Node) -> Term | None:
    divisor = node.inputs[1].scalar()
    # Any other divisor rounds the quotient, and the result could be off by a whole divisor.
    if divisor is None or divisor < 1 or math.frexp(divisor)[0] != 0.5 or x.tensor.shape != node.output.shape:
        return None
    return x - (x * float(1 / divisor)).op("FLOOR") * float(divisor)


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
    "L2_NORMALIZATION": _l2_normalized,
    "L2_POOL_2D": _l2_pool,
    "REDUCE_MIN": lambda x, node: -(-x).op("REDUCE_MAX", _other(x, node), **node.attrs),
    "SIGN": _sign,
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
