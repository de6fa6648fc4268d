"""Graphs, the model that holds them, and what a file format must provide for them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphfit.graph.node import Node
from graphfit.graph.order import in_dependency_order
from graphfit.graph.tensor import Array, Tensor
from graphfit.graph.views import Views


class Graph:
    def __init__(self, name: str, dialect: Dialect, parent: Graph | None = None) -> None:
        self.name = name
        self.dialect = dialect
        self.parent = parent  # The graph whose tensors this one may capture.
        # What a caller feeds. An input with a default has `load` set, and is not constant.
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.members: dict[Node, None] = {}  # The nodes, as a set. ONNX's Constant is a tensor, not a node.
        self.source: Any = None
        self._sorted: list[Node] | None = None

    @property
    def nodes(self) -> list[Node]:
        """Producers before consumers, and otherwise in the order of the file."""
        if self._sorted is None:
            self._sorted = in_dependency_order(self.members)
        return self._sorted

    def walk(self) -> Iterator[Node]:
        """The nodes, each followed by those of its subgraphs."""
        for node in self.nodes:
            yield node
            if node.subgraphs:
                yield from node.nested()

    def add(self, node: Node) -> None:
        self.members[node] = None
        self._sorted = None
        for tensor in node.inputs:
            tensor.consumers[node] = None
        for tensor in node.outputs:
            tensor.producer = node

    def set_input(self, node: Node, index: int, tensor: Tensor) -> None:
        old, inputs = node.inputs[index], node.inputs.copy()
        inputs[index] = tensor
        node.inputs, self._sorted = inputs, None
        if old not in inputs:
            old.consumers.pop(node, None)
        tensor.consumers[node] = None

    def remove(self, node: Node) -> None:
        del self.members[node]
        self._sorted = None
        for tensor in node.inputs:
            tensor.consumers.pop(node, None)


class Dialect(ABC):
    """What the operators of one model mean. One instance belongs to one model."""

    format: str
    views: Views
    opset: int = 0  # Of ONNX's standard domain.
    is_hurried = False  # If set, `evaluate` gives up on a constant that would take long.

    @abstractmethod
    def infer(self, node: Node) -> None:
        """Work out the type, shape, constness and small values of the node's outputs from its inputs."""

    @abstractmethod
    def evaluate(self, node: Node) -> Sequence[Array]:
        """Compute the outputs of a constant node, or raise `Unknown`."""

    @abstractmethod
    def input_index(self, node: Node, name: str) -> int | None:
        """The position of the input that the operator's definition calls `name`."""

    @abstractmethod
    def make_node(
        self,
        op: str,
        graph: Graph,
        inputs: list[Tensor],
        outputs: list[Tensor],
        settings: Mapping[str, Any],
        constant: Callable[[Array], Tensor],
    ) -> Node:
        """A detached node for `op`, which may also be a `Node.kind`. "Identity" must work in every format.

        Each setting becomes an attribute, or an input made by `constant`, as the operator wants it.
        Raises `Unknown` if this model cannot hold the operator or a setting.
        """

    @abstractmethod
    def macs(self, node: Node) -> int:
        """Multiply-accumulates of convolutions, matrix products and recurrent layers; 0 for the others.

        Raises `Unknown` where they depend on a dynamic size.
        """

    @abstractmethod
    def write(self, model: Model, path: Path) -> list[Path]:
        """Write the model as it now stands, losing nothing. Returns the files written, `path` first."""

    def data_files(self) -> list[Path]:
        """The files beside the model that hold its weights."""
        return []

    def packed_bytes(self, tensor: Tensor) -> int | None:
        """What a stored tensor takes in the file, where that is less than its shape says."""
        return None

    def has_side_effects(self, node: Node) -> bool:
        """Whether the node must stay even though nothing reads its outputs."""
        return False

    def body(self, node: Node) -> Graph | None:
        """What a runtime puts in the node's place: a local function's body, or the branch of a constant If.

        Its inputs and outputs stand for the node's, by position. An If's branch has no inputs.
        """
        return None

    def definition(self, node: Node, as_in_runtime: bool = False) -> Graph | None:
        """The node in simpler operators, where the format's standard defines it so. Laid out like `body`.

        `as_in_runtime` prefers the reference runtime's copy of the definition, which is slow to get.
        """
        return None


@dataclass(eq=False)
class Model:
    name: str  # For messages: the path as the user typed it.
    path: Path | None  # None for a model given in memory.
    graphs: list[Graph]  # The entry points, the main one first. Only TFLite has several.
    metadata: dict[str, str] = field(default_factory=dict)  # ONNX's metadata_props. Edits are written.
    frozen: list[str] = field(default_factory=list)  # Inputs whose dynamic sizes were set on loading.
    source: Any = None
    misfits: dict[str, str] = field(default_factory=dict)  # By node: why its inputs' shapes do not suit it.
    reserved_names: set[str] = field(default_factory=set)  # Names that a data file must not be written as.

    @property
    def graph(self) -> Graph:
        return self.graphs[0]

    @property
    def dialect(self) -> Dialect:
        return self.graph.dialect

    @property
    def format(self) -> str:
        return self.dialect.format

    def walk(self) -> Iterator[Node]:
        for graph in self.graphs:
            yield from graph.walk()
