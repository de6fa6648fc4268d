"""Comparisons and boolean operators in terms of one another, or of floats."""

import numpy as np

from graphfit.graph import Node
from graphfit.numerics.ranges import Ranges
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.term import FLOAT16_WHOLE_NUMBERS, Term

MIRRORED = {
    "Greater": "Less",
    "GreaterOrEqual": "LessOrEqual",
    "Less": "Greater",
    "LessOrEqual": "GreaterOrEqual",
}
COMPARISONS = (*MIRRORED, "Equal")


@rule("mirror-comparison", root=tuple(MIRRORED), cures_only=True)
def mirror_comparison(node: Node, build: Builder) -> Proposal:
    """Write a < b as b > a, and likewise for the other orderings."""
    return build.op(MIRRORED[node.op], *node.inputs[::-1])


@rule("decompose-comparison", root=("Equal", "GreaterOrEqual", "LessOrEqual"), cures_only=True)
def decompose_comparison(node: Node, build: Builder) -> Proposal:
    """Write >=, <= and == with Greater and Less.

    a >= b is Not(a < b) only if neither can be NaN; otherwise it is Or(a > b, a == b). Equal is left alone
    if an input can be NaN.
    """
    a, b, ranges = Term.of(node, build), Term.of(node, build, 1), Ranges()
    if a.dtype.kind not in "fiu":
        return None
    if ranges(a.tensor).nan or ranges(b.tensor).nan or a.tensor is b.tensor:
        strict = node.op.removesuffix("OrEqual")
        return None if node.op == "Equal" else a.op(strict, b).op("Or", a.op("Equal", b)).tensor
    if node.op == "Equal":
        return a.op("Greater", b).op("Or", a.op("Less", b)).op("Not").tensor
    return a.op("Less" if node.op == "GreaterOrEqual" else "Greater", b).op("Not").tensor


@rule("compare-as-floats", root=COMPARISONS, cures_only=True, min_opset=11)
def compare_as_floats(node: Node, build: Builder) -> Proposal:
    """Compare integers or booleans as floats, if one side is known to stay under 2048 in size.

    The other side may be of any size: rounding it, even to float16, cannot carry it past such a number.
    """
    a, b, ranges = Term.of(node, build), Term.of(node, build, 1), Ranges()
    limit = FLOAT16_WHOLE_NUMBERS - 1
    if a.dtype.kind not in "biu" or not any(ranges(tensor).within(-limit, limit) for tensor in node.inputs):
        return None
    return a.cast(np.float32).op(node.op, b.cast(np.float32)).tensor


@rule("logic-as-floats", root=("And", "Not", "Or", "Xor"), cures_only=True)
def logic_as_floats(node: Node, build: Builder) -> Proposal:
    """Compute And, Or, Xor and Not on 0.0 and 1.0. The Casts between two such steps then cancel."""
    a = Term.of(node, build).cast(np.float32)
    if node.op == "Not":
        return (1 - a).cast(np.bool_).tensor
    b = Term.of(node, build, 1).cast(np.float32)
    if node.op == "And":
        return (a * b).cast(np.bool_).tensor
    return ((a + b).clip(0, 1) if node.op == "Or" else abs(a - b)).cast(np.bool_).tensor


@rule("decompose-xor", root="Xor", cures_only=True)
def decompose_xor(node: Node, build: Builder) -> Proposal:
    """Write Xor as (a Or b) And Not (a And b)."""
    a, b = Term.of(node, build), node.inputs[1]
    return a.op("Or", b).op("And", a.op("And", b).op("Not")).tensor


@rule("drop-negation", root=("Not", "Where"))
def drop_negation(node: Node, build: Builder) -> Proposal:
    """Drop a Not in front of another Not, or in front of a Where by swapping its branches."""
    negation = node.inputs[0].made_by("Not")
    if negation is None:
        return None
    return (
        negation.inputs[0] if node.op == "Not" else build.op("Where", negation.inputs[0], *node.inputs[:0:-1])
    )


@rule("is-nan-to-equal", root="IsNaN", cures_only=True, min_opset=11)
def is_nan_to_equal(node: Node, build: Builder) -> Proposal:
    """Write IsNaN as Not(x == x).

    IsInf has no such rule: an NPU saturates an infinite constant, and the comparison is then always false.
    """
    x = Term.of(node, build)
    return x.op("Equal", x).op("Not").tensor if x.tensor.is_float else None


@rule("decompose-binarizer", root="ai.onnx.ml.Binarizer", cures_only=True)
def decompose_binarizer(node: Node, build: Builder) -> Proposal:
    """Write a Binarizer of floats as a comparison and a Cast."""
    x = Term.of(node, build)
    return x.op("Greater", node.attrs["threshold"]).cast(x.dtype).tensor if x.tensor.is_float else None
