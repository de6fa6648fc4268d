"""Make the nodes and constants of a proposal. Nothing joins the graph unless the engine accepts it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphfit.graph import Array, Graph, Node, Quantization, Tensor, Unknown
from graphfit.numerics.arithmetic import ANY_ARITHMETIC, Arithmetic

Operand = Tensor | Array | np.generic | float | None
NEW = "<new>"  # The editor names a tensor when it joins the graph.


class Builder:
    """Each new tensor has its type and shape at once, so a rule can build on them."""

    def __init__(
        self,
        graph: Graph,
        accepts: Callable[[Node], bool] = lambda _node: True,
        arithmetic: Arithmetic = ANY_ARITHMETIC,
    ) -> None:
        self.graph, self.arithmetic = graph, arithmetic
        self.nodes: list[Node] = []
        self.fused: set[str] = set()  # Tensors whose spelled-out norm the proposal makes one kernel again.
        self.unproved: dict[str, str] = {}  # By tensor name: the condition that the proposal needs.
        self._accepts = accepts

    @property
    def opset(self) -> int:
        return self.graph.dialect.opset

    def accepted(self, node: Node | None) -> bool:
        """Whether the target takes a node, old or new: to choose a form without naming a device."""
        return node is None or self._accepts(node)

    def needs(self, tensor: Tensor, largest: float) -> None:
        """State that in float16 the proposal is right only while the tensor stays within this magnitude.

        Unless that is proved, or seen on the user's data, `fix` lists it as an assumption. Where the data
        goes beyond it, the rule is skipped.
        """
        if not self.arithmetic.narrows(tensor):
            return
        holds = self.arithmetic.stays_within(tensor, -largest, largest)
        if holds is None and tensor.name == NEW and tensor.producer:
            # The user knows only the model's own tensors. Rules put a difference or a move in between.
            sources = tensor.producer.inputs
            self.needs(sources[0], largest / 2 if tensor.producer.kind in ("Add", "Sub") else largest)
            return
        if holds is False:
            raise Unknown(f"in float16 it needs {tensor.name} within {largest:.3g}, and the data goes beyond")
        if holds is None:
            self.unproved[tensor.name] = f"|x| <= {largest:.3g}"

    def floor_for(self, op: str, tensor: Tensor) -> float | None:
        """The least input that the targets' `op` gets right, if the tensor may be below that."""
        lows = [each.min for each in self.arithmetic.domains_of(op) if each.min is not None]
        return max(lows) if lows and not self.arithmetic.stays_within(tensor, max(lows), math.inf) else None

    def ceiling_for(self, op: str) -> float:
        """The largest input that the targets' `op` gets right."""
        return min((each.max for each in self.arithmetic.domains_of(op) if each.max), default=math.inf)

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, quantization: Quantization | None = None
    ) -> Tensor:
        array = np.asarray(value, dtype)
        tensor = Tensor(NEW, self.graph, array.dtype, array.shape)
        tensor.is_constant, tensor.value, tensor.quantization = True, array, quantization
        return tensor

    def op(self, op: str, /, *inputs: Operand, like: Tensor | None = None, **settings: Any) -> Tensor:
        """A node with one output.

        An array becomes a constant. So does a Python number, with the type of the first tensor among the
        inputs. None leaves an input out. A setting becomes an attribute or a constant input, whichever
        this model's version of the operator wants; a setting that is None is dropped. `like` gives the
        output the type, shape and quantisation of another tensor, where the format cannot infer them.
        """
        return self._node(op, inputs, [like], settings).output

    def multi(self, op: str, count: int, /, *inputs: Operand, **settings: Any) -> list[Tensor]:
        """As `op`, for a node with `count` outputs."""
        return self._node(op, inputs, [None] * count, settings).outputs

    def again(self, node: Node, /, *inputs: Operand, like: Tensor | None = None, **changes: Any) -> Tensor:
        """The node's operator and attributes, with these `changes`, on other inputs. Gives output 0."""
        likes = [like] + [None] * (len(node.outputs) - 1)
        return self._node(node.op, inputs, likes, {**node.attrs, **changes}, node).output

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        if 0 in shape:
            raise Unknown(f"{tensor.name} is empty")  # To Reshape, 0 means "keep this size".
        return self.op("Reshape", tensor, shape=list(shape))

    def transpose(self, tensor: Tensor, perm: Sequence[int]) -> Tensor:
        return tensor if list(perm) == sorted(perm) else self.op("Transpose", tensor, perm=list(perm))

    def inline(self, body: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Copy a subgraph or function body here, reading `inputs`. Gives the copies of its outputs."""
        copies = dict(zip(body.inputs, inputs, strict=False))
        self.nodes += _copy_nodes(body, self.graph, copies)
        return [_copy_of(output, body, self.graph, copies) for output in body.outputs]

    def _node(
        self,
        op: str,
        operands: Sequence[Operand],
        likes: Sequence[Tensor | None],
        settings: dict[str, Any],
        pattern: Node | None = None,
    ) -> Node:
        if pattern is not None and pattern.subgraphs:
            raise Unknown(f"{pattern.name} has subgraphs")
        dtype = next((operand.dtype for operand in operands if isinstance(operand, Tensor)), None)
        inputs = [self._tensor(operand, dtype) for operand in operands]
        outputs = [Tensor(NEW, self.graph) for _ in likes]
        for output, like in zip(outputs, likes, strict=True):
            if like is not None:
                output.dtype, output.shape, output.quantization = like.dtype, like.shape, like.quantization
        for output, old in zip(outputs, pattern.outputs if pattern else (), strict=False):
            output.name = NEW if old else ""
        given = {name: value for name, value in settings.items() if value is not None}
        node = self.graph.dialect.make_node(op, self.graph, inputs, outputs, given, self.constant)
        for output in outputs:
            output.producer = node
        self.graph.dialect.infer(node)
        self.nodes.append(node)
        return node

    def _tensor(self, operand: Operand, dtype: np.dtype[Any] | None) -> Tensor:
        if operand is None:
            return Tensor("", self.graph)
        if isinstance(operand, Tensor):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        if dtype is None:
            raise Unknown("the type of an input is not known")
        return self.constant(operand, dtype)


def _blank_copy(tensor: Tensor, graph: Graph) -> Tensor:
    copy = Tensor(NEW if tensor else "", graph, tensor.dtype, tensor.shape)
    copy.quantization = tensor.quantization
    return copy


def _copy_of(tensor: Tensor, body: Graph, graph: Graph, copies: dict[Tensor, Tensor]) -> Tensor:
    if tensor not in copies and tensor.graph is body:
        # One of the body's own weights, or an input that the caller left out.
        copy = copies[tensor] = _blank_copy(tensor, graph) if tensor.is_stored else Tensor("", graph)
        copy.is_constant, copy.load, copy.value = tensor.is_stored, tensor.load, tensor.value
        copy.source = tensor.source if tensor.is_stored else None
    return copies.get(tensor, tensor)


def _copy_nodes(body: Graph, graph: Graph, copies: dict[Tensor, Tensor]) -> list[Node]:
    # Weights first, so that one which only a nested subgraph reads still belongs to `graph`.
    for node in body.nodes:
        for tensor in node.reads():
            if tensor.is_stored:
                _copy_of(tensor, body, graph, copies)
    made = []
    for node in body.nodes:
        inputs = [_copy_of(tensor, body, graph, copies) for tensor in node.inputs]
        copy = Node(node.op, graph, inputs, [_blank_copy(t, graph) for t in node.outputs], node.attrs)
        copy.kind, copy.version, copy.source = node.kind, node.version, node.source
        if node.subgraphs:
            copy.subgraphs = {key: _copy_graph(sub, graph, copies) for key, sub in node.subgraphs.items()}
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            copies[old], new.producer = new, copy
        graph.dialect.infer(copy)
        made.append(copy)
    return made


def _copy_graph(body: Graph, parent: Graph, copies: dict[Tensor, Tensor]) -> Graph:
    graph = Graph(body.name, body.dialect, parent)
    graph.source = body.source
    for tensor in body.inputs:
        copy = copies[tensor] = _blank_copy(tensor, graph)
        copy.is_input, copy.source = True, tensor.source
        graph.inputs.append(copy)
    # Members, but not yet consumers: the editor connects them if the proposal is accepted.
    for order, node in enumerate(_copy_nodes(body, graph, copies)):
        node.order = order
        graph.members[node] = None
    graph.outputs = [_copy_of(output, body, graph, copies) for output in body.outputs]
    for output in graph.outputs:
        output.is_output = True
    return graph
