"""Turn an ONNX toolchain's answer into a placement under the names in the user's file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from graphfit.runtimes import logs
from graphfit.runtimes.placement import PlacedNode, Placement

CPU = "CPUExecutionProvider"
# These have a kernel for each node and compile nothing, so the runtime reports no partitions.
KERNEL_PROVIDERS = {
    f"{name}ExecutionProvider" for name in ("WebGpu", "CUDA", "ROCM", "Dml", "Js", "Xnnpack", "ACL", "CANN")
}
NAME_BOUNDARY = re.compile(r"[_/#:.-]")


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [
        graph
        for attribute in node.attribute
        for graph in ([attribute.g] if attribute.HasField("g") else attribute.graphs)
    ]


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for inner in _subgraphs(node):
            yield from all_nodes(inner)


def external_files(model: onnx.ModelProto) -> list[str]:
    """The weight files that the model names, relative to its folder."""
    tensors = list(model.graph.initializer)
    for node in all_nodes(model.graph):
        tensors += [attribute.t for attribute in node.attribute if attribute.HasField("t")]
        tensors += [tensor for graph in _subgraphs(node) for tensor in graph.initializer]
    return sorted(
        {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    )


class NodeNames:
    """Gives each unnamed node of `model` a name, since toolchains report nodes by name alone."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.renamed = False
        self._nodes: dict[str, PlacedNode] = {}
        taken = {node.name for node in all_nodes(model.graph)}
        for index, outer in enumerate(model.graph.node):
            inner = [node for graph in _subgraphs(outer) for node in all_nodes(graph)]
            for node in (outer, *inner):
                shown = node.name or next((output for output in node.output if output), node.op_type)
                if not node.name:
                    node.name, self.renamed = shown, True
                    while node.name in taken:
                        node.name += "_"
                    taken.add(node.name)
                self._nodes.setdefault(
                    node.name, PlacedNode(shown, node.op_type, index if node is outer else None)
                )
        self._producers = {
            output: self._nodes[node.name]
            for node in all_nodes(model.graph)
            for output in node.output
            if output
        }

    def find(self, name: str, op: str) -> PlacedNode:
        """The user's node. Toolchains name what they derive from a node, or from its output, by suffix."""
        if name in self._nodes:
            return replace(self._nodes[name], op=op)
        stems = [name, *(name[: cut.start()] for cut in reversed(list(NAME_BOUNDARY.finditer(name))))]
        for stem in stems:
            node = self._nodes.get(stem) or self._producers.get(stem)
            is_glue = node and op != node.op and op in ("Transpose", "Cast", "Reshape")
            if node and not is_glue:
                return replace(node, op=op)
        return PlacedNode(name, op, inserted=True)

    def count_partitions(self, accelerator: Sequence[PlacedNode], cpu: Sequence[PlacedNode]) -> int:
        """The fewest accelerator blocks that can run the graph: the most that any one path enters."""
        on_accelerator = {node.index: False for node in cpu} | {node.index: True for node in accelerator}
        # Even stages are the CPU's, odd ones the accelerator's.
        stages: dict[str, int] = {}
        for index, node in enumerate(self.graph.node):
            captured = [
                name for graph in _subgraphs(node) for inner in all_nodes(graph) for name in inner.input
            ]
            stage = max((stages.get(name, 0) for name in (*node.input, *captured)), default=0)
            if index in on_accelerator and stage % 2 != on_accelerator[index]:
                stage += 1
            stages.update(dict.fromkeys(filter(None, node.output), stage))
        return max((max(stages.values(), default=0) + 1) // 2, bool(accelerator))


def read_ort(verdict: Mapping[str, Any], names: NodeNames) -> Placement:
    log, provider = verdict["log"], verdict["provider"]
    groups = verdict["groups"] if "groups" in verdict else _groups_from_log(log, names)
    refusals = logs.refusals(log)
    cpu = [
        replace(names.find(name, op), reason=refusals.get(name))
        for owner, nodes in groups
        if owner == CPU
        for name, op in nodes
    ]
    taken = [[names.find(name, op) for name, op in nodes] for owner, nodes in groups if owner != CPU]
    accelerator = [node for group in taken for node in group]
    compiles = provider not in KERNEL_PROVIDERS
    reasons = logs.complaints(log)
    if provider not in verdict["active"]:
        reasons.insert(0, f"{provider} did not load, and the session went on without it")
    return Placement(
        loads=True,
        partitions=len(taken) if compiles else names.count_partitions(accelerator, cpu),
        cpu=tuple(cpu),
        accelerator=tuple(accelerator),
        groups=tuple(tuple(node.name for node in group) for group in taken) if compiles else (),
        reasons=tuple(reasons),
    )


def _groups_from_log(log: str, names: NodeNames) -> list[tuple[str, list[tuple[str, str]]]]:
    """For releases that keep no record. A compiled partition appears as one node, without its members."""
    everything = [(node.name, node.op_type) for node in names.graph.node if node.op_type != "Constant"]
    groups = []
    for provider, nodes in logs.ort_placed_nodes(log):
        if nodes and provider != CPU:
            groups += [(provider, [node]) for node in nodes if node[1] not in logs.COPIES]
        else:
            groups.append((provider, nodes or everything))
    return groups
