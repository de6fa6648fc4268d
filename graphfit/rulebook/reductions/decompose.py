"""Reductions in terms of commoner ones, or of none."""

import math

import numpy as np

from graphfit.graph import Node
from graphfit.graph.views import reduced_axes
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import FEW_PIECES, combine, reshape
from graphfit.rewrite.term import FLOAT16_MAX, FLOAT16_SMALLEST_NORMAL, Term
from graphfit.rulebook.normalizations._moments import scaled_down

PAIRWISE = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}


@rule("drop-trivial-reduction", root=(*PAIRWISE, "ReduceMean"))
def drop_trivial_reduction(node: Node, build: Builder) -> Proposal:
    """Drop a sum, product, mean, maximum or minimum of one element each, or make it a Reshape."""
    x = Term.of(node, build)
    if any(x.tensor.dim(axis) != 1 for axis in reduced_axes(node)):
        return None
    return x.tensor if x.rank == node.output.rank else x.reshape(node.output.dims).tensor


@rule("decompose-norm-reduction", root=("ReduceL1", "ReduceL2", "ReduceSumSquare"), cures_only=True)
def decompose_norm_reduction(node: Node, build: Builder) -> Proposal:
    """Write ReduceL1, ReduceSumSquare and ReduceL2 with ReduceSum.

    An L2 norm of 256 has a square that overflows float16. So where the target has Abs and ReduceMax, the
    elements are divided by the largest and the root is multiplied by it. The L2 norm of integers is left
    alone.
    """
    x, axes, keep = Term.of(node, build), reduced_axes(node), bool(node.attrs["keepdims"])
    if node.op != "ReduceL2":
        return (abs(x) if node.op == "ReduceL1" else x * x).reduce("ReduceSum", axes, keep).tensor
    if not x.tensor.is_float or x.tensor.size == 0:
        return Skip(f"{x.tensor.name} holds no floats")
    room = math.sqrt(FLOAT16_MAX / math.prod(x.tensor.dim(axis) for axis in axes))
    to = min(1.0, 2.0 ** math.floor(math.log2(room)))
    scaled, peak = scaled_down(x, axes, to=to, unscaled_up_to=room)
    root = (scaled * scaled).reduce("ReduceSum", axes).op("Sqrt")
    return (root if peak is None else root * peak).reshape(node.output.dims).tensor


@rule("decompose-log-reduction", root=("ReduceLogSum", "ReduceLogSumExp"), cures_only=True)
def decompose_log_reduction(node: Node, build: Builder) -> Proposal:
    """Write ReduceLogSum and ReduceLogSumExp with ReduceSum.

    The largest element is subtracted before Exp and added after Log, so nothing overflows. It is first
    limited to the finite numbers, so that a row which is all -inf gives -inf.
    """
    x, axes = Term.of(node, build), reduced_axes(node)
    if not x.tensor.is_float or x.tensor.size == 0:
        return Skip(f"{x.tensor.name} holds no floats")
    if node.op == "ReduceLogSum":
        x.needs(FLOAT16_MAX / math.prod(x.dims[axis] for axis in axes))
        return x.reduce("ReduceSum", axes, bool(node.attrs["keepdims"])).op("Log").tensor
    largest = float(np.finfo(x.dtype).max)
    peak = x.reduce("ReduceMax", axes).clip(-largest, largest)
    total = (x - peak).decayed().reduce("ReduceSum", axes)
    return (total.op("Log") + peak).reshape(node.output.dims).tensor


@rule("swap-sum-and-mean", root=("ReduceMean", "ReduceSum"), cures_only=True)
def swap_sum_and_mean(node: Node, build: Builder) -> Proposal:
    """Write a sum of floats as a mean times the count, or a mean as a sum of scaled elements.

    The elements are scaled before they are summed, so that the sum cannot overflow. A count above 16384,
    whose reciprocal float16 holds badly, is left alone.
    """
    x, axes, keep = Term.of(node, build), reduced_axes(node), bool(node.attrs["keepdims"])
    count = math.prod(x.tensor.dim(axis) for axis in axes)
    if not x.tensor.is_float or not 1 < count <= 1 / FLOAT16_SMALLEST_NORMAL:
        return None
    if node.op == "ReduceSum":
        return (x.reduce("ReduceMean", axes, keep) * count).tensor
    return (x * (1 / count)).reduce("ReduceSum", axes, keep).tensor


@rule("mirror-reduction", root=("ReduceMax", "ReduceMin"), cures_only=True)
def mirror_reduction(node: Node, build: Builder) -> Proposal:
    """Write the ReduceMin of floats as -ReduceMax(-x), or the other way round."""
    if not node.output.is_float:
        return None
    opposite = "ReduceMin" if node.op == "ReduceMax" else "ReduceMax"
    return (-(-Term.of(node, build)).reduce(opposite, reduced_axes(node), node.attrs["keepdims"])).tensor


@rule("reduce-by-halving", root=tuple(PAIRWISE), cures_only=True)
def reduce_by_halving(node: Node, build: Builder) -> Proposal:
    """Compute a product, sum, maximum or minimum by combining the halves of an axis until one element is
    left.

    An axis of n elements takes about log2(n) steps. Unlike exp(sum(log(x))), this holds for zeros and
    negative numbers.
    """
    x, op = Term.of(node, build), PAIRWISE[node.op]
    if x.tensor.size == 0 or x.tensor.type_name == "bool":
        return None
    for axis in reduced_axes(node):
        left_over = []
        while (size := x.dims[axis]) > 1:
            half = size // 2
            if size % 2 and op in ("Add", "Mul"):
                left_over.append(x.slice(axis, size - 1, size))
                size -= 1
            # For Max and Min the halves of an odd axis may overlap.
            x = x.slice(axis, 0, size - half).op(op, x.slice(axis, half, size))
        for part in left_over:
            x = x.op(op, part)
    return x.reshape(node.output.dims).tensor


@rule("add-channel-groups", root="ReduceSum", cures_only=True)
def add_channel_groups(node: Node, build: Builder) -> Proposal:
    """Write the sum over the second of five axes, as in split attention, as that of slices of an image."""
    x = Term.of(node, build)
    if x.rank != 5 or reduced_axes(node) != [1] or not 1 < x.dims[1] <= FEW_PIECES or not x.tensor.size:
        return None
    batch, count, size, *plane = x.dims
    image = Term(build, reshape(build, x.tensor, [batch, count * size, *plane]))
    groups = [image.slice(1, index * size, (index + 1) * size).tensor for index in range(count)]
    return build.reshape(combine(build, "Add", groups), node.output.dims)


@rule("reduction-to-matmul", root=("ReduceMean", "ReduceSum"), cures_only=True)
def reduction_to_matmul(node: Node, build: Builder) -> Proposal:
    """Compute a sum or mean of floats as the product with a constant column."""
    x, axes = Term.of(node, build), reduced_axes(node)
    count = math.prod(x.dims[axis] for axis in axes)
    if (
        not x.tensor.is_float
        or count < 2
        or (node.op == "ReduceMean" and count > 1 / FLOAT16_SMALLEST_NORMAL)
    ):
        return None
    kept = [axis for axis in range(x.rank) if axis not in axes]
    rows = x.transpose(kept + axes).reshape([node.output.size, count])
    column = np.full((count, 1), 1 / count if node.op == "ReduceMean" else 1)
    return (rows @ column).reshape(node.output.dims).tensor


@rule("reduce-with-kept-axes", root=(*PAIRWISE, "ReduceMean"), cures_only=True)
def reduce_with_kept_axes(node: Node, build: Builder) -> Proposal:
    """Reduce one named axis at a time and keep it, then reshape to the result's shape."""
    x, axes = Term.of(node, build), reduced_axes(node)
    # A mean of integers would be truncated at each step.
    if (len(axes) < 2 and node.attrs["keepdims"]) or (node.op == "ReduceMean" and not x.tensor.is_float):
        return None
    for axis in reversed(axes):
        x = x.reduce(node.op, [axis])
    return x.reshape(node.output.dims).tensor
