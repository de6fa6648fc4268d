"""LiteRT's grouping, which every delegate shares: independent subsets, the delegate's and the CPU's in turn.

Each subset takes every node of its side that can run by then. Unlike in ONNX Runtime, the first node of the
file decides which side starts, and operators with state keep their order.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphfit.graph import Node
from graphfit.profiles import Profile
from graphfit.simulate.policies import Labels, feeders, policy

# Control flow, and the operators that read or write a resource.
ORDERED = frozenset(
    (
        *("IF", "WHILE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
        *("HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"),
    )
)


@policy("subsets")
def subsets(nodes: Sequence[Node], labels: Labels, profile: Profile) -> list[list[Node]]:
    """LiteRT's: as `waves`, but the first node decides which side starts, and state keeps its order."""
    sides = list(dict.fromkeys(map(labels.get, nodes)))
    subset_of: dict[Node, int] = {}
    groups: dict[int, list[Node]] = {}
    last_ordered = 0
    for node in nodes:
        subset = max([subset_of[feeder] for feeder in feeders(node)], default=0)
        if node.op in ORDERED:
            subset = max(subset, last_ordered)
        subset += (sides.index(labels.get(node)) - subset) % len(sides)
        subset_of[node] = subset
        if node.op in ORDERED:
            last_ordered = subset
        if node in labels:
            groups.setdefault(subset, []).append(node)
    return [groups[subset] for subset in sorted(groups)]
