"""Read a .tflite file into the graph."""

import math
from collections.abc import Mapping, Sequence
from mmap import mmap
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from graphfit.errors import InputError
from graphfit.formats.tflite import operators
from graphfit.formats.tflite.dialect import TfliteDialect
from graphfit.formats.tflite.freeze import freeze_inputs, propagate
from graphfit.formats.tflite.schema import BUILTINS, ENUMS, IDENTIFIER, Record, blank
from graphfit.formats.tflite.shapes import misfit
from graphfit.formats.tflite.source import GraphSource, ModelSource, NodeSource, Signature, TensorSource
from graphfit.formats.tflite.unpack import Corrupt, Unpacker
from graphfit.formats.tflite.weights import TYPE_NAMES, Stored, dtype_of, stored_size
from graphfit.graph import Graph, Model, Node, Quantization, Shape, Tensor

MAX_RANK = 32
MAX_ELEMENTS = 1 << 40
MAX_NESTING = 32
MAX_NODES = 2_000_000  # Counting a subgraph once for each operator that calls it.
# Operators that take no input, or give no output.
SOURCES = ("VAR_HANDLE", "HASHTABLE", "CALL_ONCE", "STABLEHLO_IOTA", "CALL", "WHILE", "STABLEHLO_COMPOSITE")
SINKS = ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT", "CALL_ONCE", "IF", "WHILE", "CALL", "STABLEHLO_CUSTOM_CALL")
Item = TypeVar("Item")


def read_tflite(
    data: bytes | mmap,
    name: str,
    path: Path | None = None,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
) -> Model:
    """The model in `data`, whose weights stay there. `shapes` freezes inputs, by tensor or signature name."""
    view = memoryview(data)
    if view[4:8] != IDENTIFIER:
        raise InputError(f"{name}: not a TFLite model: it lacks the identifier {IDENTIFIER.decode()}")
    try:
        reader = _Reader(view)
        model = Model(name, path, reader.entry_points(), source=reader.source)
    except Corrupt as error:
        raise InputError(f"{name}: truncated or corrupt TFLite model: {error}") from None
    changed = freeze_inputs(model, shapes) if shapes else set()
    for graph in reader.graphs.values():
        propagate(graph, reader.dialect, changed)
    model.misfits = {node.name: cause for node in model.graph.members if (cause := misfit(node))}
    return model


def _item(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise Corrupt(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


def _printable(text: str | None) -> str:
    text = text or ""
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.unpacker = Unpacker(data)
        self.record = record = self.unpacker.root("Model")
        self.dialect = TfliteDialect()
        self.buffers = [self._bytes(b["data"], b["offset"], b["size"]) for b in record["buffers"] or ()]
        self.source = ModelSource(record, data, self.buffers, newer=self.unpacker.newer)
        self.graphs: dict[int, Graph] = {}
        self._called: set[int] = set()
        self._open: list[int] = []
        self._extent: dict[Graph, tuple[int, int]] = {}  # Nodes and depth, with everything that it calls.

    def entry_points(self) -> list[Graph]:
        record, source = self.record, self.source
        if record["version"] != 3:
            raise Corrupt(f"its schema version is {record['version']}, not 3")
        if not record["subgraphs"]:
            raise Corrupt("it has no subgraph")
        graphs = [self._graph(index) for index in range(len(record["subgraphs"]))]
        for entry in record["signature_defs"] or ():
            graph = _item(graphs, entry["subgraph_index"], "subgraph")
            inputs, outputs = (
                [
                    (m["name"] or "", _item(graph.source.tensors, m["tensor_index"], "tensor").name)
                    for m in side or ()
                ]
                for side in (entry["inputs"], entry["outputs"])
            )
            # ai-edge-quantizer can leave a signature giving a tensor that the subgraph no longer lists.
            for output in entry["outputs"] or ():
                graph.source.tensors[output["tensor_index"]].is_output = True
            source.signatures.append((graph, Signature(entry["signature_key"], inputs, outputs)))
        source.metadata = [
            (m["name"] or "", _item(self.buffers, m["buffer"], "buffer")) for m in record["metadata"] or ()
        ]
        signed = {graph for graph, _ in source.signatures}
        return [g for index, g in enumerate(graphs) if index == 0 or g in signed or index not in self._called]

    def _bytes(self, inside: memoryview | None, offset: int, size: int) -> memoryview | None:
        # An offset of 1 is the converter's placeholder.
        return (self.unpacker.span(offset, size) if offset > 1 else inside) or None

    def _graph(self, index: int) -> Graph:
        if index in self._open:
            raise Corrupt(f"subgraph {index} calls itself")
        if index in self.graphs:
            return self.graphs[index]
        if len(self._open) > MAX_NESTING:
            raise Corrupt(f"its subgraphs nest more than {MAX_NESTING} deep")
        self._open.append(index)
        record = _item(self.record["subgraphs"], index, "subgraph")
        graph = Graph(_printable(record["name"]) or f"subgraph_{index}", self.dialect)
        names: set[str] = set()
        tensors = [
            self._tensor(entry, place, graph, names) for place, entry in enumerate(record["tensors"] or ())
        ]
        graph.source = GraphSource(record, index, tensors)
        graph.inputs = [_item(tensors, place, "tensor") for place in record["inputs"] or ()]
        graph.outputs = [_item(tensors, place, "tensor") for place in record["outputs"] or ()]
        graph.source.interface = {
            side: [t.name for t in getattr(graph, side)] for side in ("inputs", "outputs")
        }
        for tensor in graph.inputs:
            tensor.is_input, tensor.is_constant = True, False
        for tensor in graph.outputs:
            tensor.is_output = True
        for order, entry in enumerate(record["operators"] or ()):
            graph.add(self._node(entry, order, graph))
        graph.source.spare = [
            t for t in tensors if not (t.consumers or t.producer or t.is_input or t.is_output)
        ]
        for tensor in tensors:
            if (
                tensor.is_static
                and 0 in tensor.dims
                and not (tensor.producer or tensor.is_input or tensor.load)
            ):
                tensor.is_constant, tensor.value = True, np.zeros(tensor.dims, tensor.dtype)
        self._measure(graph)
        self.graphs[self._open.pop()] = graph
        return graph

    def _measure(self, graph: Graph) -> None:
        called = [self._extent[body] for node in graph.members for body in node.subgraphs.values()]
        nodes = len(graph.members) + sum(count + 1 for count, _ in called)
        depth = max((depth + 1 for _, depth in called), default=0)
        if nodes > MAX_NODES or depth > MAX_NESTING:
            raise Corrupt(
                f"its subgraphs nest more than {MAX_NESTING} deep or unfold to over {MAX_NODES} operators"
            )
        self._extent[graph] = (nodes, depth)

    def _tensor(self, record: Record, index: int, graph: Graph, names: set[str]) -> Tensor:
        name = _printable(record["name"]) or f"tensor_{index}"
        while name in names:
            name += f"#{index}"
        names.add(name)
        type_name = _item(TYPE_NAMES, record["type"], "tensor type")
        stored = record["shape"] or ()
        if len(stored) > MAX_RANK or abs(math.prod(filter(None, stored))) > MAX_ELEMENTS:
            raise Corrupt(f"tensor {name} has an absurd shape")
        data = _item(self.buffers, record["buffer"], "buffer") if record["buffer"] else None
        has_data = data is not None or record["external_buffer"] != 0
        tensor = Tensor(name, graph, dtype_of(type_name), _shape(record, name, has_data))
        if (
            data is not None
            and not record["sparsity"]
            and len(data) < stored_size(type_name, math.prod(stored))
        ):
            raise Corrupt(f"tensor {name} has only {len(data)} bytes for the shape {list(stored)}")
        if has_data and not record["is_variable"]:
            tensor.is_constant, tensor.load = True, Stored(record, data)
        if record["quantization"] and not tensor.is_float:
            tensor.quantization = _quantization(record["quantization"], name, stored)
        tensor.source = TensorSource(record, index, data, name, tensor.shape, tensor.quantization)
        return tensor

    def _node(self, record: Record, order: int, graph: Graph) -> Node:
        code = _item(self.record["operator_codes"] or (), record["opcode_index"], "operator code")
        op, tensors = _operator_name(code), graph.source.tensors
        inputs, outputs, scratch = (
            [
                Tensor("", graph) if place == -1 else _item(tensors, place, "tensor")
                for place in record[side] or ()
            ]
            for side in ("inputs", "outputs", "intermediates")
        )
        record["custom_options"] = self._bytes(
            record["custom_options"],
            record["large_custom_options_offset"],
            record["large_custom_options_size"],
        )
        node = Node(op, graph, inputs, outputs, _attributes(op, record, inputs))
        node.name = outputs[0].name if outputs and outputs[0] else f"{node.op_type}_{order}"
        node.version, node.order, node.source = code["version"], order, NodeSource(record, code, scratch)
        _check_connections(node)
        bodies = operators.called_subgraphs(op, node.attrs)
        if bodies:
            node.subgraphs = {name: self._graph(index) for name, index in bodies.items()}
            self._called.update(bodies.values())
        return node


def _operator_name(code: Record) -> str:
    number = max(code["builtin_code"], code["deprecated_builtin_code"])
    if number < 0:
        raise Corrupt(f"it has the operator code {number}")
    if number >= len(BUILTINS):
        return f"{operators.CUSTOM}BUILTIN_{number}"  # Newer than this schema, so nothing is known of it.
    return (
        operators.CUSTOM + _printable(code["custom_code"])
        if BUILTINS[number] == "CUSTOM"
        else BUILTINS[number]
    )


def _attributes(op: str, record: Record, inputs: list[Tensor]) -> dict[str, Any]:
    if op.startswith(operators.CUSTOM):
        return {"custom_options": np.frombuffer(record["custom_options"] or b"", np.uint8)}
    table = operators.options_table(op)
    if table is None:
        return {}
    # LiteRT ignores options of the wrong table.
    given = (
        record[key]
        for key, union in operators.OPTION_UNIONS.items()
        if record[key] and ENUMS[union][record[key + "_type"]] == table
    )
    attrs = operators.to_attrs(next(given, blank(table)))
    if op == "RESHAPE" and (
        len(inputs) < 2 or len(inputs[1].shape or ()) != 1 or inputs[1].type_name != "int32"
    ):
        old_style = attrs.get("new_shape", [])
        attrs["shape"] = [] if old_style == [0] else old_style
    return attrs


def _check_connections(node: Node) -> None:
    if not node.op.startswith(operators.CUSTOM):
        names = operators.INPUT_NAMES.get(node.op, ("input",))
        needed = 1 if node.op == "RESHAPE" else len(names) - (names[-1] in ("bias", "constant_values"))
        needed = 0 if node.op in SOURCES else 2 if node.op in operators.BINARY else needed
        if len(node.inputs) < needed or not all(node.inputs[:needed]):
            raise Corrupt(f"{node.op} {node.name} lacks an input")
        if node.op not in SINKS and not (node.outputs and node.outputs[0]):
            raise Corrupt(f"{node.op} {node.name} lacks an output")
    for output in filter(None, node.outputs):
        if output.producer or output.is_input or output.is_constant or node.outputs.count(output) > 1:
            raise Corrupt(f"{node.op} writes {output.name}, which already has a value")
        # Operators run in the order of the file, so this also rules out a cycle.
        if output.consumers or output in node.inputs:
            raise Corrupt(f"{output.name} is read before {node.op} computes it")


def _shape(record: Record, name: str, has_data: bool) -> Shape:
    stored, signature = record["shape"] or (), record["shape_signature"]
    if min(stored, default=0) < (0 if has_data else -1):
        raise Corrupt(f"tensor {name} has a negative size")
    if has_data or (not signature and -1 not in stored):
        return stored
    if not signature or len(signature) != len(stored):
        signature = stored
    return tuple(None if min(size, mark) < 0 else size for size, mark in zip(stored, signature, strict=True))


def _quantization(record: Record, name: str, shape: tuple[int, ...]) -> Quantization | None:
    scales, axis = record["scale"], record["quantized_dimension"]
    if not scales:
        return None
    zero_points = record["zero_point"] or (0,)
    if len(scales) > 1 and len(shape) == 1:
        axis = 0  # Old converters gave a bias the axis of its filter.
    if len(zero_points) == 1:
        zero_points *= len(scales)
    fits = len(scales) == 1 or (0 <= axis < len(shape) and shape[axis] == len(scales))
    if (
        not fits
        or len(zero_points) != len(scales)
        or not -(2**31) <= min(zero_points) <= max(zero_points) < 2**31
    ):
        raise Corrupt(f"the quantisation of {name} does not fit its shape")
    return Quantization(scales, zero_points, axis if len(scales) > 1 else 0)
