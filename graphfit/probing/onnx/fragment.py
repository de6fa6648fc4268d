"""A piece of an ONNX graph whose names clash with no other piece's."""

from typing import Any

from graphfit.formats.onnx.builder import ModelBuilder


class Fragment(ModelBuilder):
    def __init__(self, name: str, opset: int) -> None:
        super().__init__(opset)
        self.name = name

    def named(self, part: str) -> str:
        # No separator, so that a toolchain's name for a neighbour is never traced to the probed node.
        return self.name + part

    def add(self, op: str, inputs: list[str], output: str, **attributes: Any) -> str:
        return self.multi(op, [output], *inputs, name=f"n{output}".replace("_", ""), **attributes)[0]
