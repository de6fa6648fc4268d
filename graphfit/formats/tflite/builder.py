"""Make a .tflite model from nothing, for probes, examples and tests."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphfit.formats.tflite.dialect import TfliteDialect
from graphfit.formats.tflite.schema import blank
from graphfit.formats.tflite.source import GraphSource, ModelSource, Signature, TensorSource
from graphfit.formats.tflite.writer import to_bytes
from graphfit.graph import Array, Graph, Model, Node, Quantization, Shape, Tensor

Operand = Tensor | Array | np.generic | None


def scaled(scale: float | Sequence[float] | Array, zero_point: int = 0, axis: int = 0) -> Quantization:
    """A quantisation whose scales are float32, as a file holds them."""
    scales = tuple(np.asarray(scale, np.float32).reshape(-1).tolist())
    return Quantization(scales, (zero_point,) * len(scales), axis if len(scales) > 1 else 0)


class ModelBuilder:
    """Builds one graph. A second builder's `graph(...)` can be the body of a control-flow operator."""

    def __init__(self, name: str = "main") -> None:
        self._graph = Graph(name, TfliteDialect())
        self._graph.source = GraphSource()
        self._count = 0

    def input(
        self,
        name: str,
        shape: Sequence[int | None],
        dtype: DTypeLike | None = "float32",
        quantization: Quantization | None = None,
    ) -> Tensor:
        tensor = self._tensor(name, dtype, tuple(shape), quantization)
        tensor.is_input = True
        self._graph.inputs.append(tensor)
        return tensor

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, quantization: Quantization | None = None
    ) -> Tensor:
        array = np.asarray(value, dtype)
        tensor = self._tensor(self._name("constant"), array.dtype, array.shape, quantization)
        tensor.is_constant, tensor.value = True, array
        return tensor

    def variable(
        self,
        shape: Sequence[int],
        dtype: DTypeLike | None = "float32",
        quantization: Quantization | None = None,
    ) -> Tensor:
        """The state of a recurrent operator."""
        tensor = self._tensor(self._name("state"), dtype, tuple(shape), quantization)
        tensor.source = TensorSource(blank("Tensor", is_variable=True), -1, None, "", None, None)
        return tensor

    def op(self, op: str, /, *inputs: Operand, **settings: Any) -> Tensor:
        """An operator with one output. See `multi`."""
        return self.multi(op, 1, *inputs, **settings)[0]

    def multi(
        self,
        op: str,
        count: int,
        /,
        *inputs: Operand,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        result_shape: Sequence[int | None] | None = None,
        quantization: Quantization | None = None,
        subgraphs: Mapping[str, Graph] | None = None,
        **settings: Any,
    ) -> list[Tensor]:
        """An operator, "custom.NAME" for a custom one, with `count` outputs.

        A setting is an option, or an int32 constant for the input of that name. The outputs' type, shape
        and quantisation are inferred where they can be and are not given.
        """
        name = name or self._name(op.lower())
        shape = None if result_shape is None else tuple(result_shape)
        outputs = [
            self._tensor(f"{name}:{n}" if n else name, dtype, shape, quantization) for n in range(count)
        ]
        operands = [
            Tensor("", self._graph)
            if item is None
            else item
            if isinstance(item, Tensor)
            else self.constant(item)
            for item in inputs
        ]
        dialect = self._graph.dialect
        node: Node = dialect.make_node(op, self._graph, operands, outputs, settings, self.constant)
        node.name, node.order, node.subgraphs = name, len(self._graph.members), subgraphs or {}
        self._graph.add(node)
        dialect.infer(node)
        return outputs

    def graph(self, *outputs: Tensor) -> Graph:
        self._graph.outputs = list(outputs)
        for output in outputs:
            output.is_output = True
        return self._graph

    def model(self, *outputs: Tensor, signature: str | None = None) -> Model:
        graph, source = self.graph(*outputs), ModelSource()
        if signature is not None:
            source.signatures.append((graph, Signature(signature, [], [])))
        return Model(graph.name, None, [graph], source=source)

    def to_bytes(self, *outputs: Tensor, signature: str | None = None) -> bytes:
        return to_bytes(self.model(*outputs, signature=signature))

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}_{self._count}"

    def _tensor(
        self, name: str, dtype: DTypeLike | None, shape: Shape | None, quantization: Quantization | None
    ) -> Tensor:
        tensor = Tensor(name, self._graph, None if dtype is None else np.dtype(dtype), shape)
        tensor.quantization = quantization
        return tensor
