"""ArgMax, ArgMin and TopK."""

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.term import Term


@rule("arg-last-index-to-first", root=("ArgMax", "ArgMin"), cures_only=True)
def arg_last_index_to_first(node: Node, build: Builder) -> Proposal:
    """Find the last of equal extremes as the first in the reversed axis, and count back from the end."""
    if not node.attrs.get("select_last_index"):
        return None
    x, axis = Term.of(node, build), node.attrs["axis"]
    size = x.tensor.dim(axis)
    if size == 0:
        return None
    first = x.slice(axis, size - 1, -1, -1).op(node.op, axis=axis, keepdims=node.attrs["keepdims"])
    return (size - 1 - first.cast(np.int32)).cast(np.int64).tensor


@rule("mirror-search", root=("ArgMax", "ArgMin", "TopK"), cures_only=True)
def mirror_search(node: Node, build: Builder) -> Proposal:
    """Write ArgMin as the ArgMax of -x or the other way round, and the smallest K as the largest K of -x.

    Only for floats: the most negative integer has no opposite.
    """
    x = Term.of(node, build)
    if not x.tensor.is_float or (node.op == "TopK" and node.attrs.get("largest", 1)):
        return None
    if node.op != "TopK":
        return (-x).op("ArgMax" if node.op == "ArgMin" else "ArgMin", **node.attrs).tensor
    values, indices = build.multi("TopK", 2, (-x).tensor, *node.inputs[1:], **{**node.attrs, "largest": 1})
    return [(-Term(build, values)).tensor, indices]


@rule("search-last-axis", root=("ArgMax", "ArgMin", "TopK"), cures_only=True)
def search_last_axis(node: Node, build: Builder) -> Proposal:
    """Run an ArgMax, ArgMin or TopK along the last axis, between transposes."""
    x = Term.of(node, build)
    axis, last = node.attrs["axis"] % x.rank, x.rank - 1
    if axis == last:
        return None
    moved, settings = x.move_axis(axis, last).tensor, {**node.attrs, "axis": last}
    results = build.multi(node.op, len(node.outputs), moved, *node.inputs[1:], **settings)
    if not node.attrs.get("keepdims", 1):
        return results
    return [Term(build, result).move_axis(last, axis).tensor for result in results]


@rule("top-one-to-arg-max", root="TopK", cures_only=True)
def top_one_to_arg_max(node: Node, build: Builder) -> Proposal:
    """Write a TopK with K = 1 as ReduceMax and ArgMax, or as ReduceMin and ArgMin."""
    x, axis = Term.of(node, build), node.attrs["axis"] % node.inputs[0].rank
    if node.output.dim(axis) != 1:
        return None
    extreme = "Max" if node.attrs.get("largest", 1) else "Min"
    return [x.reduce(f"Reduce{extreme}", [axis]).tensor, x.op(f"Arg{extreme}", axis=axis, keepdims=1).tensor]
