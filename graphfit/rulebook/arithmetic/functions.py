"""Trigonometric and hyperbolic functions in terms of commoner ones."""

import math

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.term import Term
from graphfit.rulebook.activations._formulas import log1p


@rule("decompose-hyperbolic", root=("Cosh", "Sinh"), cures_only=True)
def decompose_hyperbolic(node: Node, build: Builder) -> Proposal:
    """Write Cosh with Exp, and Sinh as Tanh times Cosh.

    Cosh(x) is exp(x - log 2) + exp(-x - log 2), which overflows only when the result does. The difference
    of the two terms would be Sinh, but would lose every digit near 0.
    """
    x = Term.of(node, build)
    cosh = (x - math.log(2)).op("Exp") + (-math.log(2) - x).op("Exp")
    return (cosh if node.op == "Cosh" else x.op("Tanh") * cosh).tensor


@rule("decompose-inverse-hyperbolic", root=("Acosh", "Asinh", "Atanh"), cures_only=True)
def decompose_inverse_hyperbolic(node: Node, build: Builder) -> Proposal:
    """Write Acosh, Asinh and Atanh with Log and Sqrt, without squaring a large number.

    Acosh(x) is 2 * log(sqrt((x + 1) / 2) + sqrt((x - 1) / 2)), and Atanh(x) is half of log(1 + x) - log(1 -
    x). Asinh(|x|) is log(|x| + sqrt(x**2 + 1)), with max(|x|, 1) taken out of the sum as a factor.
    """
    x = Term.of(node, build)
    if node.op == "Acosh":
        half = x * 0.5
        return (((half + 0.5).op("Sqrt") + (half - 0.5).op("Sqrt")).op("Log") * 2).tensor
    if node.op == "Atanh":
        return ((log1p(x) - log1p(-x)) * 0.5).tensor
    size = abs(x)
    large, small = size.maximum(1), size.minimum(1)
    ratio = small / large
    square = ratio * ratio
    rest = log1p(small + square / ((square + 1).op("Sqrt") + 1))
    return (x.op("Sign") * (large.op("Log") + rest)).tensor


@rule("decompose-inverse-sine", root=("Acos", "Asin"), cures_only=True)
def decompose_inverse_sine(node: Node, build: Builder) -> Proposal:
    """Write Asin and Acos with Atan, by half-angle formulas that never divide by 0.

    Asin(x) is 2 * Atan(x / (1 + sqrt(1 - x**2))), and Acos(x) is 4 * Atan(sqrt(1 - x) / (sqrt(2) + sqrt(1 +
    x))).
    """
    x = Term.of(node, build)
    if node.op == "Asin":
        return ((x / (((1 - x) * (1 + x)).op("Sqrt") + 1)).op("Atan") * 2).tensor
    return (((1 - x).op("Sqrt") / ((1 + x).op("Sqrt") + math.sqrt(2))).op("Atan") * 4).tensor


@rule("decompose-trigonometric", root=("Cos", "Tan"), cures_only=True)
def decompose_trigonometric(node: Node, build: Builder) -> Proposal:
    """Write Tan as Sin / Cos, and Cos as 1 - 2 * Sin(x / 2)**2.

    Halving is exact, whereas adding pi/2 to a large angle would round it.
    """
    x = Term.of(node, build)
    if node.op == "Tan":
        return (x.op("Sin") / x.op("Cos")).tensor
    sine = (x * 0.5).op("Sin")
    return (1 - sine * sine * 2).tensor
