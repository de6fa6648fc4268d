"""Put nodes in an order in which they can run."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError as GraphCycle
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from operator import attrgetter

from graphfit.graph.node import Node


class CycleError(Exception):
    """The nodes depend on each other. The message names one of them."""


def in_dependency_order(members: Iterable[Node]) -> list[Node]:
    nodes = sorted(members, key=attrgetter("order"))
    waiting = set(nodes)
    for node in nodes:
        for tensor in node.reads() if node.subgraphs else node.inputs:
            if tensor.producer in waiting:
                return _sort(nodes)
        waiting.remove(node)
    return nodes


def _sort(nodes: list[Node]) -> list[Node]:
    """Of the nodes that can run, always the earliest."""
    place = {node: index for index, node in enumerate(nodes)}
    sorter = TopologicalSorter(
        {
            index: [place[tensor.producer] for tensor in node.reads() if tensor.producer in place]
            for node, index in place.items()
        }
    )
    try:
        sorter.prepare()
    except GraphCycle as cycle:
        raise CycleError(nodes[min(cycle.args[1])].name) from None
    ready, result = sorted(sorter.get_ready()), []
    while ready:
        sorter.done(index := heappop(ready))
        result.append(nodes[index])
        for freed in sorter.get_ready():
            heappush(ready, freed)
    return result
