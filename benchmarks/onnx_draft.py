"""An ONNX graph under construction, which knows the shape of every tensor so far."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, TensorProto, TypeProto, defs, helper, shape_inference

from graphfit.formats.onnx.builder import ModelBuilder
from graphfit.probing.choices import require

MOST_ELEMENTS = 60_000


class Draft(ModelBuilder):
    def __init__(self, rng: random.Random, opset: int, shape: list[int]) -> None:
        super().__init__(opset)
        self.rng = rng
        self.features: list[str] = []  # The float tensors that later steps may read.
        self._types: dict[str, TypeProto] = {}
        self.feature(shape)

    def feature(self, shape: list[int]) -> str:
        """A new input."""
        self.features.append(name := self.input(shape))
        self._types[name] = helper.make_tensor_type_proto(TensorProto.FLOAT, shape)
        return name

    def shape(self, name: str) -> list[int]:
        return [dim.dim_value for dim in self._types[name].tensor_type.shape.dim]

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> str:
        name = super().constant(value, dtype or np.float32, f"c{len(self._types)}")
        tensor = self.graph.initializer[-1]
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

    def multi(self, op: str, outputs: int | Sequence[str], /, *inputs: Any, **settings: Any) -> list[str]:
        """`declared` is the shape of a float output that ONNX's inference cannot find."""
        require(defs.has(op, self.opset) and not defs.get_schema(op, self.opset).deprecated)
        schema, declared = defs.get_schema(op, self.opset), settings.pop("declared", None)
        moved = {
            each.name: self.ints(settings.pop(each.name)) for each in schema.inputs if each.name in settings
        }
        require(settings.keys() <= schema.attributes.keys())
        results, node = super().multi(op, outputs, *inputs, **moved, **settings), self.graph.node[-1]
        if declared:
            self._types[results[0]] = helper.make_tensor_type_proto(TensorProto.FLOAT, declared)
            return results
        types = {each: self._types[each] for each in node.input if each}
        data = {tensor.name: tensor for tensor in self.graph.initializer if tensor.name in types}
        opsets = [helper.make_opsetid("", self.opset)]
        self._types |= shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        require(all(0 < np.prod(self.shape(each) or [0]) <= MOST_ELEMENTS for each in results))
        return results

    def finished(self) -> ModelProto:
        """The features that nothing reads are its outputs."""
        read = {name for node in self.graph.node for name in node.input}
        fed = {value.name for value in self.graph.input}
        lists: list[Any] = [self.graph.input, self.graph.initializer]
        for listed in lists:
            for unread in [each for each in listed if each.name not in read]:
                listed.remove(unread)
        ends = (name for name in self.features if name not in read | fed)
        self.graph.output.extend(helper.make_value_info(name, self._types[name]) for name in ends)
        return self.model(name="random")
