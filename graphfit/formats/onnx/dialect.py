"""ONNX's side of the `Dialect` contract."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto

from graphfit.formats.onnx import control_flow, evaluation, functions, inference, schemas
from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.extra_shapes import RUNTIME_RMS_NORM
from graphfit.formats.onnx.macs import count_macs
from graphfit.formats.onnx.reader import DEEPEST_NESTING
from graphfit.formats.onnx.runtime_definitions import runtime_definition
from graphfit.formats.onnx.state import OnnxState
from graphfit.formats.onnx.types import onnx_type
from graphfit.formats.onnx.views import OnnxViews
from graphfit.formats.onnx.weights import Weights
from graphfit.graph import Array, Graph, Model, Node, Tensor, Unknown


class OnnxDialect(OnnxState):
    views = OnnxViews()

    def __init__(self, proto: ModelProto, weights: Weights) -> None:
        super().__init__(proto, weights)
        self._bodies: dict[Node, Graph] = {}
        self._call_depth = 0

    def call(self, node: Node) -> Graph:
        if self._call_depth >= DEEPEST_NESTING:
            raise Invalid(f"functions nest more than {DEEPEST_NESTING} deep, which is graphfit's limit")
        self._call_depth += 1
        try:
            body = functions.instantiate(self.functions[self._function_key(node)], node, self)
        finally:
            self._call_depth -= 1
        self._bodies[node] = body
        return body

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
        if known is None and "." not in op and op != RUNTIME_RMS_NORM:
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
