"""Cut a model into the layers that are raised as a whole."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from graphfit.graph import Model, Node, Tensor, Unknown
from graphfit.graph.survey import has_weights

JOINS = ("Concat", "CONCATENATION")


@dataclass(eq=False)
class Block:
    """A product and the light nodes that follow it; or the model's inputs and those that follow them."""

    nodes: list[Node] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)

    @property
    def tensors(self) -> list[Tensor]:
        made = (tensor for node in self.nodes for tensor in node.outputs)
        return [tensor for tensor in (*self.inputs, *made) if tensor and tensor.is_float]


def blocks_of(model: Model, most: int) -> list[Block]:
    """In running order. Neighbours are joined if there would be more than `most`."""
    blocks = [Block(inputs=list(model.graph.inputs))]
    place: dict[Tensor, int] = {}
    for node in model.graph.nodes:
        at = max((place.get(tensor, 0) for tensor in node.reads()), default=0)
        # The parts of an output may have unlike ranges, which is no fault of the layer before.
        if has_weights(node) or (node.op in JOINS and node.output.is_output):
            at = len(blocks)
            blocks.append(Block())
        blocks[at].nodes.append(node)
        place.update(dict.fromkeys(node.outputs, at))
    size = -(-len(blocks) // most)
    runs = (blocks[start : start + size] for start in range(0, len(blocks), size))
    return [Block([node for each in run for node in each.nodes], run[0].inputs) for run in runs]


def keeping_wide(blocks: Iterable[Block]) -> set[str]:
    """The nodes to raise, so that these blocks' tensors stay wide: their makers and their readers."""
    raised = set()
    for block in blocks:
        raised.update(node.name for node in block.nodes)
        raised.update(node.name for tensor in block.tensors for node in tensor.consumers)
    return raised


def macs_of(nodes: Sequence[Node]) -> int:
    total = 0
    for node in nodes:
        with suppress(Unknown):
            total += node.graph.dialect.macs(node)
    return total
