"""Casts that change nothing, and casts that a target takes only by another route."""

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.numerics.ranges import Ranges, is_whole
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.term import Term

PLAIN_TYPES = frozenset(
    {"bool", "float16", "float32", "float64"}
    | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
)


def survives(tensor: Tensor, dtype: np.dtype[np.generic], ranges: Ranges) -> bool:
    """Whether every value that the tensor can hold is exactly a value of this type."""
    if tensor.dtype is None or tensor.type_name not in PLAIN_TYPES or dtype.name not in PLAIN_TYPES:
        return False
    if dtype.kind == "f":
        if tensor.is_float:
            cast = tensor.made_by("Cast")
            return tensor.dtype.itemsize <= dtype.itemsize or bool(
                cast and survives(cast.inputs[0], dtype, ranges)
            )
        limit = 2 ** (np.finfo(dtype.name).nmant + 1)
        return ranges(tensor).within(-limit, limit)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
    return is_whole(tensor) and ranges(tensor).within(low, high)


@rule("merge-casts", root="Cast")
def merge_casts(node: Node, build: Builder) -> Proposal:
    """Drop a Cast to the type that a tensor has, and the first of two Casts if it keeps every value.

    That holds if the type between them is wider, or if the values are known to fit it. A Cast through an
    integer or through float16 rounds, and stays.
    """
    middle, wanted = node.inputs[0], node.output.dtype
    if wanted is None or middle.dtype is None:
        return None
    if middle.dtype == wanted:
        return middle
    first, ranges = middle.made_by("Cast"), Ranges()
    if first is None or wanted.name not in PLAIN_TYPES or not survives(first.inputs[0], middle.dtype, ranges):
        return None
    source = first.inputs[0]
    # An integer that does not fit wraps round, whereas a float that does not fit gives anything.
    if wanted.kind in "iu" and source.is_float != middle.is_float and not survives(source, wanted, ranges):
        return None
    return Term(build, source).cast(wanted).tensor


@rule("cast-like-to-cast", root="CastLike")
def cast_like_to_cast(node: Node, build: Builder) -> Proposal:
    """Write a CastLike as a Cast, so that it no longer waits for a tensor of which it needs only the type."""
    x, wanted = Term.of(node, build), Term.of(node, build, 1).dtype
    return x.tensor if x.dtype == wanted else x.op("Cast", to=wanted, **node.attrs).tensor


@rule("cast-to-bool-as-comparison", root="Cast", cures_only=True, min_opset=11)
def cast_to_bool_as_comparison(node: Node, build: Builder) -> Proposal:
    """Write a Cast to bool as x > 0 if x is never negative or NaN, and otherwise as Not(x == 0)."""
    x = Term.of(node, build)
    if node.output.type_name != "bool" or x.tensor.type_name not in ("float16", "float32", "int32", "int64"):
        return None
    bounds = Ranges()(x.tensor)
    return (x.op("Greater", 0) if bounds.low >= 0 and not bounds.nan else x.op("Equal", 0).op("Not")).tensor


@rule("cast-from-bool-as-where", root="Cast", cures_only=True, min_opset=9)
def cast_from_bool_as_where(node: Node, build: Builder) -> Proposal:
    """Write a Cast from bool to a number as a Where between 1 and 0."""
    if node.inputs[0].type_name != "bool" or node.output.type_name not in ("float16", "float32", "int32"):
        return None
    return build.op("Where", node.inputs[0], np.ones((), node.output.dtype), np.zeros((), node.output.dtype))


@rule("cast-in-two-steps", root="Cast", cures_only=True)
def cast_in_two_steps(node: Node, build: Builder) -> Proposal:
    """Cast by way of int32 or float32, if the target takes both steps and the first keeps every value."""
    x, wanted, ranges = Term.of(node, build), node.output.dtype, Ranges()
    for step in (np.dtype(np.int32), np.dtype(np.float32)):
        if wanted is None or wanted.name not in PLAIN_TYPES or step in (x.dtype, wanted):
            continue
        if survives(x.tensor, step, ranges) and (
            wanted.kind not in "iu" or survives(x.tensor, wanted, ranges)
        ):
            middle = x.cast(step)
            if middle.accepted and (result := middle.cast(wanted)).accepted:
                return result.tensor
    return None
