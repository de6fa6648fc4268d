"""Write the graph as a .tflite file, keeping everything of the original that still applies."""

import io
from pathlib import Path
from typing import BinaryIO

from graphfit.errors import InputError
from graphfit.files import atomic_writer
from graphfit.formats.tflite import operators
from graphfit.formats.tflite.archive import append_archive
from graphfit.formats.tflite.metadata import appended_files
from graphfit.formats.tflite.ordering import running_order, with_copies
from graphfit.formats.tflite.pack import Outside, pack
from graphfit.formats.tflite.schema import BUILTIN_CODES, ENUMS, Record, blank
from graphfit.formats.tflite.source import (
    GraphSource,
    ModelSource,
    NodeSource,
    TensorSource,
    default_shape,
    intermediates,
    signatures,
)
from graphfit.formats.tflite.weights import TYPE_NAMES, Stored, encode
from graphfit.graph import Graph, Model, Node, Tensor

MAX_INSIDE = 2**31 - 2**28  # A flatbuffer ends at 2 GB, and the tables need room too.
MAX_INSIDE_OPTIONS = 1 << 20
# These list operators or tensors by position. Stale ones would make a runtime overwrite live data.
POSITIONAL_METADATA = ("OfflineMemoryAllocation", "model_control_dependencies")


def write_model(model: Model, path: Path) -> None:
    record, files = _Writer(model).record(), appended_files(model)
    with atomic_writer(path) as file:
        _write(record, files, file)


def to_bytes(model: Model) -> bytes:
    file = io.BytesIO()
    _write(_Writer(model).record(), appended_files(model), file)
    return file.getvalue()


def _write(record: Record, files: dict[str, bytes], file: BinaryIO) -> None:
    pack(record, file)
    if files:
        append_archive(file, files)


class _Writer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.source: ModelSource = model.source
        bodies = (body for node in model.walk() for body in node.subgraphs.values())
        found = list(dict.fromkeys([*model.graphs, *bodies]))
        found[1:] = sorted(
            found[1:], key=lambda g: g.source.index if g.source and g.source.index else len(found)
        )
        self.graphs = {graph: index for index, graph in enumerate(found)}
        self.codes: dict[tuple[int, str | None, int], int] = {}
        self.buffers: list[Record] = [{}]
        self._buffer_of: dict[int, int] = {}
        self._places: dict[Graph, dict[Tensor, int]] = {}
        self._edited = False

    def record(self) -> Record:
        self._check_writable()
        old = self.source.record
        subgraphs = [self._subgraph(graph) for graph in self.graphs]
        self._place_weights(subgraphs)
        metadata = [
            {"name": name, "buffer": self._buffer(data)}
            for name, data in self.source.metadata
            if not (self._edited and name in POSITIONAL_METADATA)
        ]
        buffers = self.source.buffers
        listed = [
            self._buffer(buffers[index])
            for index in old["metadata_buffer"] or ()
            if 0 <= index < len(buffers)
        ]
        codes = [
            {
                "builtin_code": code,
                "deprecated_builtin_code": min(code, 127),
                "custom_code": custom,
                "version": version,
            }
            for code, custom, version in self.codes
        ]
        return old | {
            "subgraphs": subgraphs,
            "operator_codes": codes,
            "buffers": self.buffers,
            "metadata": metadata or None,
            "metadata_buffer": listed or None,
            "signature_defs": self._signatures() or None,
        }

    def _check_writable(self) -> None:
        name = self.model.name
        if self.source.newer:
            tables = ", ".join(sorted(self.source.newer))
            raise InputError(
                f"{name}: {tables} has fields newer than graphfit knows, which writing would lose"
            )
        if any(node.op == operators.CUSTOM + "DISPATCH_OP" for node in self.model.walk()):
            raise InputError(
                f"{name}: it is already compiled for an accelerator; use the model it was made from"
            )

    def _place_weights(self, subgraphs: list[Record]) -> None:
        """Weights go after the flatbuffer if they were there before, or if they no longer fit in it."""
        weights = self.buffers[1:]
        custom = [op for graph in subgraphs for op in graph["operators"] if op["custom_options"] is not None]
        size = sum(len(entry["data"]) for entry in weights) + sum(len(op["custom_options"]) for op in custom)
        if size <= MAX_INSIDE and not any(
            entry["offset"] > 1 for entry in self.source.record["buffers"] or ()
        ):
            return
        for entry in weights:
            entry.update(data=None, offset=Outside(entry["data"]), size=len(entry["data"]))
        for op in custom:
            if len(data := op["custom_options"]) > MAX_INSIDE_OPTIONS:
                op.update(custom_options=None, large_custom_options_offset=Outside(data))
                op.update(large_custom_options_size=len(data))

    def _buffer(self, data: memoryview | None) -> int:
        if not data:
            return 0
        if id(data) not in self._buffer_of:
            self._buffer_of[id(data)] = len(self.buffers)
            self.buffers.append({"data": data})
        return self._buffer_of[id(data)]

    def _subgraph(self, graph: Graph) -> Record:
        source: GraphSource = graph.source or GraphSource()
        nodes, count = running_order(graph), len(source.record["operators"] or ())
        if len(nodes) != count or any(node.source is None for node in nodes):
            self._edited, nodes = True, with_copies(nodes)
        named = (t for node in nodes for t in (*node.inputs, *node.outputs, *intermediates(node)) if t)
        used = dict.fromkeys([*graph.inputs, *named, *graph.outputs, *source.spare])
        tensors = [tensor for tensor in source.tensors if tensor in used]
        places = {tensor: index for index, tensor in enumerate(dict.fromkeys([*tensors, *used]))}
        self._places[graph] = places
        self._edited |= list(places) != source.tensors or any(
            not t.source or t.shape != t.source.shape for t in tensors
        )

        return source.record | {
            "name": graph.name if source.index is None else source.record["name"],
            "tensors": [self._tensor(tensor, places) for tensor in places],
            "inputs": [places[tensor] for tensor in graph.inputs],
            "outputs": [places[tensor] for tensor in graph.outputs],
            "operators": [self._operator(node, places) for node in nodes],
        }

    def _tensor(self, tensor: Tensor, places: dict[Tensor, int]) -> Record:
        source = tensor.source if isinstance(tensor.source, TensorSource) else None
        record = dict(source.record) if source else blank("Tensor", has_rank=tensor.shape is not None)
        if source is None or tensor.name != source.name:
            record["name"] = tensor.name
        if tensor.dtype is not None or source is None:
            record["type"] = TYPE_NAMES.index("resource" if tensor.dtype is None else tensor.type_name)
        if source is None or tensor.shape != source.shape:
            record["shape"] = default_shape(tensor)
            signature = [-1 if size is None else size for size in tensor.shape or ()]
            record["shape_signature"] = signature if -1 in signature else None
        if source is None or tensor.quantization != source.quantization:
            record["quantization"] = _quantization(tensor)
        elif source.record["quantization"] and "scales" in (
            details := record["quantization"]["details"] or {}
        ):
            old = tensor.graph.source.tensors
            moved = {
                key: places[old[details[key]]]
                for key in ("scales", "zero_points")
                if 0 <= details[key] < len(old)
            }
            record["quantization"] = record["quantization"] | {"details": details | moved}
        if isinstance(tensor.load, Stored):
            kept = {key: tensor.load.record[key] for key in ("sparsity", "external_buffer")}
            return record | kept | {"buffer": self._buffer(tensor.load.data)}
        if tensor.is_stored:
            return record | {
                "buffer": self._buffer(encode(tensor.array())),
                "sparsity": None,
                "external_buffer": 0,
            }
        return record | {"buffer": self._buffer(source.data if source and record["is_variable"] else None)}

    def _operator(self, node: Node, places: dict[Tensor, int]) -> Record:
        if isinstance(node.source, NodeSource):
            record, code = dict(node.source.record), node.source.code
            key = (
                max(code["builtin_code"], code["deprecated_builtin_code"]),
                code["custom_code"],
                node.version,
            )
        else:
            record = _new_operator(node)
            custom = None if node.op in BUILTIN_CODES else node.op.removeprefix(operators.CUSTOM)
            key = (BUILTIN_CODES[node.op if custom is None else "CUSTOM"], custom, node.version)
        for union in operators.OPTION_UNIONS if node.subgraphs else ():
            indices = {name: self.graphs[body] for name, body in node.subgraphs.items()}
            record[union] = record[union] and operators.calling(record[union], indices)
        return record | {
            "opcode_index": self.codes.setdefault(key, len(self.codes)),
            "inputs": [places.get(tensor, -1) for tensor in node.inputs],
            "outputs": [places.get(tensor, -1) for tensor in node.outputs],
            "intermediates": [places.get(tensor, -1) for tensor in intermediates(node)] or None,
            "large_custom_options_offset": 0,
            "large_custom_options_size": 0,
        }

    def _signatures(self) -> list[Record]:
        records = []
        for graph, signature in signatures(self.model):
            places = {tensor.name: place for tensor, place in self._places[graph].items()}
            places |= {tensor.name: self._places[graph][tensor] for tensor in (*graph.inputs, *graph.outputs)}
            record: Record = {"signature_key": signature.key, "subgraph_index": self.graphs[graph]}
            for side, pairs in (("inputs", signature.inputs), ("outputs", signature.outputs)):
                record[side] = [
                    {"name": alias, "tensor_index": places[name]} for alias, name in pairs if name in places
                ]
            records.append(record)
        return records


def _quantization(tensor: Tensor) -> Record | None:
    if (given := tensor.quantization) is None:
        return None
    return {"scale": given.scales, "zero_point": given.zero_points, "quantized_dimension": given.axis}


def _new_operator(node: Node) -> Record:
    record = blank("Operator")
    if node.op.startswith(operators.CUSTOM):
        return record | {"custom_options": memoryview(bytes(node.attrs.get("custom_options", b""))) or None}
    table = operators.options_table(node.op)
    for key, union in operators.OPTION_UNIONS.items():
        if table is not None and table in ENUMS[union]:
            record[key] = blank(table) | operators.to_options(table, node.attrs)
            record[key + "_type"] = ENUMS[union].index(table)
    return record
