"""Put nodes in an order in which they can run."""

from __future__ import annotations

from collections.abc import Iterable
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
    # Imported here: most files are in order already, and the import costs more than linting one.
    import networkx as nx

    place = {node: index for index, node in enumerate(nodes)}
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(nodes)))
    graph.add_edges_from(
        (place[tensor.producer], index)
        for node, index in place.items()
        for tensor in node.reads()
        if tensor.producer is not None and tensor.producer in place
    )
    try:
        return [nodes[index] for index in nx.lexicographical_topological_sort(graph)]
    except nx.NetworkXUnfeasible:
        groups = nx.strongly_connected_components(graph)
        first = next(min(group) for group in groups if graph.subgraph(group).number_of_edges())
        raise CycleError(nodes[first].name) from None
