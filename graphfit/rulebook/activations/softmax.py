"""Softmax, LogSoftmax and Hardmax.

Before opset 13 these span every axis from their own to the last; since then, their own alone.
"""

import math

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import FLOAT16_WHOLE_NUMBERS, Term


def _axes(node: Node) -> list[int]:
    rank = node.inputs[0].rank
    axis = node.attrs["axis"] % rank
    return [axis] if node.version >= 13 else list(range(axis, rank))


@rule("softmax-on-last-axis", root=("Hardmax", "LogSoftmax", "Softmax"), cures_only=True)
def softmax_on_last_axis(node: Node, build: Builder) -> Proposal:
    """Run a Softmax, LogSoftmax or Hardmax along the last axis, or else along the rows of a matrix."""
    x, axes = Term.of(node, build), _axes(node)
    moved = x.move_axis(axes[0], -1) if len(axes) == 1 else x
    result = moved.op(node.op, axis=x.rank - 1)
    if len(axes) > 1 or not result.accepted or axes == [x.rank - 1]:
        width = math.prod(x.dims[axis] for axis in axes)
        rows = moved.reshape([x.tensor.size // max(width, 1), width])
        if x.rank == 2 and axes == [1]:
            return None
        result = rows.op(node.op, axis=1).reshape(moved.dims)
    return (result.move_axis(-1, axes[0]) if len(axes) == 1 else result).tensor


@rule("decompose-softmax", root=("LogSoftmax", "Softmax"), cures_only=True)
def decompose_softmax(node: Node, build: Builder) -> Proposal:
    """Write Softmax or LogSoftmax with Exp and ReduceSum, after subtracting the largest element.

    LogSoftmax is not written as the Log of a Softmax, which gives -inf as soon as a probability underflows.
    """
    x, axes = Term.of(node, build), _axes(node)
    shifted = x - x.reduce("ReduceMax", axes)
    if node.op == "LogSoftmax" and not shifted.op("Exp").accepted:
        # The largest probability is 1 over the sum of the powers, and cannot underflow.
        return (shifted + x.op("Softmax", **node.attrs).reduce("ReduceMax", axes).op("Log")).tensor
    powers = shifted.decayed()
    total = powers.reduce("ReduceSum", axes)
    return (powers / total if node.op == "Softmax" else shifted - total.op("Log")).tensor


@rule("fuse-softmax", root="Div")
def fuse_softmax(division: Node, build: Builder) -> Proposal:
    """Put Softmax in place of exp(x) / ReduceSum(exp(x)) along one axis.

    A subtraction of the largest element along that axis goes too. Before opset 13 the axis must be the last.
    """
    exp, total = division.inputs[0].made_by("Exp"), division.inputs[1].made_by("ReduceSum")
    if exp is None or total is None or total.inputs[0] is not exp.output:
        return None
    x, axis = exp.inputs[0], _only_axis(total)
    if axis is None or (build.opset < 13 and axis != x.rank - 1):
        return None
    shift = x.made_by("Sub")
    peak = shift.inputs[1].made_by("ReduceMax") if shift else None
    if shift and peak and peak.inputs[0] is shift.inputs[0] and _only_axis(peak) == axis:
        x = shift.inputs[0]
    return build.op("Softmax", x, axis=axis)


def _only_axis(reduction: Node) -> int | None:
    axes = reduction.arg("axes", [])
    return axes[0] % reduction.inputs[0].rank if len(axes) == 1 and reduction.attrs["keepdims"] else None


@rule("decompose-hardmax", root="Hardmax", cures_only=True, min_opset=11)
def decompose_hardmax(node: Node, build: Builder) -> Proposal:
    """Write Hardmax with ReduceMax and Equal. Among equal maxima the first wins, as in Hardmax.

    Each maximum is marked with its distance from the end, and the largest mark is kept. An axis longer than
    2048, whose marks float16 could not tell apart, is compared with the result of ArgMax.
    """
    x, axes = Term.of(node, build), _axes(node)
    if len(axes) > 1:
        return Skip("it spans several axes")
    size = x.tensor.dim(axes[0])
    places = np.arange(size).reshape([size] + [1] * (x.rank - 1 - axes[0]))
    if size > FLOAT16_WHOLE_NUMBERS:
        return x.op("ArgMax", axis=axes[0], keepdims=1).op("Equal", places).cast(x.dtype).tensor
    marks = x.op("Equal", x.reduce("ReduceMax", axes)).cast(x.dtype) * (size - places)
    return marks.op("Equal", marks.reduce("ReduceMax", axes)).cast(x.dtype).tensor
