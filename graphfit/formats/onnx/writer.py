"""Write a model back. It starts from the original's records, so what the graph leaves out is kept."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto, helper

from graphfit.formats.onnx.origins import annotated_record
from graphfit.formats.onnx.state import OnnxState
from graphfit.formats.onnx.storage import Storage
from graphfit.formats.onnx.surgery import export_node
from graphfit.formats.onnx.types import read_type
from graphfit.graph import Graph, Model, Node, Tensor

Record = TypeVar("Record", bound=Message)
GRAPH_CONTENTS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")


def write_model(model: Model, dialect: OnnxState, path: Path) -> list[Path]:
    storage = Storage(dialect.weights)
    return storage.save(to_proto(model, dialect, storage), path, model.reserved_names)


def to_proto(model: Model, dialect: OnnxState, storage: Storage) -> ModelProto:
    """The model as it now stands. Large tensors are references, for `storage` to resolve."""
    proto: ModelProto = _copy_without(model.source, ("graph", "metadata_props"))
    # IR 4 is the first in which a weight need not be an input too.
    proto.ir_version = max(proto.ir_version, 4)
    for key, value in model.metadata.items():
        proto.metadata_props.add(key=key, value=value)
    _GraphWriter(model, dialect, storage).write(model.graph, proto.graph)
    imported = {entry.domain for entry in proto.opset_import}
    for domain in sorted({node.op.rpartition(".")[0] for node in model.walk()} - imported - {""}):
        proto.opset_import.add(domain=domain, version=dialect.opsets.get(domain, 1))
    return proto


def _copy_without(record: Record, skipped: tuple[str, ...]) -> Record:
    kept: dict[str, Any] = {f.name: value for f, value in record.ListFields() if f.name not in skipped}
    return type(record)(**kept)


class _GraphWriter:
    def __init__(self, model: Model, dialect: OnnxState, storage: Storage) -> None:
        self.dialect, self.storage, self.is_frozen = dialect, storage, bool(model.frozen)
        self.stored: dict[Graph, dict[Tensor, None]] = defaultdict(dict)
        used = (tensor for node in model.walk() for tensor in node.inputs)
        for tensor in (*used, *model.graph.inputs, *model.graph.outputs):
            if tensor and (tensor.is_stored or (tensor.is_input and tensor.load is not None)):
                self.stored[tensor.graph][tensor] = None

    def write(self, graph: Graph, proto: GraphProto) -> None:
        proto.MergeFrom(_copy_without(graph.source, GRAPH_CONTENTS))
        for tensor in self.stored[graph]:
            self._write_stored(tensor, proto)
        for node in graph.nodes:
            self._write_node(node, proto.node.add())
        declared = {value.name: value for value in graph.source.output}
        for tensor in graph.inputs:
            proto.input.append(self._describe(tensor, self.dialect.input_records.get(tensor, tensor.source)))
        for tensor in graph.outputs:
            record = declared.get(tensor.name) if tensor.producer is None else tensor.source
            proto.output.append(self._describe(tensor, record))
        proto.value_info.extend(
            self._describe(tensor, tensor.source)
            for node in graph.nodes
            for tensor in node.outputs
            if tensor and not tensor.is_output and self._needs_declaring(tensor, node)
        )

    def _needs_declaring(self, tensor: Tensor, node: Node) -> bool:
        if isinstance(tensor.source, ValueInfoProto):
            return True
        # A runtime may be unable to infer these shapes, and accelerators refuse a node without them.
        known = self.dialect.operator(node.op)
        is_inferable = known is not None and known.schema.has_type_and_shape_inference_function
        is_opaque = not is_inferable and not self.dialect.is_function_call(node)
        return is_opaque and tensor.dtype is not None and tensor.is_static and node.graph.parent is None

    def _write_stored(self, tensor: Tensor, graph: GraphProto) -> None:
        source = tensor.source
        if isinstance(source, NodeProto):
            graph.node.append(source)
            graph.node[-1].output[0] = tensor.name
            if source.output[0] != tensor.name:
                graph.node[-1].ClearField("name")  # A copy, and node names must differ.
        elif isinstance(source, SparseTensorProto):
            graph.sparse_initializer.append(source)
            graph.sparse_initializer[-1].values.name = tensor.name
        else:
            is_original = isinstance(source, TensorProto)
            graph.initializer.append(source if is_original else self.storage.refer_to(tensor.array()))
            graph.initializer[-1].name = tensor.name

    def _write_node(self, node: Node, proto: NodeProto) -> None:
        inputs, outputs = [t.name for t in node.inputs], [t.name for t in node.outputs]
        source = node.source
        proto.CopyFrom(source or export_node(node, self.dialect.operator(node.op), inputs, outputs))
        if node.made_for and (origin := annotated_record(node)) and origin is not source:
            proto.MergeFrom(
                NodeProto(metadata_props=origin.metadata_props, doc_string=origin.doc_string or None)
            )
        if source is None:
            return
        proto.input[:], proto.output[:] = inputs, outputs
        if source.name:
            proto.name = node.name
        for attribute in proto.attribute if node.subgraphs else ():
            if attribute.name in node.subgraphs:
                attribute.ClearField("g")
                self.write(node.subgraphs[attribute.name], attribute.g)

    def _describe(self, tensor: Tensor, declared: object) -> ValueInfoProto:
        """The declared record with the sizes that are now known, or a new one."""
        if not isinstance(declared, ValueInfoProto):
            return helper.make_value_info(tensor.name, self.dialect.type_of(tensor))
        value = ValueInfoProto()
        value.CopyFrom(declared)
        value.name = tensor.name
        for dim in value.type.tensor_type.shape.dim if not tensor.is_input else ():
            if dim.dim_value < 0:
                dim.Clear()  # It means unknown, and ONNX would hold it against a size that it can now infer.
        if not self.is_frozen or tensor.graph.parent or tensor.dtype is None or tensor.shape is None:
            return value
        shape = read_type(value.type)[1]
        if shape is None or len(shape) != tensor.rank:
            value.type.CopyFrom(self.dialect.type_of(tensor))
        for dim, size in zip(value.type.tensor_type.shape.dim, tensor.shape, strict=True):
            if size is not None:
                dim.dim_value = size
        return value
