"""The simulator's list of the driver's operations: their engines and cycles, and the nodes they stand for."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import tflite

from graphfit.runtimes.model_files import ModelFiles
from graphfit.runtimes.placement import Placement
from graphfit.targets.verisilicon.worker import AGAIN

ENGINES = {"NN": "NN", "TP": "TP", "SH": "shader", "SW": "software"}
MULTIPLIES = re.compile(r"CONV(?!ERT)|FULLYCONNECTED|gemm|matrixmul", re.IGNORECASE)
#: The operators with MACs, and which of their inputs is the data.
DATA_INPUT = {
    **dict.fromkeys(("BATCH_MATMUL", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), 0),
    "TRANSPOSE_CONV": 2,
}


@dataclass
class Layer:
    """The operations that the driver makes of one of its nodes."""

    cycles: int = 0
    engine: str | None = None  # Of its arithmetic; None if it has no MACs.
    #: The elements in each operation's first input, and in its output.
    reads: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)


def layers_in(log: str) -> list[Layer]:
    layers: dict[tuple[int, str], Layer] = {}
    for partition, text in enumerate(log.rpartition(AGAIN)[2].split("ArchModelVersion")):
        for block in re.findall(r"\*Show Perf\*(.*?)Show Perf End", text, re.DOTALL):
            head = re.search(
                r"layer_id:(\d+) layer_name:(\S*)\s.*?operation_name:(.*?) operation_target:\w*_(\w+)", block
            )
            if head is None:
                continue
            numbers = {key: int(value) for key, value in re.findall(r"^(\w+): ?(\d+)", block, re.MULTILINE)}
            layer = layers.setdefault((partition, head[1]), Layer())
            layer.cycles += numbers.get("CycleCount", 0)
            # A kernel from outside the driver has only its layer's name.
            if MULTIPLIES.search(head[3] if head[3].startswith("VXNNE") else head[2]):
                layer.engine = ENGINES.get(head[4], head[4])
            for volumes, key in ((layer.reads, "OrigIn"), (layer.writes, "Out"), (layer.writes, "FinalOut")):
                volumes.add(math.prod(numbers.get(f"{key}Image{axis}", 0) for axis in "XYZ"))
    return list(layers.values())


def read_placement(verdict: Mapping[str, Any], files: ModelFiles) -> Placement:
    placement, layers = files.placement(verdict), layers_in(verdict["log"])
    if not layers:
        return placement
    indices = [node.index for node in placement.accelerator if node.op in DATA_INPUT]
    graph = tflite.Model.GetRootAs(files.data).Subgraphs(0)
    ops = {node.index: node.op for node in placement.accelerator}
    engines = _engines({index: _volumes(graph, index, ops[index]) for index in indices}, layers)
    taken = tuple(replace(node, engine=engines.get(node.index)) for node in placement.accelerator)
    return replace(placement, accelerator=taken, cycles=sum(layer.cycles for layer in layers))


def _volumes(graph: Any, index: int | None, op: str) -> tuple[set[int], set[int]]:
    """What the driver may give as the sizes of a node's input and output: the whole, or one of a batch."""
    operator, found = graph.Operators(index), []
    for tensor in map(graph.Tensors, (operator.Inputs(DATA_INPUT[op]), operator.Outputs(0))):
        shape = [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]
        found.append({math.prod(shape), math.prod(shape[1:]), math.prod(shape[-3:])})
        if op == "BATCH_MATMUL":
            found[-1].add(math.prod(shape[-2:]))
        if op == "CONV_2D":
            channels = graph.Tensors(operator.Inputs(0)).Shape(3)
            groups = max(channels // graph.Tensors(operator.Inputs(1)).Shape(3), 1)
            found[-1] = {volume // groups for volume in found[-1]}
    return found[0], found[1]


def _engines(
    nodes: Mapping[int | None, tuple[set[int], set[int]]], layers: list[Layer]
) -> dict[int | None, str | None]:
    """The log names no node, so they are matched by size and order. A fused pad or pool changes one side."""
    free, found = [layer for layer in layers if layer.engine], dict[int | None, str | None]()
    tests: list[Callable[[Any], bool]] = [all, any]
    for test in tests:
        for index, (reads, writes) in nodes.items():
            fitting = (each for each in free if test((each.reads & reads, each.writes & writes)))
            if index not in found and (layer := next(fitting, None)):
                free = [each for each in free if each is not layer]
                found[index] = layer.engine
    return found
