"""Undo the detours with which JAX and TensorFlow write a reduction."""

import math

from graphfit.graph import Node
from graphfit.graph.views import reduced_axes
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rulebook.rank._views import RESHAPES

REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")


@rule("keep-reduced-axes", root=RESHAPES)
def keep_reduced_axes(reshape: Node, build: Builder) -> Proposal:
    """Let a reduction keep its axes, where a Reshape only puts them back.

    A Softmax or a normalisation that is spelled out this way can then be fused.
    """
    reduction = reshape.inputs[0].made_by(*REDUCTIONS)
    if reduction is None or reduction.attrs["keepdims"]:
        return None
    data, axes = reduction.inputs[0], reduced_axes(reduction)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(data.dims))
    return build.again(reduction, *reduction.inputs, keepdims=1) if kept == reshape.output.dims else None


@rule("drop-infinite-bound", root=("Max", "Min"))
def drop_infinite_bound(node: Node, build: Builder) -> Proposal:
    """Drop the Max of a tensor and minus infinity, or its Min with infinity, unless it broadcasts."""
    if len(node.inputs) != 2:
        return None
    data, bound = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    is_idle = bound.scalar() == (-math.inf if node.op == "Max" else math.inf)
    return data if is_idle and data.dims == node.output.dims else None
