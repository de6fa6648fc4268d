"""What a runtime removes, fuses or groups before it partitions. A profile names the ones that apply.

A lowering is a function in any module of this package, marked with `@lowering`. It reads a node and its
neighbours and describes the change; it never edits them, and may raise `Unknown` to decline.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from graphfit.graph import Graph, Node, Tensor, Unknown
from graphfit.profiles import Profile, Refusal, Support
from graphfit.registry import Registry

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan


@dataclass
class Lowered:
    """`nodes` give way to `into`, which read and write the same tensors, or new ones among themselves."""

    nodes: Sequence[Node]  # The first gives its name to the result.
    into: Sequence[Node] = ()
    # For a removal: the tensors that readers of the first node's outputs read instead.
    forward: Sequence[Tensor] = ()
    # Producers that are part of the result, but stay for as long as anything else reads them.
    shared: Sequence[Node] = ()
    # A group's nodes all still exist, so all are listed if it stays on the CPU. A fusion's are gone.
    is_group: bool = False
    # The verdict on `into`, where it is not the profile's on those nodes. Empty means accepted.
    refusals: list[Refusal] | None = None
    # The node to check against the profile instead of `into`, such as one with quantised tensors.
    seen_as: Node | None = None
    # Set if the result is not what the nodes compute.
    miscomputation: Refusal | None = None
    # Nodes that go if nothing reads them any more, along with all that only they read.
    unread: Sequence[Node] = ()


@dataclass
class Context:
    profile: Profile
    support: Support
    memo: dict[Any, Any] = field(default_factory=dict)  # Lasts for one lowering's sweep over one model.
    views: Mapping[Node, Node] = field(default_factory=dict)

    def seen(self, node: Node) -> Node:
        """The node as the profile is asked about it, which an earlier lowering may have said."""
        return self.views.get(node, node)

    def refusal(self, node: Node, message: str, fails: bool = False) -> Refusal:
        return Refusal("runtime", self.profile.name, node.op, "fail" if fails else "cpu", note=message)


Match = Callable[[Node, Context], Lowered | None]


@dataclass(frozen=True)
class Lowering:
    name: str
    function: Match
    roots: frozenset[str]

    def match(self, node: Node, context: Context) -> Lowered | None:
        try:
            return self.function(node, context)
        except Unknown:
            return None


Pass = Callable[["Plan", Graph], None]
LOWERINGS: Registry[Lowering | Pass] = Registry(__name__, "lowerings")


def lowering(name: str, roots: Sequence[str] = ()) -> Callable[[Match], Match]:
    """Register a function that is tried on each node whose operator is in `roots` (on all, if empty)."""

    def register(function: Match) -> Match:
        LOWERINGS.add(name, Lowering(name, function, frozenset(roots)))
        return function

    return register


def whole_graph(name: str) -> Callable[[Pass], Pass]:
    """Register a function that edits a graph of the plan itself, for what no local pattern can say."""

    def register(function: Pass) -> Pass:
        LOWERINGS.add(name, function)
        return function

    return register


def like(
    node: Node,
    op: str | None = None,
    inputs: Sequence[Tensor] | None = None,
    outputs: Sequence[Tensor] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Node:
    """A detached node that differs from `node` only in what is given. Another operator has no attributes."""
    is_same = op is None or op == node.op
    made = Node(
        op or node.op,
        node.graph,
        list(node.inputs if inputs is None else inputs),
        list(node.outputs if outputs is None else outputs),
        attrs if attrs is not None else node.attrs if is_same else {},
    )
    made.name, made.order, made.version = node.name, node.order, node.version
    if is_same:
        made.kind, made.source, made.subgraphs = node.kind, node.source, node.subgraphs
    return made


def stand_in(tensor: Tensor) -> Tensor:
    """A copy of the tensor that a lowering may change and hand to `Support.refusals`."""
    copy = Tensor(tensor.name, tensor.graph, tensor.dtype, tensor.shape)
    copy.quantization, copy.producer, copy.consumers = tensor.quantization, tensor.producer, tensor.consumers
    copy.is_input, copy.is_output, copy.is_constant = tensor.is_input, tensor.is_output, tensor.is_constant
    copy.value, copy.load, copy.source = tensor.value, tensor.array, tensor.source
    return copy


def between(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A new tensor of the same type, to pass between the nodes of one lowering."""
    return Tensor(f"{tensor.name}/lowered", tensor.graph, tensor.dtype, shape)


def constant(node: Node, sizes: Sequence[int]) -> Tensor:
    """A new int64 constant for the node to read."""
    tensor = Tensor(f"{node.name}/sizes", node.graph, np.dtype(np.int64), (len(sizes),))
    tensor.is_constant, tensor.value = True, np.array(sizes, np.int64)
    return tensor
