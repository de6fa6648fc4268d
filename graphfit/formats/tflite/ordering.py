"""The operators of a graph as they go into the file: in order, and safe from LiteRT's memory planner."""

import copy
import math
from collections import Counter

import numpy as np

from graphfit.formats.tflite.source import default_shape
from graphfit.formats.tflite.versions import version_of
from graphfit.graph import Graph, Node, Tensor

# The output of these lies in the memory of an input, if the planner thinks that safe.
VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BITCAST")
IN_PLACE = {
    "ADD": 2,
    "SUB": 2,
    "MUL": 2,
    "DIV": 2,
    "SOFTMAX": 1,
    "DYNAMIC_UPDATE_SLICE": 1,
}  # Inputs that may serve.
COPY_MARK = "/unshared"
MAX_SLICE_RANK = 5


def running_order(graph: Graph) -> list[Node]:
    """The order of the file, with producers pulled forward as needed, so that no side effect is delayed."""
    placed: dict[Node, None] = {}
    pending = sorted(graph.nodes, key=lambda node: node.order)[::-1]
    while pending:
        producers = (tensor.producer for tensor in pending[-1].inputs)
        if waiting := [node for node in producers if node is not None and node not in placed]:
            pending += reversed(waiting)
        else:
            placed[pending.pop()] = None
    return list(placed)


def with_copies(nodes: list[Node]) -> list[Node]:
    """The nodes, with a copy before each that would overwrite a value that another still needs.

    LiteRT (seen in 2.4.1) lets an operator work in place if its input, and the first tensor in that memory,
    have one reader each. It overlooks the readers of the tensors between them, and gives wrong results.
    """
    readers = Counter(tensor for node in nodes for tensor in node.inputs)
    first: dict[Tensor, Tensor] = {}
    overlooked: set[Tensor] = set()
    result: list[Node] = []
    for node in nodes:
        candidates = node.inputs[: 1 if node.op in VIEWS else IN_PLACE.get(node.op, 0)]
        shared = [t for t in candidates if t.producer and not t.is_output and not node.output.is_output]
        if node.op not in VIEWS:
            size = math.prod(default_shape(node.output)) if shared else 0
            shared = [t for t in shared if readers[t] == 1 and math.prod(default_shape(t)) == size]
            shared = [t for t in shared if readers[first.get(t, t)] == 1]
            copies = {tensor: _copy_of(tensor) for tensor in shared if tensor in overlooked and tensor.shape}
            if copies:
                result += copies.values()
                node = copy.copy(node)
                node.inputs = [copies[t].output if t in copies else t for t in node.inputs]
                shared = [copies[t].output if t in copies else t for t in shared]
        for tensor in shared[:1]:
            first[node.output] = first.get(tensor, tensor)
            if tensor in overlooked or (tensor in first and readers[tensor] > 1):
                overlooked.add(node.output)
        readers.update(tensor for tensor in shared if tensor not in readers)
        result.append(node)
    return result


def _copy_of(tensor: Tensor) -> Node:
    graph = tensor.graph

    def constant(name: str, values: list[int]) -> Tensor:
        made = Tensor(f"{output.name}/{name}", graph, np.dtype(np.int32), (len(values),))
        made.is_constant, made.value = True, np.array(values, np.int32)
        return made

    output = Tensor(tensor.name + COPY_MARK, graph, tensor.dtype, tensor.shape)
    output.quantization = tensor.quantization
    if tensor.rank > MAX_SLICE_RANK:
        node = Node("CONCATENATION", graph, [tensor], [output], {})
    else:
        bounds = (
            constant("begin", [0] * tensor.rank),
            constant("size", [size or -1 for size in tensor.shape or ()]),
        )
        node = Node("SLICE", graph, [tensor, *bounds], [output], {})
    node.version = version_of(node)
    return node
