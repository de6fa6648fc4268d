"""A quick verdict on one node from its near neighbours, which stays valid while the graph is edited."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from graphfit.graph import Model, Node, Tensor
from graphfit.profiles import Profile, Refusal, Support
from graphfit.simulate.assignment import Chooser
from graphfit.simulate.folding import folds
from graphfit.simulate.lowerings import LOWERINGS, Context, Lowered, Lowering, like, stand_in

FAILS = 100
# How far up a chain of constant nodes, and how wide among a tensor's readers, the judge looks.
FOLDING_DEPTH = 3
MOST_READERS = 16


class Judge:
    def __init__(self, model: Model, profile: Profile) -> None:
        self._profile = profile
        self._support = Support(profile)
        self._chooser = Chooser(profile, self._support)
        names = dict.fromkeys(profile.runtime.lowerings)
        named = [LOWERINGS.named(name, profile.at("runtime.lowerings")) for name in names]
        self._lowerings = [each for each in named if isinstance(each, Lowering)]
        self._by_op: dict[str, list[Lowering]] = {}

    def is_beyond_cure(self, node: Node) -> bool:
        """Float work on an integer-only target, away from any integers: no form of it is taken."""
        if not self._profile.quantization.integer_only or not any(output.is_float for output in node.outputs):
            return False
        data = (tensor for tensor in node.inputs if not tensor.is_constant)
        return not any(tensor.made_by("DEQUANTIZE", "DequantizeLinear") for tensor in data)

    def penalty(self, node: Node) -> int:
        """0 if the node runs on the accelerator or is gone by then, 1 if on the CPU, 100 if nothing loads.

        A node that the accelerator takes but computes wrongly counts as 1 too.
        """
        refusals = self.refusals(node)
        if not refusals:
            return 0
        is_fatal = self._profile.partitioning.whole_graph or any(each.effect == "fail" for each in refusals)
        return FAILS if is_fatal else 1

    def refusals(self, node: Node) -> list[Refusal]:
        """Why the node would not run on the accelerator; empty if it would, or is folded or fused away."""
        if self._is_folded(node, FOLDING_DEPTH):
            return []
        body = node.graph.dialect.body(node) if self._profile.runtime.inlines else None
        if body is not None:
            return [refusal for inner in body.nodes for refusal in self.refusals(inner)]
        alone = self._alone(node)
        change = next(self._changes(node, bool(alone)), None)
        if change is None:
            return alone
        if not change.is_group and node is not change.nodes[0]:
            return []
        if change.miscomputation:
            return [change.miscomputation]
        into = [change.seen_as] if change.seen_as else change.into
        return [refusal for made in into for refusal in self._alone(made, change.refusals)]

    def _alone(self, node: Node, verdict: list[Refusal] | None = None) -> list[Refusal]:
        if any(tensor.is_constant and not self._is_constant(tensor, FOLDING_DEPTH) for tensor in node.inputs):
            node = like(node, inputs=[self._as_seen(tensor) for tensor in node.inputs])
        choice = self._chooser.choose(node, verdict)
        return self._support.miscomputations(node) if isinstance(choice, str) else choice

    def _as_seen(self, tensor: Tensor) -> Tensor:
        seen = stand_in(tensor)
        seen.is_constant = self._is_constant(tensor, FOLDING_DEPTH)
        return seen

    def _is_constant(self, tensor: Tensor, depth: int) -> bool:
        if not tensor.is_constant or tensor.producer is None or depth == 0:
            return tensor.is_constant
        return self._is_folded(tensor.producer, depth - 1)

    def _is_folded(self, node: Node, depth: int) -> bool:
        return folds(self._profile.runtime, node, lambda tensor: self._is_constant(tensor, depth))

    def _changes(self, node: Node, is_refused: bool) -> Iterator[Lowered]:
        """The lowerings that the node is part of, in the order in which the runtime tries them."""
        if node.op not in self._by_op:
            self._by_op[node.op] = [
                each for each in self._lowerings if not each.roots or node.op in each.roots | each.members
            ]
        for lowering in self._by_op[node.op]:
            is_member = node.op in lowering.members and (is_refused or lowering.binds)
            for root in _near(node, lowering) if is_member else [node]:
                if root.op in lowering.roots or not lowering.roots:
                    change = lowering.match(root, Context(self._profile, self._support))
                    if change is not None and (node in change.nodes or node in change.shared):
                        yield change


def _near(node: Node, lowering: Lowering) -> list[Node]:
    """The node and those within the lowering's reach of it, by way of its members."""
    found = {node: 0}
    pending = [node]
    for each in pending:
        if found[each] == lowering.reach or each.op not in lowering.members:
            continue
        readers = [reader for tensor in each.outputs for reader in islice(tensor.consumers, MOST_READERS)]
        for other in readers + [tensor.producer for tensor in each.inputs if tensor.producer]:
            if other not in found:
                found[other] = found[each] + 1
                pending.append(other)
    return pending
