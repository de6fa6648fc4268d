"""How runtimes group the nodes that they accept. A profile names one policy.

A policy is a function in any module of this package, marked with `@policy`. It is given one graph's nodes in
an order in which they can run, and a label for each accepted one. It returns the partitions in running
order. Nodes with different labels must not share one, and a node left out of all stays on the CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from graphfit.graph import Node
from graphfit.profiles import Profile
from graphfit.registry import Registry

Labels = Mapping[Node, Hashable]
Policy = Callable[[Sequence[Node], Labels, Profile], list[list[Node]]]
POLICIES: Registry[Policy] = Registry(__name__, "policies")


def policy(name: str) -> Callable[[Policy], Policy]:
    def register(function: Policy) -> Policy:
        POLICIES.add(name, function)
        return function

    return register


def feeders(node: Node) -> list[Node]:
    """The nodes of the same graph whose outputs this one reads."""
    tensors = node.reads() if node.subgraphs else node.inputs
    return [t.producer for t in tensors if t.producer is not None and t.producer.graph is node.graph]
