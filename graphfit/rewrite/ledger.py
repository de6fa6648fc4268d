"""What the graph costs on the targets, kept up to date edit by edit.

The search moves towards fewer refused nodes, and then less work: a rough count in element operations,
which only has to order two forms of the same computation. The price, in estimated time, says whether a move
that gets there is worth making.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from graphfit.graph import Node, Tensor, Unknown
from graphfit.profiles import Profile
from graphfit.rewrite.editor import Change, Editor, is_live, is_used
from graphfit.rewrite.standing import is_much_growth
from graphfit.simulate import LivePlan, Outline
from graphfit.simulate.live import Price, Verdicts

LAUNCH = 10_000
MACS_PER_UNIT = 32
STORED_BYTES_PER_UNIT = 16
# A constant node runs once, on loading. So a long chain is worth storing, and one Expand is not.
CONSTANT_NODE = 64
CONSTANT_BYTES_PER_UNIT = 64
ASSUMED_SIZE = 16
SIZE_ARITHMETIC_DEPTH = 64


class Cost(NamedTuple):
    penalty: int = 0
    work: int = 0


class Ledger:
    def __init__(self, editor: Editor, outlines: Sequence[Outline], counts_work: bool = True) -> None:
        """Without `counts_work`, the total's work is only what has changed since."""
        self._editor, self._plans = editor, [LivePlan(outline) for outline in outlines]
        self._work: dict[Node | Tensor, int] = {}  # For a stored tensor, its bytes.
        self._is_size_arithmetic: dict[Node, bool] = {}
        self.total = Cost(self._all_penalties(), 0)
        self.price = Price()  # Only its changes mean anything.
        self.stored_bytes = 0
        if counts_work:
            self.count_work(editor.model.walk())
        self._first_bytes = self.stored_bytes

    @property
    def has_grown_much(self) -> bool:
        return is_much_growth(self._first_bytes, self.stored_bytes - self._first_bytes)

    def count_work(self, nodes: Iterable[Node]) -> None:
        """Those of the nodes that are not counted yet."""
        for node in nodes:
            if node not in self._work:
                self._enter_work({t: _stored_bytes(t) for t in node.inputs if t.is_stored})
                self._enter_work({node: _work(node)})

    def adopt(self, outlines: Sequence[Outline]) -> None:
        """Take the verdicts of whole plans: an edit can change one further off than a window reaches."""
        journal = self._editor.journal
        for plan, outline in zip(self._plans, outlines, strict=True):
            journal.set(plan, "verdicts", plan.read(outline))
        journal.set(self, "total", self.total._replace(penalty=self._all_penalties()))

    def record(self, change: Change, start: int) -> None:
        """`start` is the journal's position before the change."""
        journal = self._editor.journal
        edit = change.added, change.altered, change.removed, partial(journal.at, start)
        unbounded, time = self.price
        for plan, verdicts in [(plan, plan.revised(*edit)) for plan in self._plans]:
            before = {node: plan.verdict(node) for node in verdicts}
            for node, verdict in verdicts.items():
                was, now = plan.price(node, before[node]), plan.price(node, verdict)
                unbounded += now.unbounded - was.unbounded
                time += now.picoseconds - was.picoseconds
            journal.do(
                partial(self._enter_verdicts, plan, verdicts), partial(self._enter_verdicts, plan, before)
            )
        changed = [*change.added, *change.altered, *change.removed]
        tensors = [t for node in (*change.added, *change.removed) for t in node.inputs] + change.released
        tensors += change.received
        work: dict[Node | Tensor, int] = {
            tensor: _stored_bytes(tensor) for tensor in tensors if tensor.is_stored
        }
        work.update((node, _work(node) if is_live(node) else 0) for node in changed)
        old = {key: self._work.get(key, 0) for key in work}
        journal.do(partial(self._enter_work, work), partial(self._enter_work, old))
        journal.set(self, "price", Price(unbounded, time))

    def penalty(self, node: Node) -> int:
        penalty = 0
        for plan in self._plans:
            penalty += plan.verdict(node).penalty
        return penalty

    def is_refused(self, node: Node) -> bool:
        """For more than a change of layout, which depends on the neighbours and may go when they settle."""
        return any(plan.verdict(node).penalty > plan.verdict(node).layouts for plan in self._plans)

    def is_curable(self, node: Node) -> bool:
        """Refused, and not for a cause that every other form would share, such as a dynamic input."""
        if not self.penalty(node) or any(_is_beyond_cure(node, plan.profile) for plan in self._plans):
            return False
        if not node.is_constant and self._computes_sizes(node, SIZE_ARITHMETIC_DEPTH):
            return False
        if node.subgraphs or all(tensor.is_static for tensor in node.inputs if tensor):
            return True
        refusals = (refusal for plan in self._plans for refusal in plan.verdict(node).refusals)
        needs_static = any(refusal.is_dynamic_shape for refusal in refusals)
        return not needs_static or any(tensor.dtype is None for tensor in node.inputs if tensor)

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
        return all(plan.accepts(node) for plan in self._plans)

    def running_work(self) -> int:
        """The work of each inference: without weights, and without what is done once on loading."""
        return sum(work for key, work in self._work.items() if isinstance(key, Node) and not key.is_constant)

    def _all_penalties(self) -> int:
        return sum(verdict.penalty for plan in self._plans for verdict in plan.verdicts.values())

    def _enter_verdicts(self, plan: LivePlan, verdicts: Verdicts) -> None:
        more = sum(verdict.penalty - plan.verdict(node).penalty for node, verdict in verdicts.items())
        plan.verdicts.update(verdicts)
        self.total = Cost(self.total.penalty + more, self.total.work)

    def _enter_work(self, work: Mapping[Node | Tensor, int]) -> None:
        total = self.total.work - self.stored_bytes // STORED_BYTES_PER_UNIT
        for key, amount in work.items():
            more, self._work[key] = amount - self._work.get(key, 0), amount
            if isinstance(key, Tensor):
                self.stored_bytes += more
            else:
                total += more
        self.total = Cost(self.total.penalty, total + self.stored_bytes // STORED_BYTES_PER_UNIT)


def _is_beyond_cure(node: Node, profile: Profile) -> bool:
    """Float work on an integer-only target, away from any integers: no form of it is taken."""
    if not profile.quantization.integer_only or not any(output.is_float for output in node.outputs):
        return False
    data = (tensor for tensor in node.inputs if not tensor.is_constant)
    return not any(tensor.made_by("DEQUANTIZE", "DequantizeLinear") for tensor in data)


def _elements(tensor: Tensor) -> int:
    if not tensor.name or tensor.shape is None:
        return 0
    return math.prod(ASSUMED_SIZE if size is None else size for size in tensor.shape)


def _bytes(tensor: Tensor) -> int:
    return _elements(tensor) * (tensor.dtype.itemsize if tensor.dtype is not None else 1)


def _stored_bytes(tensor: Tensor) -> int:
    return (tensor.graph.dialect.packed_bytes(tensor) or _bytes(tensor)) if is_used(tensor) else 0


def _work(node: Node) -> int:
    if not node.subgraphs and (body := node.graph.dialect.body(node)) is not None:
        return sum(map(_work, body.walk()))
    if node.is_constant:
        return CONSTANT_NODE + sum(map(_bytes, node.outputs)) // CONSTANT_BYTES_PER_UNIT
    try:
        macs = node.graph.dialect.macs(node)
    except Unknown:
        macs = 0
    return LAUNCH + sum(map(_elements, node.outputs)) + macs // MACS_PER_UNIT
