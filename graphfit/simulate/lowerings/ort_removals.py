"""Nodes that ONNX Runtime removes before it partitions: no-ops and repeats."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from graphfit.graph import Graph, Node, Tensor
from graphfit.simulate.lowerings import Context, Lowered, like, lowering
from graphfit.simulate.policies import feeders

INT64_MAX = 2**63 - 1
NEVER_MERGED = ("DequantizeLinear", "Dropout", "Multinomial", "Bernoulli")
# Equal constants up to this size count as one tensor.
SHARED_ELEMENTS = 8


def _neutral(node: Node) -> Tensor | None:
    """The other operand, if one is a single 0 that is added or a single 1 that multiplies."""
    first, second = node.inputs
    if first.is_constant and node.op in ("Add", "Mul"):
        first, second = second, first
    if not second.is_constant or second.size != 1 or second.rank > first.rank:
        return None
    return first if second.scalar() == (node.op in ("Mul", "Div")) else None


def _is_whole_slice(node: Node) -> bool:
    steps = node.arg("steps", [1])
    return not any(node.arg("starts")) and set(node.arg("ends")) == {INT64_MAX} and set(steps) == {1}


def _expands_nothing(node: Node) -> bool:
    shape, wanted = node.inputs[0].shape or (), node.arg("shape")
    pairs = zip(shape[::-1], wanted[::-1], strict=False)
    return len(wanted) <= len(shape) and all(size in (1, old) for old, size in pairs)


def _casts_nothing(node: Node) -> bool:
    if node.inputs[0].dtype is not None and node.inputs[0].dtype == node.output.dtype:
        return True
    return bool(node.output.consumers) and all(reader.op == "Shape" for reader in node.output.consumers)


IS_NO_OP: dict[str, Callable[[Node], bool]] = {
    "Identity": lambda node: True,
    "Dropout": lambda node: not any(mask.consumers or mask.is_output for mask in node.outputs[1:]),
    "Slice": _is_whole_slice,
    "Expand": _expands_nothing,
    "Cast": _casts_nothing,
}


@lowering("ort-no-ops", roots=[*IS_NO_OP, "Add", "Sub", "Mul", "Div"])
def remove_no_op(node: Node, context: Context) -> Lowered | None:
    """Identity, Dropout, x + 0 and the like are removed."""
    source = (
        _neutral(node) if node.op not in IS_NO_OP else node.inputs[0] if IS_NO_OP[node.op](node) else None
    )
    if source is None:
        return None
    # An output keeps its name, so only an Identity can go, and only by renaming what it alone reads.
    can_rename = node.op == "Identity" and source.producer is not None and source.only_consumer is node
    return Lowered([node], forward=[source]) if not node.output.is_output or can_rename else None


@lowering("ort-repeats")
def remove_repeat(node: Node, context: Context) -> Lowered | None:
    """A node that repeats another is removed."""
    if node.subgraphs or node.op in NEVER_MERGED or node.op.startswith("Random"):
        return None
    variables = [tensor for tensor in node.inputs if tensor.name and not tensor.is_constant]
    if not variables:
        return None
    attrs = [(name, _comparable(value)) for name, value in sorted(node.attrs.items())]
    key = (node.graph, node.op, *map(_identity, node.inputs), *attrs, *map(bool, node.outputs))
    first = context.memo.setdefault(key, node)
    if first is node or any(tensor.is_output for tensor in node.outputs):
        return None
    if node.graph not in context.memo:
        context.memo[node.graph] = _visiting_order(node.graph)
    places = context.memo[node.graph]
    if places.get(first.name, 0) <= places.get(node.name, 0):
        return Lowered([node], forward=first.outputs)
    # The runtime keeps the one that it visits first, and its name is the one that users see.
    kept = context.memo[key] = like(first)
    kept.name = node.name
    return Lowered([node, first], [kept], forward=first.outputs)


def _visiting_order(graph: Graph) -> dict[str, int]:
    """By name: depth first from the last nodes, taking a node's feeders from the latest in the file."""
    places: dict[str, int] = {}
    seen: set[Node] = set()
    stack = [(node, False) for node in graph.nodes if not any(out.consumers for out in node.outputs)]
    while stack:
        node, is_leaving = stack.pop()
        if is_leaving:
            places[node.name] = len(places)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(feeder, False) for feeder in sorted(feeders(node), key=lambda each: each.order)]
    return places


def _identity(tensor: Tensor) -> Hashable:
    if not tensor.name:
        return None
    if tensor.is_constant and tensor.size <= SHARED_ELEMENTS:
        return _comparable(tensor.array())
    return tensor


def _comparable(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return repr(value)
