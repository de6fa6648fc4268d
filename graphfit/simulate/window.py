"""A small part of one graph, which can be planned as if it were a model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from graphfit.graph import Graph, Node, Tensor

READERS_PER_TENSOR = 8
# A node with more inputs than this joins a window only on request: each of its branches would plan it again.
MOST_INPUTS = 32


@dataclass(frozen=True)
class Window:
    nodes: Collection[Node]
    is_folded: Callable[[Node], bool]  # Whether the runtime has a constant in the place of an outside node.

    def outputs(self) -> Iterator[Tensor]:
        """What the caller or an outside node reads, and what a node makes that is not in the graph yet."""
        for node in self.nodes:
            is_proposed = node not in node.graph.members
            for tensor in node.outputs:
                is_read_outside = any(reader not in self.nodes for reader in tensor.consumers)
                if tensor.is_output or is_read_outside or (is_proposed and not tensor.consumers):
                    yield tensor


class Part(Graph):
    """The plan of a window."""

    def __init__(self, whole: Graph) -> None:
        super().__init__(whole.name, whole.dialect)
        self.whole = whole


def whole_graph_of(node: Node) -> Graph:
    """For a fact that counts over all nodes."""
    return node.graph.whole if isinstance(node.graph, Part) else node.graph


def is_wide(node: Node) -> bool:
    return len(node.inputs) > MOST_INPUTS


def neighbours(node: Node) -> Iterator[Node]:
    for tensor in node.inputs[:MOST_INPUTS]:
        if tensor.producer is not None:
            yield tensor.producer
    for tensor in node.outputs[:MOST_INPUTS]:
        yield from islice(tensor.consumers, READERS_PER_TENSOR)


def surroundings(nodes: Iterable[Node], hops: int) -> dict[Node, None]:
    found = dict.fromkeys(nodes)
    edge = list(found)
    for _ in range(hops):
        edge = list({other: None for node in edge for other in neighbours(node) if other not in found})
        found.update(dict.fromkeys(edge))
    return found
