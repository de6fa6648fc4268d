"""What the graph costs on the targets, kept up to date edit by edit.

Refused nodes come first. Work is a rough count in element operations: it only has to order two forms
of the same computation.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from graphfit.graph import Node, Tensor, Unknown
from graphfit.rewrite.editor import Change, Editor, is_live, is_used
from graphfit.simulate import Judge

LAUNCH = 10_000
MACS_PER_UNIT = 32
STORED_BYTES_PER_UNIT = 16
# A constant node runs once, on loading. So a long chain is worth storing, and one Expand is not.
CONSTANT_NODE = 64
CONSTANT_BYTES_PER_UNIT = 64
ASSUMED_SIZE = 16
SIZE_ARITHMETIC_DEPTH = 64
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
NEIGHBOURS_PER_TENSOR = 8


class Cost(NamedTuple):
    penalty: int = 0
    work: int = 0


FREE = Cost()


class Ledger:
    def __init__(self, editor: Editor, judges: Sequence[Judge]) -> None:
        self._editor, self._judges = editor, judges
        self._entries: dict[Node | Tensor, Cost] = {}
        self._is_size_arithmetic: dict[Node, bool] = {}
        self._needs_static: dict[Node, bool] = {}
        self.total = FREE

    def recount(self, nodes: Iterable[Node] | None = None) -> None:
        """Start afresh. To compare penalties alone, the refused `nodes` are enough."""
        self._entries, self.total = {}, FREE
        for node in self._editor.model.walk() if nodes is None else nodes:
            self._enter(node, self._cost(node))
            for tensor in node.inputs:
                if tensor.is_stored and tensor not in self._entries:
                    self._enter(tensor, _storage_cost(tensor))

    def record(self, change: Change) -> None:
        changed = [*change.added, *change.altered, *change.removed]
        edited = set(changed)
        tensors = [tensor for node in changed for tensor in node.inputs] + change.released
        updates: dict[Node | Tensor, Cost] = {
            tensor: _storage_cost(tensor) for tensor in tensors if tensor.is_stored
        }
        # A verdict depends on the neighbours too. A fusion or a QDQ group can reach one node further.
        near = surroundings(changed, 1)
        linking = [node for node in near if node.op in QUANTIZERS or self.penalty(node)]
        for node in near | surroundings(linking, 1):
            is_unmoved = node.is_constant and node not in edited and not self.penalty(node)
            if not is_live(node):
                updates[node] = FREE
            elif not is_unmoved:
                updates[node] = self._cost(node)
        before = {key: self._entries.get(key, FREE) for key in updates}
        self._editor.journal.do(partial(self._enter_all, updates), partial(self._enter_all, before))

    def penalty(self, node: Node) -> int:
        return self._entries.get(node, FREE).penalty

    def is_curable(self, node: Node) -> bool:
        """Refused, and not for a cause that every other form would share, such as a dynamic input."""
        if not self.penalty(node) or any(judge.is_beyond_cure(node) for judge in self._judges):
            return False
        if not node.is_constant and self._computes_sizes(node, SIZE_ARITHMETIC_DEPTH):
            return False
        if node.subgraphs or all(tensor.is_static for tensor in node.inputs if tensor):
            return True
        if node not in self._needs_static:
            refusals = (refusal for judge in self._judges for refusal in judge.refusals(node))
            self._needs_static[node] = any(refusal.is_dynamic_shape for refusal in refusals)
        return not self._needs_static[node] or any(tensor.dtype is None for tensor in node.inputs if tensor)

    def _computes_sizes(self, node: Node, depth: int) -> bool:
        """Arithmetic on a dynamic shape. It is trifling on the CPU, and only freezing removes it."""
        if node.op == "Shape":
            return True
        if node not in self._is_size_arithmetic:
            sources = [tensor.producer for tensor in node.inputs if tensor and not tensor.is_constant]
            self._is_size_arithmetic[node] = bool(depth and sources and not node.subgraphs) and all(
                source is not None and self._computes_sizes(source, depth - 1) for source in sources
            )
        return self._is_size_arithmetic[node]

    def accepts(self, node: Node) -> bool:
        return not self._penalty(node)

    def running_work(self) -> int:
        """The work of each inference: without weights, and without what is done once on loading."""
        nodes = (key for key in self._entries if isinstance(key, Node) and not key.is_constant)
        return sum(self._entries[node].work for node in nodes)

    def _penalty(self, node: Node) -> int:
        return sum(judge.penalty(node) for judge in self._judges)

    def _cost(self, node: Node) -> Cost:
        body = None if node.subgraphs else node.graph.dialect.body(node)
        if body is None:
            return Cost(self._penalty(node), _work(node))
        costs = [self._cost(inner) for inner in body.walk()]
        penalty = max(self._penalty(node), sum(cost.penalty for cost in costs))
        return Cost(penalty, sum(cost.work for cost in costs))

    def _enter_all(self, costs: dict[Node | Tensor, Cost]) -> None:
        for key, cost in costs.items():
            self._enter(key, cost)

    def _enter(self, key: Node | Tensor, cost: Cost) -> None:
        old = self._entries.pop(key, FREE)
        if cost != FREE:
            self._entries[key] = cost
        penalty, work = self.total
        self.total = Cost(penalty + cost.penalty - old.penalty, work + cost.work - old.work)


def neighbours(node: Node) -> Iterator[Node]:
    for tensor in node.inputs:
        if tensor.producer is not None:
            yield tensor.producer
    for tensor in node.outputs:
        yield from islice(tensor.consumers, NEIGHBOURS_PER_TENSOR)


def surroundings(nodes: Iterable[Node], hops: int) -> dict[Node, None]:
    found = dict.fromkeys(nodes)
    edge = list(found)
    for _ in range(hops):
        edge = [other for node in edge for other in neighbours(node) if other not in found]
        found.update(dict.fromkeys(edge))
    return found


def _elements(tensor: Tensor) -> int:
    if not tensor.name or tensor.shape is None:
        return 0
    return math.prod(ASSUMED_SIZE if size is None else size for size in tensor.shape)


def _bytes(tensor: Tensor) -> int:
    return _elements(tensor) * (tensor.dtype.itemsize if tensor.dtype is not None else 1)


def _storage_cost(tensor: Tensor) -> Cost:
    return Cost(0, _bytes(tensor) // STORED_BYTES_PER_UNIT) if is_used(tensor) else FREE


def _work(node: Node) -> int:
    if node.is_constant:
        return CONSTANT_NODE + sum(map(_bytes, node.outputs)) // CONSTANT_BYTES_PER_UNIT
    try:
        macs = node.graph.dialect.macs(node)
    except Unknown:
        macs = 0
    return LAUNCH + sum(map(_elements, node.outputs)) + macs // MACS_PER_UNIT
