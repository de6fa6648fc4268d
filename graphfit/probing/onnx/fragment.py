"""A piece of an ONNX graph whose names clash with no other piece's."""

from typing import Any

from onnx import GraphProto, helper, numpy_helper

from graphfit.graph import Array


class Fragment:
    def __init__(self, name: str, opset: int) -> None:
        self.name = name
        self.opset = opset
        self.graph = GraphProto()

    def named(self, part: str) -> str:
        # No separator, so that a toolchain's name for a neighbour is never traced to the probed node.
        return self.name + part

    def constant(self, name: str, value: Array) -> str:
        self.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def add(
        self, op: str, inputs: list[str], output: str, domain: str | None = None, **attributes: Any
    ) -> str:
        name = f"n{output}".replace("_", "")
        self.graph.node.append(helper.make_node(op, inputs, [output], name, domain=domain, **attributes))
        return output
