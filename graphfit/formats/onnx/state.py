"""What the operators of one ONNX model share: its opsets, functions, weights and known types."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto, defs, helper

from graphfit.formats.onnx import schemas
from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.surgery import export_node
from graphfit.formats.onnx.types import type_proto
from graphfit.formats.onnx.weights import Weights
from graphfit.graph import Dialect, Graph, Node, Shape, Tensor

Facts = tuple[np.dtype[Any] | None, Shape | None, TypeProto | None]


class OnnxState(Dialect):
    format = "onnx"

    def __init__(self, proto: ModelProto, weights: Weights) -> None:
        self.weights = weights
        self.ir_version = proto.ir_version
        imports = [*(entry for each in proto.functions for entry in each.opset_import), *proto.opset_import]
        self.opsets = {"" if e.domain in schemas.STANDARD_DOMAINS else e.domain: e.version for e in imports}
        if not proto.opset_import:
            raise Invalid("it names no opset, as happens when a file is truncated")
        if any(not isinstance(domain, str) or not 0 < v < 2**31 for domain, v in self.opsets.items()):
            raise Invalid("an opset import is corrupt")
        self.opset = self.opsets.get("", 0)
        if self.opset > defs.onnx_opset_version():
            raise Invalid(f"opset {self.opset} is newer than the installed onnx package; upgrade that")
        self.opset_imports = [helper.make_opsetid(domain, v) for domain, v in self.opsets.items()]
        self.functions = {(schemas.qualified(f.name, f.domain), f.overload): f for f in proto.functions}
        self.container_types: dict[Tensor, TypeProto] = {}
        self.input_records: dict[Tensor, ValueInfoProto] = {}
        self.inferred: dict[Hashable, list[Facts]] = {}
        self.nodes_read = 0
        self.misfits: dict[str, str] | None = None  # While it is a dict, they are noted here and not raised.
        self.unfoldable: set[Node] = set()
        self._spare_names = 0

    def operator(self, op: str) -> schemas.Operator | None:
        domain, _, op_type = op.rpartition(".")
        return schemas.operator(op_type, self.opsets.get(domain, 0), domain)

    def spare_name(self, stem: str) -> str:
        self._spare_names += 1
        return f"{stem}/returned_{self._spare_names}"

    def type_of(self, tensor: Tensor) -> TypeProto:
        if tensor.dtype is not None:
            return type_proto(tensor.dtype, tensor.shape)
        return self.container_types.get(tensor) or TypeProto()

    def standalone(self, node: Node) -> NodeProto:
        """The node as a record whose inputs and outputs are named by position."""
        inputs = [f"in{index}" if tensor else "" for index, tensor in enumerate(node.inputs)]
        outputs = [f"out{index}" if tensor else "" for index, tensor in enumerate(node.outputs)]
        if node.source is None:
            return export_node(node, self.operator(node.op), inputs, outputs)
        domain = node.op.rpartition(".")[0]
        return NodeProto(
            op_type=node.op_type, domain=domain, input=inputs, output=outputs, attribute=node.source.attribute
        )

    def is_function_call(self, node: Node) -> bool:
        return bool(self.functions) and self._function_key(node) in self.functions

    @abstractmethod
    def call(self, node: Node) -> Graph:
        """The body of a local function, for the node's inputs as they now are."""

    @staticmethod
    def _function_key(node: Node) -> tuple[str, str]:
        return node.op, node.source.overload if node.source is not None else ""
