"""Sums, quotients, powers and signs in terms of one another."""

import math
from functools import reduce

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import BOTH_FORMATS, FLOAT16_MAX, FLOAT16_SMALLEST_NORMAL, Term

MAX_WHOLE_POWER = 16
NEUTRAL = {"Add": 0, "Div": 1, "Mul": 1, "Pow": 1, "Sub": 0}


@rule("split-variadic", root=("Max", "Mean", "Min", "Sum"), cures_only=True)
def split_variadic(node: Node, build: Builder) -> Proposal:
    """Write a Sum, Mean, Max or Min of any number of inputs as a chain of operators with two.

    A Mean scales each input first, so that the sum cannot overflow.
    """
    if len(node.inputs) == 2 and node.kind in ("Max", "Min"):
        return None
    terms = [Term(build, tensor) for tensor in node.inputs]
    if node.kind == "Mean":
        terms = [term * (1 / len(terms)) for term in terms]
    op = node.kind if node.kind in ("Max", "Min") else "Add"
    return reduce(lambda total, term: total.op(op, term), terms).tensor


@rule("drop-neutral-arithmetic", root=tuple(NEUTRAL), formats=BOTH_FORMATS)
def drop_neutral_arithmetic(node: Node, build: Builder) -> Proposal:
    """Drop an addition of 0, or a product, quotient or power by 1, unless it broadcasts its other input."""
    orders = (node.inputs, node.inputs[::-1]) if node.kind in ("Add", "Mul") else (node.inputs,)
    for data, other in orders:
        if data.is_constant or not other.is_constant:
            continue
        unchanged = (other.size == 1 and other.rank <= data.rank) or data.dims == node.output.dims
        if unchanged and other.scalar() == NEUTRAL[node.kind]:
            return data
    return None


@rule("div-to-mul", root="Div", formats=BOTH_FORMATS, cures_only=True)
def div_to_mul(node: Node, build: Builder) -> Proposal:
    """Multiply by the reciprocal of a constant instead of dividing by it.

    Not for integers, whose division truncates, nor for a reciprocal beyond float16's normal range, nor ahead
    of a step that rounds or compares, which could turn a difference in the last digit into a whole unit.
    """
    x, divisor = Term.of(node, build), node.inputs[1]
    if not divisor.is_constant:
        return None
    if not x.tensor.is_float:
        return Skip("integer division truncates")
    size = np.abs(divisor.array().astype(np.float64))
    if not ((size >= 1 / FLOAT16_MAX) & (size <= 1 / FLOAT16_SMALLEST_NORMAL)).all():
        return Skip(f"the reciprocal of {divisor.name} does not fit float16")
    steps = ("CAST", "Cast", "Ceil", "Equal", "Floor", "Round")
    if (np.frexp(size)[0] != 0.5).any() and any(reader.kind in steps for reader in node.output.consumers):
        return Skip("the quotient is rounded or compared")
    return (x * np.asarray(1 / divisor.array().astype(np.float64))).tensor


@rule("swap-div-and-reciprocal", root=("Div", "Reciprocal"), cures_only=True)
def swap_div_and_reciprocal(node: Node, build: Builder) -> Proposal:
    """Write Reciprocal(x) as 1 / x, or 1 / x as Reciprocal(x)."""
    x = Term.of(node, build, -1)
    if node.kind == "Reciprocal":
        return (1 / x).tensor
    plain = x.tensor.is_float and node.inputs[0].scalar() == 1 and x.dims == node.output.dims
    return x.op("Reciprocal").tensor if plain else None


@rule("compute-numerator", root=("Div", "Reciprocal"), cures_only=True)
def compute_numerator(node: Node, build: Builder) -> Proposal:
    """Write c / x as Clip(x, c, c) / x, for a target that does not divide a constant."""
    x, number = Term.of(node, build, -1), 1 if node.kind == "Reciprocal" else node.inputs[0].scalar()
    if number is None or not math.isfinite(number) or not x.tensor.is_float or x.dims != node.output.dims:
        return None
    return (x.clip(number, number) / x).tensor


@rule("sub-to-add", root=("Neg", "Sub"), formats=BOTH_FORMATS, cures_only=True)
def sub_to_add(node: Node, build: Builder) -> Proposal:
    """Write Neg as a product by -1, and a - b as a + b * -1. Unsigned integers are left alone."""
    x = Term.of(node, build, -1)
    if x.dtype.kind == "u":
        return Skip(f"{x.tensor.name} is unsigned")
    return (-x if node.kind == "Neg" else Term.of(node, build) + -x).tensor


@rule("add-to-sub", root="Add", cures_only=True)
def add_to_sub(node: Node, build: Builder) -> Proposal:
    """Subtract the opposite of a float constant instead of adding it, ahead of a Mul.

    A compiler that merges an Add with the Mul after it may overflow where the two steps do not.
    """
    data, shift = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    reader = node.output.only_consumer
    if not (shift.is_constant and shift.is_float and reader and reader.op == "Mul"):
        return None
    return (Term(build, data) - np.asarray(-shift.array())).tensor


@rule("constant-factor-last", root="Mul", cures_only=True)
def constant_factor_last(node: Node, build: Builder) -> Proposal:
    """Write weights * (x * r) as (x * r) * weights, the only order in which some compilers fuse a norm."""
    first, second = node.inputs
    is_weighted = first.is_constant and not second.is_constant and second.made_by("Mul")
    return build.op("Mul", second, first) if is_weighted else None


@rule("divide-before-softmax", root="Mul", cures_only=True)
def divide_before_softmax(node: Node, build: Builder) -> Proposal:
    """Divide by the reciprocal of the one number that scales a Softmax, so that the two stay apart."""
    data, scale = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    reader, factor = node.output.only_consumer, scale.scalar()
    if reader is None or reader.op != "Softmax" or not factor or scale.size != 1:
        return None
    return (Term(build, data) / np.full(scale.dims, 1 / factor)).tensor


@rule("decompose-pow", root="Pow", formats=BOTH_FORMATS, cures_only=True)
def decompose_pow(node: Node, build: Builder) -> Proposal:
    """Write a constant power with Mul, Sqrt and Div.

    This covers whole exponents up to 16 in size, and 1/2 and -1/2. A negative power is taken of 1 / x, so
    that nothing overflows unless the result does.
    """
    x, exponent = Term.of(node, build), node.inputs[1].scalar()
    if exponent is None or not x.tensor.is_float or x.tensor.shape != node.output.shape:
        return None
    if abs(exponent) == 0.5:
        return (x.op("Sqrt") if exponent > 0 else 1 / x.op("Sqrt")).tensor
    if abs(exponent) not in range(1, MAX_WHOLE_POWER + 1):
        return Skip(f"the exponent is {exponent}")
    base = x if exponent > 0 else 1 / x
    result = base
    for bit in f"{int(abs(exponent)):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result.tensor


@rule("match-pow-types", root="Pow", cures_only=True)
def match_pow_types(node: Node, build: Builder) -> Proposal:
    """Give a constant exponent the type of its float base, if that type holds it exactly."""
    x, exponent = Term.of(node, build), node.inputs[1]
    if not x.tensor.is_float or exponent.dtype == x.dtype:
        return None
    values = exponent.array()
    if np.abs(values).max(initial=0) > FLOAT16_MAX or (values.astype(x.dtype) != values).any():
        return Skip(f"{exponent.name} does not fit {x.dtype}")
    return x.op("Pow", values).tensor


@rule("sqrt-to-pow", root="Sqrt", formats=BOTH_FORMATS, cures_only=True)
def sqrt_to_pow(node: Node, build: Builder) -> Proposal:
    """Write Sqrt as the power 1/2."""
    return Term.of(node, build).op("Pow", 0.5).tensor


@rule("decompose-abs", root=("Abs", "Sign"), formats=BOTH_FORMATS, cures_only=True)
def decompose_abs(node: Node, build: Builder) -> Proposal:
    """Write the Abs of floats as Relu(x) + Relu(-x), and their Sign as (x > 0) - (x < 0).

    The Sign of NaN, which ONNX does not define, becomes 0.
    """
    x = Term.of(node, build)
    if not x.tensor.is_float:
        return None
    if node.kind == "Abs":
        return (x.maximum(0) + (-x).maximum(0)).tensor
    return (x.op("Greater", 0).cast(x.dtype) - x.op("Less", 0).cast(x.dtype)).tensor


@rule("mirror-operator", root=("Ceil", "Floor", "Max", "Min"), formats=BOTH_FORMATS, cures_only=True)
def mirror_operator(node: Node, build: Builder) -> Proposal:
    """Write Ceil as -Floor(-x) and Min as -Max(-a, -b), or the other way round. Only for floats."""
    if not node.output.is_float:
        return None
    opposite = {"Ceil": "Floor", "Floor": "Ceil", "Max": "Min", "Min": "Max"}[node.kind]
    first, *rest = (-Term(build, tensor) for tensor in node.inputs)
    return (-first.op(opposite, *rest)).tensor


@rule("decompose-mod", root="Mod", cures_only=True)
def decompose_mod(node: Node, build: Builder) -> Proposal:
    """Write Mod as a - (a / b) * b, with the quotient truncated.

    For integers with `fmod=0`, b is added where the remainder's sign is not b's. For floats the divisor must
    be a constant power of two from 1 up: any other rounds the quotient, and the result could be off by b.
    """
    a, b = Term.of(node, build), Term.of(node, build, 1)
    if not a.tensor.is_float:
        rest = a - a / b * b
        if node.attrs["fmod"] or a.dtype.kind == "u":
            return rest.tensor
        return (rest + b * (rest * b.op("Sign")).op("Less", 0).cast(a.dtype)).tensor
    divisor = b.tensor.scalar()
    if divisor is None or divisor < 1 or math.frexp(divisor)[0] != 0.5:
        return Skip(f"{b.tensor.name} is not a constant power of two")
    quotient = a / b
    whole = a.op("Sign") * abs(quotient).op("Floor") if node.attrs["fmod"] else quotient.op("Floor")
    return (a - whole * b).tensor
