"""Run operators on fewer axes where the target limits the rank.

Axes of size 1 go, and neighbours that an operator treats alike merge: those that broadcast the same way,
that are all reduced or all kept, or that lie before or after the axis of a Softmax, Concat, Split, Gather,
TopK or ArgMax. Slice, Pad, Tile and Expand go one axis at a time if need be; MatMul merges its batch axes.

The whole connected run of refused operators is restated at once, together with the Reshapes and Transposes
in it, so that no tensor of the high rank is left between them.

It needs static, non-empty sizes. A tensor that anything outside the run reads keeps its rank.
"""

from collections.abc import Sequence

from graphfit.graph import Node, Tensor, Unknown
from graphfit.graph.axes import permutation
from graphfit.graph.order import in_dependency_order
from graphfit.rewrite import Builder, Proposal, Replace, rule
from graphfit.rulebook.rank._narrow import NARROW, is_pointwise
from graphfit.rulebook.rank._shared import Shuffle
from graphfit.rulebook.rank._views import IMAGE_RANK, RESHAPES, viewed
from graphfit.rulebook.rank.shuffles import on_few_axes


def _edges(node: Node) -> list[Tensor]:
    return [tensor for tensor in (*node.inputs, *node.outputs) if tensor]


def _can_narrow(node: Node) -> bool:
    is_known = node.op in NARROW or node.op in RESHAPES or node.op == "Transpose"
    return is_known and not node.is_constant and all(t.is_static and t.size for t in _edges(node))


def _run_around(root: Node, build: Builder) -> list[Node] | None:
    """The nodes that tensors of the root's rank connect. None if an earlier one stands for them."""
    rank, members, pending, seen = _rank(root), {root: None}, [root], set[Tensor]()
    while pending:
        links = [t for t in _edges(pending.pop()) if t.rank >= rank and not t.is_constant and t not in seen]
        seen.update(links)
        for node in (node for tensor in links for node in (tensor.producer, *tensor.consumers)):
            if node is None or node in members or node.graph is not root.graph or not _can_narrow(node):
                continue
            is_refused = not build.accepted(node)
            if is_refused and node.order < root.order and node.op in NARROW and _rank(node) == rank:
                return None
            # Images are everywhere, so at their rank a run holds only what needs a cure.
            if is_refused or rank > IMAGE_RANK:
                members[node] = None
                pending.append(node)
    return in_dependency_order(members)


def _rank(node: Node) -> int:
    return max(tensor.rank for tensor in _edges(node))


def _restated(build: Builder, run: list[Node]) -> dict[Tensor, Tensor]:
    values: dict[Tensor, Tensor] = {}  # The same elements in the same order, in whatever shape.

    def view(tensor: Tensor, dims: Sequence[int]) -> Tensor:
        return viewed(build, values.get(tensor, tensor), dims)

    for node in run:
        data = values.get(node.inputs[0], node.inputs[0])
        if node.op == "Transpose":
            shuffled = on_few_axes(build, data, Shuffle(node.inputs[0].dims, tuple(permutation(node))))
            if shuffled is None:
                raise Unknown(f"the target takes no form of {node.name}")
            data = shuffled
        if is_pointwise(node) and data.rank < min(node.output.rank, IMAGE_RANK + 1):
            results = [build.again(node, data, *node.inputs[1:])]  # Any shape will do, so it keeps the last.
        else:
            results = NARROW[node.op](node, build, view) if node.op in NARROW else [data]
        values.update(zip(node.outputs, results, strict=True))
    members = set(run)
    return {
        old: view(old, old.dims)
        for old in values
        if old.is_output or any(_reads_as_is(reader, old, members) for reader in old.consumers)
    }


def _reads_as_is(reader: Node, tensor: Tensor, members: set[Node]) -> bool:
    return reader not in members or (reader.op == "Clip" and tensor is not reader.inputs[0])


@rule("lower-rank", root=sorted(NARROW), cures_only=True)
def lower_rank(root: Node, build: Builder) -> Proposal:
    if not _can_narrow(root) or _rank(root) < IMAGE_RANK or build.accepted(root):
        return None
    run = _run_around(root, build)
    return None if run is None else Replace(_restated(build, run))
