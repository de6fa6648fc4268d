"""Compute a connected group of nodes in another element type, with Casts only at its edge."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import DTypeLike

from graphfit.graph import Node, Tensor
from graphfit.graph.order import in_dependency_order
from graphfit.numerics.ranges import MOVES
from graphfit.rewrite import Builder, Replace
from graphfit.rewrite.term import Term

COMPARING = frozenset({"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
# These round nothing: each result is one of the inputs, or its opposite.
CHOOSING = (
    MOVES | COMPARING | {"Abs", "Clip", "Concat", "Max", "Min", "Neg", "ReduceMax", "ReduceMin", "Where"}
)
# Their other inputs are shapes, axes or indices, whose type the operator fixes.
FIRST_INPUT_ONLY = MOVES | {"CumSum", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"}


def operands(node: Node) -> list[Tensor]:
    """The inputs that hold the values which the node computes with."""
    if node.op in FIRST_INPUT_ONLY:
        return node.inputs[:1]
    return [tensor for tensor in node.inputs[node.op == "Where" :] if tensor]


def results(node: Node) -> list[Tensor]:
    return [] if node.op in COMPARING else node.outputs


def region_around(root: Node, ops: Collection[str], fits: Callable[[Tensor], bool]) -> list[Node]:
    """The nodes of these operators, joined to the root by their values, all of whose values fit. In order."""

    def belongs(node: Node) -> bool:
        if node.op not in ops or node.graph is not root.graph or node.is_constant:
            return False
        return all(tensor.dtype == dtype and fits(tensor) for tensor in operands(node) + results(node))

    dtype = operands(root)[0].dtype
    members: list[Node] = []
    seen, pending = {root}, [root]
    while pending:
        if not belongs(node := pending.pop()):
            continue
        members.append(node)
        for tensor in operands(node) + results(node):
            near = [] if tensor.is_constant else [tensor.producer, *tensor.consumers]
            fresh = [other for other in dict.fromkeys(near) if other is not None and other not in seen]
            seen.update(fresh)
            pending += fresh
    return in_dependency_order(members)


def retyped(region: list[Node], dtype: DTypeLike, build: Builder) -> Replace | None:
    """Every value in the region must survive a Cast to the type, or be allowed to be rounded by it."""
    narrow: dict[Tensor, Tensor] = {}
    replaced: dict[Tensor, Tensor] = {}
    members = set(region)

    def entering(tensor: Tensor) -> Tensor:
        if tensor not in narrow:
            cast = None if tensor.is_constant else tensor.made_by("Cast")
            before = cast.inputs[0] if cast else tensor
            widened = before.dtype is not None and np.can_cast(before.dtype, tensor.type_name)
            narrow[tensor] = Term(build, before if widened else tensor).cast(dtype).tensor
        return narrow[tensor]

    for node in region:
        first, count = node.op == "Where", 1 if node.op in FIRST_INPUT_ONLY else len(node.inputs)
        inputs = [
            entering(tensor) if tensor and first <= index < count else replaced.get(tensor, tensor) or None
            for index, tensor in enumerate(node.inputs)
        ]
        for old, new in zip(
            node.outputs, build.multi(node.op, len(node.outputs), *inputs, **node.attrs), strict=True
        ):
            narrow[old] = new
            replaced[old] = Term(build, new).cast(old.dtype).tensor
    leaving = {
        old: new
        for old, new in replaced.items()
        if old.is_output or any(reader not in members for reader in old.consumers)
    }
    return Replace(leaving) if leaving else None
