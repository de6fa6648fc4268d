"""ONNX's side of the `Dialect` contract, and the state that one model's operators share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, defs, helper

from graphfit.formats.onnx import control_flow, evaluation, functions, inference, schemas
from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.macs import count_macs
from graphfit.formats.onnx.reader import DEEPEST_NESTING
from graphfit.formats.onnx.runtime_definitions import runtime_definition
from graphfit.formats.onnx.surgery import export_node
from graphfit.formats.onnx.types import onnx_type, type_proto
from graphfit.formats.onnx.weights import Weights
from graphfit.graph import Array, Dialect, Graph, Model, Node, Tensor, Unknown


class OnnxDialect(Dialect):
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
        self.inferred: dict[Hashable, list[control_flow.Facts]] = {}
        self.nodes_read = 0
        self.misfits: dict[str, str] | None = None  # While it is a dict, they are noted here and not raised.
        self.unfoldable: set[Node] = set()
        self._bodies: dict[Node, Graph] = {}
        self._call_depth = 0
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

    def call(self, node: Node) -> Graph:
        """The body of a local function, for the node's inputs as they now are."""
        if self._call_depth >= DEEPEST_NESTING:
            raise Invalid(f"functions nest more than {DEEPEST_NESTING} deep, which is graphfit's limit")
        self._call_depth += 1
        try:
            body = functions.instantiate(self.functions[self._function_key(node)], node, self)
        finally:
            self._call_depth -= 1
        self._bodies[node] = body
        return body

    @staticmethod
    def _function_key(node: Node) -> tuple[str, str]:
        return node.op, node.source.overload if node.source is not None else ""

    def infer(self, node: Node) -> None:
        inference.infer(node, self)

    def evaluate(self, node: Node) -> Sequence[Array]:
        return evaluation.evaluate(node, self)

    def input_index(self, node: Node, name: str) -> int | None:
        known = self.operator(node.op)
        return known.input_places.get(name) if known else None

    def macs(self, node: Node) -> int:
        return count_macs(node)

    def data_files(self) -> list[Path]:
        return self.weights.files

    def body(self, node: Node) -> Graph | None:
        return control_flow.taken_branch(node) if node.op == "If" else self._bodies.get(node)

    def definition(self, node: Node, as_in_runtime: bool = False) -> Graph | None:
        known = self.operator(node.op)
        if known is None or node.subgraphs:
            return None
        nodes_read = self.nodes_read
        try:
            own = runtime_definition(node, self) if as_in_runtime else None
            return own or functions.standard_definition(node, known, self)
        finally:
            self.nodes_read = nodes_read  # The limit is on the file, not on how often rules look.

    def write(self, model: Model, path: Path) -> list[Path]:
        from graphfit.formats.onnx.writer import write_model

        return write_model(model, self, path)

    def make_node(
        self,
        op: str,
        graph: Graph,
        inputs: list[Tensor],
        outputs: list[Tensor],
        settings: Mapping[str, Any],
        constant: Callable[[Array], Tensor],
    ) -> Node:
        known = self.operator(op)
        if known is None and "." not in op:
            raise Unknown(f"opset {self.opset} has no {op}")
        attrs = dict(known.defaults) if known else {}
        for name, value in settings.items():
            if known is None or name in known.attribute_types:
                attrs[name] = _attribute(value, known.attribute_types[name] if known else 0)
            elif name in known.input_places:
                place = known.input_places[name]
                inputs += [Tensor("", graph) for _ in range(len(inputs), place + 1)]
                is_ready = isinstance(value, Tensor)
                inputs[place] = value if is_ready else constant(_operand(name, value, known, inputs[0]))
            else:
                raise Unknown(f"{op} has no '{name}' in opset {self.opset}")
        while inputs and not inputs[-1]:
            inputs.pop()
        node = Node(op, graph, inputs, outputs, attrs)
        node.version = known.version if known else 1
        return node


def _attribute(value: Any, kind: int) -> Any:
    if isinstance(value, Tensor):
        value = value.array()
    match kind:
        case AttributeProto.INT:
            return onnx_type(np.dtype(value)) if isinstance(value, np.dtype | type) else int(value)
        case AttributeProto.FLOAT:
            return float(np.float32(np.reshape(value, ())))
        case AttributeProto.INTS:
            return [int(item) for item in value]
        case AttributeProto.FLOATS:
            return [float(item) for item in value]
        case AttributeProto.STRINGS:
            return list(value)
    return value


def _operand(name: str, value: Any, known: schemas.Operator, data: Tensor) -> Array:
    """A setting as the constant input that the operator's definition asks for."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    formals = known.schema.inputs
    formal = formals[known.input_places[name]]
    if formal.type_str == formals[0].type_str and data.dtype is not None and name != formals[0].name:
        return np.asarray(value, data.dtype)
    array = np.asarray(list(value) if isinstance(value, range) else value)
    if "tensor(int64)" in formal.types and (array.dtype.kind in "iub" or not array.size):
        return array.astype(np.int64)
    for dtype, spelled in ((np.float32, "float"), (np.int32, "int32"), (np.bool_, "bool")):
        if f"tensor({spelled})" in formal.types:
            return array.astype(dtype)
    return array
