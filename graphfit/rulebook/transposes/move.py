"""Move transposes through the operators between them, so that they cancel or merge.

Elementwise operators, PRelu, Softmax, Concat, Split, Slice, Pad, Tile, Gather, reductions, ArgMax and
Quantize/DequantizeLinear work in any order of axes, once their axes and broadcast constants are reordered.
The rule finds the whole connected region of such operators behind a Transpose and restates it in the order
of that Transpose's input. Transposes on the rim merge with the change; other edges on the rim get a new one.

It does not apply where that would leave more transposes than before, or would put one between an operator
and its Quantize or DequantizeLinear. Softmax before opset 13 spans all axes from its own on, and ends the
region unless those stay the last ones. In TFLite, regions hold elementwise operators and concatenations.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.graph.order import in_dependency_order
from graphfit.rewrite import Builder, Proposal, Replace, rule
from graphfit.rewrite.axes import inverse
from graphfit.rulebook.transposes._movers import data_inputs, drops_axes, is_movable, moved, remaining_perm


@dataclass
class Region:
    perm: list[int]
    nodes: dict[Node, None] = field(default_factory=dict)
    entries: dict[Tensor, None] = field(default_factory=dict)  # Of full rank, and made outside.
    exits: dict[Node, None] = field(default_factory=dict)  # Transposes of tensors made inside.

    def is_read_outside(self, tensor: Tensor) -> bool:
        return tensor.is_output or any(
            reader not in self.exits
            and (reader not in self.nodes or tensor in reader.inputs[len(data_inputs(reader)) :])
            for reader in tensor.consumers
        )


def _find_region(root: Node) -> Region | None:
    """None if an earlier Transpose on the rim stands for the same region."""
    region, graph = Region(permutation(root)), root.graph
    pending, seen = deque([root.output]), {root.output}
    while pending:
        tensor = pending.popleft()
        maker = tensor.producer if tensor.graph is graph else None
        is_inside = maker is not None and is_movable(maker, region.perm) and not drops_axes(maker)
        joining = [maker] if maker and is_inside else []
        if not is_inside:
            region.entries[tensor] = None
            if (
                maker
                and maker.kind == "Transpose"
                and maker.order < root.order
                and permutation(maker) == region.perm
            ):
                return None
        for reader in tensor.consumers:
            if reader.graph is not graph:
                continue
            if reader.kind == "Transpose" and is_inside:
                region.exits[reader] = None
            elif tensor in data_inputs(reader) and is_movable(reader, region.perm):
                joining.append(reader)
        for node in (node for node in joining if node not in region.nodes):
            region.nodes[node] = None
            for edge in data_inputs(node) + ([] if drops_axes(node) else node.outputs):
                if edge and edge not in seen and not edge.is_constant and edge.rank == len(region.perm):
                    seen.add(edge)
                    pending.append(edge)
    return region


def _added_transposes(region: Region) -> int | None:
    """How many more transposes there would be; None if one would split a quantised operator."""
    added = -sum(permutation(node) == inverse(region.perm) for node in region.exits)
    for entry in region.entries:
        maker = entry.made_by("Transpose")
        if maker is None and any(reader.op == "QuantizeLinear" for reader in entry.consumers):
            return None
        added += maker is None or permutation(maker) != region.perm
        added -= maker is not None and not region.is_read_outside(entry)
    for node in region.nodes:
        if drops_axes(node):
            rest = remaining_perm(node, region.perm)
            added += rest != sorted(rest)
        elif leaving := sum(map(region.is_read_outside, node.outputs)):
            if node.op == "DequantizeLinear":
                return None
            added += leaving
    return added


class _Mover:
    def __init__(self, build: Builder, region: Region) -> None:
        self.build, self.region, self.back = build, region, inverse(region.perm)
        self.twins: dict[Tensor, Tensor] = {}

    def replacements(self) -> dict[Tensor, Tensor]:
        region, perm, replaced = self.region, self.region.perm, {}
        for node in in_dependency_order([*region.nodes, *region.exits]):
            if node in region.exits:
                replaced[node.output] = self.permuted(node.inputs[0], permutation(node))
                continue
            outputs = moved(self.build, node, [self.twin(tensor) for tensor in data_inputs(node)], perm)
            if drops_axes(node):
                replaced[node.output] = self.build.transpose(outputs[0], remaining_perm(node, perm))
                continue
            for old, new in zip(node.outputs, outputs, strict=True):
                self.twins[old] = new
                if region.is_read_outside(old):
                    replaced[old] = self.build.transpose(new, perm)
        return replaced

    def permuted(self, tensor: Tensor, perm: list[int]) -> Tensor:
        """An old tensor transposed by `perm`, with at most one Transpose."""
        if tensor.producer in self.region.nodes and tensor in self.twins:
            return self.build.transpose(self.twins[tensor], [self.region.perm[axis] for axis in perm])
        if maker := tensor.made_by("Transpose"):
            earlier = permutation(maker)
            return self.permuted(maker.inputs[0], [earlier[axis] for axis in perm])
        return self.build.transpose(tensor, perm)

    def twin(self, tensor: Tensor) -> Tensor:
        if tensor not in self.twins:
            is_full = tensor.rank == len(self.back) and not tensor.is_constant
            self.twins[tensor] = self.permuted(tensor, self.back) if is_full else self._broadcast(tensor)
        return self.twins[tensor]

    def _broadcast(self, tensor: Tensor) -> Tensor:
        if tensor.size == 1:
            return tensor
        maker = tensor.made_by("DequantizeLinear")
        if maker and maker.inputs[1].size == 1:
            return self.build.again(maker, self._broadcast(maker.inputs[0]), *maker.inputs[1:])
        if (widening := tensor.made_by("DEQUANTIZE")) and widening.inputs[0].type_name == "float16":
            return self.build.again(widening, self._broadcast(widening.inputs[0]))
        dims = (1,) * (len(self.back) - tensor.rank) + tensor.dims
        if tensor.is_stored:
            values = np.ascontiguousarray(tensor.array().reshape(dims).transpose(self.back))
            return self.build.constant(values, quantization=tensor.quantization)
        if max(dims) == tensor.size:
            return self.build.reshape(tensor, [dims[axis] for axis in self.back])
        return self.build.transpose(self.build.reshape(tensor, dims), self.back)


@rule("move-transposes", root="Transpose", formats=("onnx", "tflite"))
def move_transposes(transpose: Node, build: Builder) -> Proposal:
    region = None if transpose.is_constant else _find_region(transpose)
    if region is None or not region.nodes:
        return None
    added = _added_transposes(region)
    return None if added is None or added > 0 else Replace(_Mover(build, region).replacements())
