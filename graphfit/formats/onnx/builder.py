"""Make an ONNX model from nothing, for probes, benchmarks and tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, ModelProto, defs, helper, numpy_helper

from graphfit.formats.onnx.types import type_proto


class ModelBuilder:
    """A tensor is its name."""

    def __init__(self, opset: int = 17) -> None:
        self.opset = opset
        self.graph = GraphProto()

    def input(self, shape: Sequence[Any], dtype: DTypeLike = "float32", name: str | None = None) -> str:
        name = name or f"x{len(self.graph.input)}"
        self.graph.input.add(name=name, type=type_proto(np.dtype(dtype), tuple(shape)))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> str:
        name = name or f"c{len(self.graph.initializer)}"
        self.graph.initializer.add().CopyFrom(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def op(self, op: str, /, *inputs: Any, **settings: Any) -> str:
        """An operator with one output. See `multi`."""
        return self.multi(op, 1, *inputs, **settings)[0]

    def multi(
        self, op: str, outputs: int | Sequence[str], /, *inputs: Any, name: str | None = None, **settings: Any
    ) -> list[str]:
        """An operator, after its domain if it has one, with that many outputs or with those.

        An input that is not a name becomes a constant. A setting becomes an attribute or a constant input, as
        the opset wants; one that is None is dropped.
        """
        domain, _, op_type = op.rpartition(".")
        operands, given = list(inputs), {key: value for key, value in settings.items() if value is not None}
        formals = defs.get_schema(op, self.opset).inputs if given and defs.has(op, self.opset) else ()
        for place, formal in enumerate(formals):
            if formal.name in given:
                operands += [""] * (place - len(operands)) + [given.pop(formal.name)]
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        name = name or f"{op_type}_{len(self.graph.node)}"
        results = [f"{name}_out{n}" for n in range(outputs)] if isinstance(outputs, int) else list(outputs)
        self.graph.node.append(
            helper.make_node(op_type, names, results, name, domain=domain or None, **given)
        )
        return results

    def model(self, *outputs: str, name: str = "main") -> ModelProto:
        """These outputs, of no declared type, follow any that the graph has."""
        model = ModelProto(opset_import=[helper.make_opsetid("", self.opset)])
        model.ir_version = max(helper.find_min_ir_version_for(model.opset_import), 4)
        model.graph.CopyFrom(self.graph)
        model.graph.name = name
        for output in outputs:
            model.graph.output.add(name=output)
        domains = {node.domain for node in self.graph.node} - {""}
        model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))
        return model
