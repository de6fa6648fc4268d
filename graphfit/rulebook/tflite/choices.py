"""SELECT and its comparison, without booleans."""

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.views import keeps_scale
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rewrite.term import Term
from graphfit.rulebook.tflite._declare import cure
from graphfit.rulebook.tflite._integers import (
    Grid,
    rescaled,
    staircase,
)
from graphfit.rulebook.tflite._tables import COMPARE

COMPARISON_HEADROOM = 256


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


@cure("tflite-threshold-to-convolutions", root=("SELECT", "SELECT_V2"))
def threshold_to_convolutions(node: Node, build: Builder) -> Proposal:
    """Replace an int8 comparison with a number, and the SELECT of that input or of numbers, by convolutions.

    The pair is a table of 256 results with a few bends, each of which takes one channel of a 1x1 convolution.
    """
    test = node.inputs[0].made_by(*COMPARE)
    if test is None or node.output.type_name != "int8" or not keeps_scale(node, node.inputs[1:]):
        return None
    variable = {tensor for tensor in (*test.inputs, *node.inputs[1:]) if tensor.scalar() is None}
    if len(variable) != 1 or (data := variable.pop()).is_constant or data.shape != node.output.shape:
        return None

    def steps(tensor: Tensor) -> Array:
        grid = Grid.of(tensor)
        return grid.steps if tensor is data else np.array(tensor.scalar() - grid.zero)

    if max(Grid.of(tensor).scale for tensor in test.inputs) >= 1:
        return Skip("the comparison's kernel cannot take a scale of 1 or more")
    sides = (rescaled(steps(tensor) * COMPARISON_HEADROOM, Grid.of(tensor).scale) for tensor in test.inputs)
    return staircase(
        build, data, np.where(COMPARE[test.op](*sides), *map(steps, node.inputs[1:])), node.output
    )
