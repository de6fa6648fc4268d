"""An ONNX graph under construction, which knows the shape of every tensor so far."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper, shape_inference

MOST_ELEMENTS = 60_000


class Unfit(Exception):
    """The step does not suit this tensor or opset."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


class Draft:
    def __init__(self, rng: random.Random, opset: int) -> None:
        self.rng = rng
        self.opset = opset
        self.nodes: list[NodeProto] = []
        self.inputs: list[str] = []
        self.features: list[str] = []  # The float tensors that later steps may read.
        self._constants: dict[str, TensorProto] = {}
        self._types: dict[str, TypeProto] = {}

    def shape(self, name: str) -> list[int]:
        return [dim.dim_value for dim in self._types[name].tensor_type.shape.dim]

    def input(self, shape: list[int]) -> str:
        name = f"x{len(self.inputs)}"
        self._types[name] = helper.make_tensor_type_proto(TensorProto.FLOAT, shape)
        self.inputs.append(name)
        self.features.append(name)
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"c{len(self._types)}"
        tensor = self._constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        return name

    def ints(self, value: ArrayLike) -> str:
        return self.constant(value, np.int64)

    def uniform(self, shape: list[int], low: float = -1, high: float = 1) -> str:
        return self.constant(np.random.default_rng(self.rng.getrandbits(32)).uniform(low, high, shape))

    def weights(self, shape: list[int], fan_in: int) -> str:
        """Scaled so that activations keep their size from layer to layer."""
        bound = (3 / fan_in) ** 0.5
        return self.uniform(shape, -bound, bound)

    def op(self, op: str, *inputs: str, **settings: Any) -> str:
        return self.multi(op, 1, *inputs, **settings)[0]

    def multi(self, op: str, count: int, *inputs: str, **settings: Any) -> list[str]:
        """A setting that this opset takes as an input, such as `axes`, becomes an integer constant."""
        require(defs.has(op, self.opset))
        schema = defs.get_schema(op, self.opset)
        require(not schema.deprecated)
        moved = [formal.name for formal in schema.inputs if formal.name in settings]
        inputs += tuple(self.ints(settings.pop(name)) for name in moved)
        require(settings.keys() <= schema.attributes.keys())
        name = f"{op}_{len(self.nodes)}"
        outputs = [f"{name}_out{index}" for index in range(count)]
        node = helper.make_node(op, inputs, outputs, name, **settings)
        types = {each: self._types[each] for each in inputs if each}
        data = {each: self._constants[each] for each in inputs if each in self._constants}
        opsets = [helper.make_opsetid("", self.opset)]
        self._types |= shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        self.nodes.append(node)
        for output in outputs:
            require(min(self.shape(output), default=0) > 0 and np.prod(self.shape(output)) <= MOST_ELEMENTS)
        return outputs

    def declared(self, shape: list[int], op: str, *inputs: str, **settings: Any) -> str:
        """A node with a float output whose shape ONNX's inference cannot find."""
        require(defs.has(op, self.opset) and not defs.get_schema(op, self.opset).deprecated)
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_out0"], name, **settings))
        self._types[f"{name}_out0"] = helper.make_tensor_type_proto(TensorProto.FLOAT, shape)
        return f"{name}_out0"

    def model(self, outputs: list[str]) -> ModelProto:
        read = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_value_info(name, self._types[name]) for name in self.inputs if name in read],
            [helper.make_value_info(name, self._types[name]) for name in outputs],
            [tensor for name, tensor in self._constants.items() if name in read],
        )
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", self.opset)])
