"""Turn a GraphProto into nodes and tensors. Shapes beyond the declared inputs come later, from inference."""

from __future__ import annotations

import math
from collections import ChainMap
from functools import partial
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto

from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.schemas import STANDARD_DOMAINS, plain_value, qualified
from graphfit.formats.onnx.state import OnnxState
from graphfit.formats.onnx.types import is_container, numpy_type, read_type
from graphfit.graph import Graph, Node, Tensor

DEEPEST_NESTING = 16
MOST_NODES = 2_000_000
HIGHEST_RANK = 32
LITERAL_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


def read_graph(proto: GraphProto, dialect: OnnxState) -> Graph:
    return _Reader(proto, dialect, None).read()


def read_body(proto: GraphProto, dialect: OnnxState) -> Graph:
    """A function's body, whose outputs need a node each, as a subgraph's do."""
    return _Reader(proto, dialect, None, is_main=False).read()


class _Reader:
    def __init__(self, proto: GraphProto, dialect: OnnxState, outer: _Reader | None, is_main: bool = True):
        self.proto, self.dialect, self.is_main = proto, dialect, is_main and outer is None
        self.graph: Graph = Graph(proto.name, dialect, outer.graph if outer else None)
        self.graph.source = proto
        self.own: dict[str, Tensor] = {}
        self.scope: ChainMap[str, Tensor] = outer.scope.new_child(self.own) if outer else ChainMap(self.own)
        dialect.nodes_read += len(proto.node)
        if len(self.scope.maps) > DEEPEST_NESTING:
            raise Invalid(f"subgraphs nest more than {DEEPEST_NESTING} deep, which is graphfit's limit")
        if dialect.nodes_read > MOST_NODES:
            raise Invalid(f"it has more than {MOST_NODES:,} nodes, which is graphfit's limit")

    def read(self) -> Graph:
        for weight in self.proto.initializer:
            self._store(self._define(weight.name), weight, weight)
        for sparse in self.proto.sparse_initializer:
            self._store(self._define(sparse.values.name), sparse, sparse)
        for value in self.proto.input:
            self._read_input(value)
        # Outputs first, since a file need not list its nodes in order.
        operators = []
        for proto in self.proto.node:
            outputs = [self._define(name) if name else Tensor("", self.graph) for name in proto.output]
            if proto.op_type == "Constant" and proto.domain in STANDARD_DOMAINS:
                self._read_constant(proto, outputs)
            else:
                operators.append((proto, outputs))
        for order, (proto, outputs) in enumerate(operators):
            node = self._read_node(proto, outputs)
            node.order = order
            self.graph.add(node)
        for value in (*self.proto.value_info, *self.proto.output):
            tensor = self.own.get(value.name)
            if tensor is not None and tensor.producer is not None:
                tensor.source = value
        self.graph.outputs = [self._read_output(value) for value in self.proto.output]
        return self.graph

    def _define(self, name: object) -> Tensor:
        # Protobuf hands back bytes for a string that is not UTF-8.
        if not isinstance(name, str) or not name:
            raise Invalid("a tensor's name is empty or corrupt")
        if name in self.own:
            raise Invalid(f"tensor '{name}' is defined twice")
        tensor = self.own[name] = Tensor(name, self.graph)
        return tensor

    def _find(self, name: str, reader: str) -> Tensor:
        if not name:
            return Tensor("", self.graph)
        tensor = self.own.get(name)
        if tensor is None and (tensor := self.scope.get(name)) is None:
            raise Invalid(f"{reader} reads '{name}', which nothing provides")
        return tensor

    def _store(self, tensor: Tensor, data: TensorProto | SparseTensorProto, source: object) -> None:
        weights = self.dialect.weights
        if isinstance(data, TensorProto):
            weights.check(data)
            tensor.dtype, tensor.load = numpy_type(data.data_type), partial(weights.array, data)
        else:
            weights.check(data.values)
            tensor.dtype, tensor.load = numpy_type(data.values.data_type), partial(weights.densified, data)
        shape = tensor.shape = tuple(data.dims)
        if len(shape) > HIGHEST_RANK or min(shape, default=0) < 0 or math.prod(shape) >= 2**48:
            raise Invalid(f"tensor '{tensor.name}' has an impossible shape")
        tensor.is_constant, tensor.source = True, source

    def _read_input(self, value: ValueInfoProto) -> None:
        stored = self.own.get(value.name)
        if stored is not None and stored.is_constant and self.dialect.ir_version < 4:
            return  # Before IR 4 every weight had to be listed, and none could be overridden.
        tensor = stored if stored is not None and stored.is_constant else self._define(value.name)
        tensor.is_input, tensor.is_constant = True, False
        tensor.dtype, tensor.shape = read_type(value.type)
        self.dialect.input_records[tensor] = value
        if stored is None:
            tensor.source = value
        if is_container(value.type):
            self.dialect.container_types[tensor] = value.type
        elif tensor.dtype is None and self.is_main:
            raise Invalid(f"input '{value.name}' has no type")
        self.graph.inputs.append(tensor)

    def _read_constant(self, proto: NodeProto, outputs: list[Tensor]) -> None:
        if len(outputs) != 1 or len(proto.attribute) != 1:
            raise Invalid(f"Constant node '{proto.name}' must have one value and one output")
        (tensor,), (attribute,) = outputs, proto.attribute
        if attribute.name in ("value", "sparse_value"):
            self._store(tensor, attribute.t if attribute.name == "value" else attribute.sparse_tensor, proto)
            return
        try:
            dtype = LITERAL_TYPES[str(attribute.name).removesuffix("s")]
            value = tensor.value = np.array(plain_value(attribute), dtype)
        except (KeyError, TypeError, ValueError) as error:
            raise Invalid(f"Constant node '{proto.name}' has no value") from error
        tensor.dtype, tensor.shape, tensor.is_constant, tensor.source = value.dtype, value.shape, True, proto

    def _read_node(self, proto: NodeProto, outputs: list[Tensor]) -> Node:
        op_type, domain = proto.op_type, proto.domain
        name = proto.name or next((tensor.name for tensor in outputs if tensor), op_type)
        if not (op_type and isinstance(op_type, str) and isinstance(domain, str) and isinstance(name, str)):
            raise Invalid("a node's name or operator is empty or corrupt")
        if not outputs:
            raise Invalid(f"node '{name}' has no output")
        op = qualified(op_type, domain)
        inputs = [self._find(tensor, f"node '{name}'") for tensor in proto.input]
        known = self.dialect.operator(op)
        attrs: dict[str, Any] = dict(known.defaults) if known else {}
        node = Node(op, self.graph, inputs, outputs, attrs)
        node.name, node.source, node.version = name, proto, known.version if known else 1
        for attribute in proto.attribute:
            if not isinstance(attribute.name, str):
                raise Invalid(f"the name of an attribute of node '{name}' is corrupt")
            if known and known.attribute_types.get(attribute.name, attribute.type) != attribute.type:
                raise Invalid(f"attribute '{attribute.name}' of node '{name}' has the wrong type")
            if attribute.type == AttributeProto.GRAPH:
                subgraph = _Reader(attribute.g, self.dialect, self).read()
                node.subgraphs = {**node.subgraphs, attribute.name: subgraph}
            else:
                attrs[attribute.name] = plain_value(attribute)
        return node

    def _read_output(self, value: ValueInfoProto) -> Tensor:
        tensor = self._find(value.name, "an output")
        if not tensor:
            raise Invalid("an output has no name")
        if tensor.graph is not self.graph or (tensor.producer is None and not self.is_main):
            # With a node of its own, a body's output can be rewritten and inlined like any other.
            inner = Tensor(self.dialect.spare_name(value.name), self.graph)
            identity = Node("Identity", self.graph, [tensor], [inner], {})
            identity.name, identity.order = inner.name, len(self.graph.members)
            self.graph.add(identity)
            tensor = inner
        tensor.is_output = True
        return tensor
