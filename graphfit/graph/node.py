"""One operator of a graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from graphfit.graph.tensor import Tensor

if TYPE_CHECKING:
    from graphfit.graph.model import Graph

NO_SUBGRAPHS: Mapping[str, Graph] = {}


class Node:
    __slots__ = (
        *("attrs", "graph", "inputs", "kind", "name", "op", "order", "outputs", "source", "subgraphs"),
        *("made_for", "version"),
    )

    def __init__(
        self, op: str, graph: Graph, inputs: list[Tensor], outputs: list[Tensor], attrs: Mapping[str, Any]
    ) -> None:
        # The format's own name: "Conv", "CONV_2D", or "com.microsoft.Gelu" outside the standard domain.
        self.op = op
        # ONNX's name where the meaning is the same, so that one rule can serve both formats; otherwise `op`.
        self.kind = op
        self.graph = graph
        self.inputs = inputs
        self.outputs = outputs
        # With defaults filled in. Values are int, float, str, lists of those, or arrays. Never edit them.
        self.attrs = attrs
        self.subgraphs = NO_SUBGRAPHS  # By attribute name.
        self.name = ""  # The name in the user's file, or else the first output's.
        self.version = 1  # The version of the operator: in ONNX, the opset that last changed it.
        self.order = 0  # The place in the file; a new node takes that of the node it replaces.
        self.source: Any = None  # The format's own record. None for a node that a rule made.
        self.made_for: Node | None = None  # The node at which a rule made this one.

    def __repr__(self) -> str:
        return f"Node({self.op}, {self.name!r})"

    @property
    def op_type(self) -> str:
        """The operator without its domain, as runtimes print it."""
        return self.op.rpartition(".")[2]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_constant(self) -> bool:
        found = False
        for output in self.outputs:
            if output.name:
                if not output.is_constant:
                    return False
                found = True
        return found

    def input(self, which: int | str) -> Tensor | None:
        """An input by position or by its name in the operator's definition; None if it is left out."""
        index = which if isinstance(which, int) else self.graph.dialect.input_index(self, which)
        return self.inputs[index] or None if index is not None and index < len(self.inputs) else None

    def arg(self, name: str, default: Any = None) -> Any:
        """A setting as plain numbers, whether this version holds it as an attribute or as an input.

        Raises `Unknown` if it is an input that is not constant.
        """
        if name in self.attrs:
            return self.attrs[name]
        tensor = self.input(name)
        return default if tensor is None else tensor.array().tolist()

    def reads(self) -> list[Tensor]:
        """The inputs that are present, and the outer tensors that subgraphs capture."""
        present = [tensor for tensor in self.inputs if tensor.name]
        if not self.subgraphs:
            return present
        captured = (
            tensor
            for graph in self.subgraphs.values()
            for node in graph.members
            for tensor in node.reads()
            if tensor.graph is not graph
        )
        return present + list(dict.fromkeys(captured))

    def nested(self) -> Iterator[Node]:
        """Every node of this node's subgraphs, at any depth."""
        for graph in self.subgraphs.values():
            yield from graph.walk()
