"""Cut a model into the layers that are raised as a whole.

A product of matrices is one layer, and the light nodes after it are another: a residual sum or a norm can
have 16 bits while the products around it, which take the time, keep 8.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from graphfit.graph import Model, Node, Tensor, Unknown
from graphfit.graph.survey import has_weights
from graphfit.validation.parts import JOINS

#: A quantiser makes these a part of the layer before them.
CLAMPS = ("Relu", "Clip")


class Edge(NamedTuple):
    """A tensor as some of its readers see it. None among them is the caller."""

    tensor: Tensor
    readers: tuple[Node | None, ...]


@dataclass(eq=False)
class Block:
    nodes: list[Node] = field(default_factory=list)
    #: Where values are rounded to 8 bits unless this is raised.
    edges: list[Edge] = field(default_factory=list)

    @property
    def to_raise(self) -> set[Node]:
        """An edge is wide only if the nodes at both of its ends are."""
        ends = {node for tensor, readers in self.edges for node in (tensor.producer, *readers) if node}
        clamped = {
            node.inputs[0].producer for node in ends if _is_folded(node.inputs[0] if node.inputs else None)
        }
        clamps = {node.output.only_consumer for node in ends if _is_folded(node.output)}
        return {node for node in (*self.nodes, *ends, *clamped, *clamps) if node}


def _is_folded(tensor: Tensor | None) -> bool:
    return bool(tensor and tensor.producer and tensor.only_consumer and tensor.only_consumer.op in CLAMPS)


def blocks_of(model: Model, most: int, narrow_operands: Mapping[str, int]) -> tuple[list[Block], list[Edge]]:
    """At most `most` blocks, with neighbours joined if need be; and the edges that are never wide."""
    products: list[Block] = []
    light, always_narrow = [Block()], []
    heavy: dict[Node | None, Block] = {}
    place: dict[Tensor, int] = {}
    for node in model.graph.nodes:
        at = max((place.get(tensor, 0) for tensor in node.reads()), default=0)
        # The parts of an output may have unlike ranges, which is no fault of the layers before.
        if has_weights(node) or (node.op in JOINS and node.output.is_output):
            at = len(light)
            light.append(Block())
        if has_weights(node):
            products.append(Block())
            heavy[node] = products[-1]
        elif node.op in CLAMPS and node.inputs[0].producer in heavy and _is_folded(node.inputs[0]):
            heavy[node] = heavy[node.inputs[0].producer]
        heavy.get(node, light[at]).nodes.append(node)
        place.update(dict.fromkeys(node.outputs, at))
    for tensor in (*model.graph.inputs, *place):
        if not tensor.is_float or tensor.is_constant or _is_folded(tensor):
            continue
        shared: list[Node | None] = [None] * tensor.is_output
        for reader in (node for node in tensor.consumers if node.graph is model.graph):
            if reader.op in narrow_operands and reader.input(narrow_operands[reader.op]) is tensor:
                always_narrow.append(Edge(tensor, (reader,)))
            elif reader in heavy and tensor.producer not in heavy:
                heavy[reader].edges.append(Edge(tensor, (reader,)))
            else:
                shared.append(reader)
        if shared:
            heavy.get(tensor.producer, light[place.get(tensor, 0)]).edges.append(Edge(tensor, tuple(shared)))
    kinds = [[block for block in kind if block.edges] for kind in (products, light)]
    size = max(-(-sum(map(len, kinds)) // most), 1)
    runs = (kind[start : start + size] for kind in kinds for start in range(0, len(kind), size))
    return [
        Block([n for b in run for n in b.nodes], [e for b in run for e in b.edges]) for run in runs
    ], always_narrow


def macs_of(nodes: Iterable[Node]) -> int:
    total = 0
    for node in nodes:
        with suppress(Unknown):
            total += node.graph.dialect.macs(node)
    return total
