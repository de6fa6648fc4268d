"""Find the best rewrite at one node. A move is a rule's step with the steps that it makes possible."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from graphfit.graph import Node, Tensor
from graphfit.graph.order import CycleError
from graphfit.rewrite.attempt import RuleCrash, attempt
from graphfit.rewrite.editor import Change, Editor, is_live
from graphfit.rewrite.journal import Step as JournalStep
from graphfit.rewrite.ledger import Ledger
from graphfit.rewrite.rule import ANY_OPERATOR, Kind, Rule, Skip
from graphfit.simulate.live import Price
from graphfit.simulate.window import is_wide, neighbours, surroundings

LOOK_AHEAD = 3
WAKE_HOPS = 4  # How far from its root a rule may look, for all but a few that only cure.
# Bounds the look-ahead from one node. A large proposal, such as an unrolled loop, earns more.
STEPS_PER_MOVE = 300
STEPS_PER_NEW_NODE = 6
NEGLIGIBLE_PS = 50_000  # Such as reading a bias as a weight.
SPARE_REFUSALS = 1  # A later follow-up may yet take one away with it.
COSTLY_STEPS = 8
LARGE_REGION = 32
FAILURES_PER_CASE = 2
# Rules build tables as long as an axis, or as large as a result. No edge device holds such a tensor anyway.
LONGEST_AXIS = 2**24
MOST_ELEMENTS = 2**30
ONLY_MOVE_DATA = ("Identity", "Reshape", "Transpose", "Slice", "Concat", "Pad", "Split")


@dataclass(frozen=True)
class Step:
    rule: Rule
    node: str
    position: int  # In the journal, just after the step.
    rounds: bool = True  # Whether it computes floats anew, and so may round differently.
    change: Change | None = None


class Mover:
    def __init__(self, editor: Editor, ledger: Ledger, rules: Sequence[Rule]) -> None:
        self.editor, self.ledger = editor, ledger
        self.steps: list[Step] = []
        self.skips: dict[Node, dict[str, str]] = defaultdict(dict)  # Why rules passed a refused node by.
        self.crashes: dict[str, str] = {}
        # A rule that rewrites a region proposes the same from each of its nodes.
        self.tried_regions: dict[tuple[str, bool], set[Node]] = defaultdict(set)
        # Nodes with no move, nor any near them since: how far the search looked ahead there.
        self.settled: dict[Node, int] = {}
        self.approximate = False
        self.barred: set[str] = set()  # Rules that are not to be tried.
        self.minds_price = True  # Whether a move must save as much time as it costs.
        self.is_hurried = False  # Whether the first whole cure that pays will do.
        self.most_growth = math.inf  # The bytes that one move may add to the file.
        self.keeps_rounding = False  # Whether to change arithmetic only where that cures something.
        self.allowance = math.inf  # How many more nodes may be built, in all.
        dialect = editor.model.dialect
        self._rules = [r for r in rules if dialect.format in r.formats and r.min_opset <= dialect.opset]
        self._by_root: dict[tuple[str, str], list[Rule]] = {}
        self._budget = self._steps_tried = 0
        self._was_priced_out = False
        self._failures: dict[Hashable, set[Node]] = {}

    def improve(self, node: Node, depth: int) -> list[Node] | None:
        """Make the move at `node` that lowers the cost most, and return the nodes that it touched.

        `depth` is how many steps it may look past a first one that does not pay by itself.
        """
        is_near_refusal = depth > 0 and self._is_near_refusal(node)
        if not is_near_refusal and self.settled.get(node, -1) >= depth:
            return None
        if not node.is_constant and any(map(_is_enormous, (*node.inputs, *node.outputs))):
            return None
        case = self._case(node) if is_near_refusal else None
        failures = self._failures.get(case, ())
        if node in failures or len(failures) >= FAILURES_PER_CASE:
            depth = 0
        self._budget, self._steps_tried, self._was_priced_out = STEPS_PER_MOVE, 0, False
        touched = self._best_move(node, depth, None, is_first=True)
        if touched is None and case is not None and self._steps_tried >= COSTLY_STEPS:
            self._failures.setdefault(case, set()).add(node)
        if touched is None and not self._was_priced_out:  # A price can change with a move far away.
            self.settled[node] = depth if self._steps_tried else LOOK_AHEAD
        for other in surroundings(touched or (), WAKE_HOPS):
            self.settled.pop(other, None)
        return touched

    def force(self, rule: Rule, node: Node) -> bool:
        """Make one step whatever it costs, if the rule applies."""
        start, self._budget = self.editor.journal.position, STEPS_PER_MOVE
        change = self._attempt(rule, node, is_first=True) if rule in self._rules else None
        return change is not None and self._pursue(rule, node, change, start, 0, None) is not None

    def _case(self, node: Node) -> Hashable:
        """What a move mostly depends on: layers repeat, and a search that failed on some fails on all."""
        operands = tuple(
            (t.dtype, t.shape, t.is_constant, t.array().tobytes() if _is_setting(t) else None)
            for t in node.inputs
        )
        around = tuple((other.op, self.ledger.penalty(other)) for other in surroundings([node], 2))
        return repr(node.attrs), operands, around, self.approximate, bool(self.barred)

    def _rules_for(self, node: Node) -> list[Rule]:
        key = node.op, node.kind
        if key not in self._by_root:
            roots = {ANY_OPERATOR, *key}
            self._by_root[key] = [rule for rule in self._rules if not roots.isdisjoint(rule.roots)]
        return self._by_root[key]

    def _is_near_refusal(self, node: Node) -> bool:
        return bool(self.ledger.total.penalty) and any(map(self.ledger.is_curable, (node, *neighbours(node))))

    def _is_worth_curing(self, node: Node) -> bool:
        return self.ledger.is_refused(node) and self.ledger.is_curable(node)

    def _best_move(
        self, node: Node, depth: int, must_remove: set[Node] | None, is_first: bool = False
    ) -> list[Node] | None:
        journal, before, old_price = self.editor.journal, self.ledger.total, self.ledger.price
        start, old_bytes = journal.position, self.ledger.stored_bytes
        may_cure = depth > 0 and self._is_near_refusal(node) if is_first else self._is_worth_curing(node)
        own = self.ledger.penalty(node)
        best: tuple[tuple[int, ...], list[JournalStep], list[Node]] | None = None
        for rule in self._rules_for(node):
            is_cure = rule.cures_only or rule.kind is not Kind.EXACT
            if (is_cure and not may_cure) or (rule.kind is not Kind.EXACT and not self.approximate):
                continue
            tried = self.tried_regions[rule.name, is_first]
            change = None if node in tried else self._attempt(rule, node, is_first)
            if change is None:
                continue
            is_cure |= self.keeps_rounding and is_first and _may_round_differently(change)
            touched = self._pursue(rule, node, change, start, depth, must_remove)
            cost, price = self.ledger.total, self.ledger.price
            is_relieved = cost.penalty < before.penalty
            is_gain = touched is not None and (is_relieved if is_cure else cost < before)
            is_too_dear = is_first and is_gain and self._is_too_dear(old_price, old_bytes, is_relieved)
            steps = journal.take_back(start)
            if touched is None or not is_gain:
                if len(change.removed) >= LARGE_REGION:
                    tried.update(surroundings([node, *change.removed], 1))
            elif not is_too_dear:
                order = (cost.penalty, *(price if is_relieved else (0, 0)), cost.work)
                if best is None or order < best[0]:
                    best = order, steps, touched
                if self.is_hurried and price <= old_price and own and cost.penalty <= before.penalty - own:
                    break
        if best is None:
            return None
        journal.replay(best[1])
        return best[2]

    def _is_too_dear(self, old_price: Price, old_bytes: int, is_relieved: bool) -> bool:
        ledger = self.ledger
        growth = ledger.stored_bytes - old_bytes
        is_too_heavy = growth > self.most_growth or (growth > 0 and ledger.has_grown_much and not is_relieved)
        is_slower = ledger.price > old_price._replace(picoseconds=old_price.picoseconds + NEGLIGIBLE_PS)
        self._was_priced_out |= is_slower
        return self.minds_price and (is_slower or is_too_heavy)

    def _attempt(self, rule: Rule, node: Node, is_first: bool) -> Change | None:
        if rule.name in self.crashes or rule.name in self.barred or self._budget <= 0 or self.allowance <= 0:
            return None
        try:
            outcome = attempt(rule, node, self.editor, self.ledger.accepts)
        except RuleCrash as crash:
            self.crashes[rule.name] = str(crash)
            return None
        if not isinstance(outcome, Change):
            if isinstance(outcome, Skip) and is_first and self.ledger.penalty(node):
                self.skips[node][rule.name] = outcome.reason
            return None
        added = len(outcome.added)
        self._budget += STEPS_PER_NEW_NODE * added if is_first else -1 - added // 2
        self.allowance -= 1 + added
        self._steps_tried += 1
        return outcome

    def _pursue(
        self, rule: Rule, node: Node, change: Change, start: int, depth: int, must_remove: set[Node] | None
    ) -> list[Node] | None:
        """Enter a step and follow it up. Returns the nodes touched, or None if it is off the point."""
        # A follow-up must build on the move, or a needless step could ride on an unrelated gain.
        if must_remove is not None and must_remove.isdisjoint(change.removed):
            return None
        removes_refusal = any(map(self.ledger.penalty, (node, *change.removed)))
        if rule.cures_only and not removes_refusal:
            if not any(map(self.ledger.penalty, change.altered)):
                return None
            depth = min(depth, 1)
        removed_refusals = sum(bool(self.ledger.penalty(each)) for each in change.removed)
        try:
            self.ledger.record(change, start)
        except CycleError:
            return None
        journal = self.editor.journal
        step = Step(rule, node.name, journal.position + 1, _may_round_differently(change), change)
        journal.do(partial(self.steps.append, step), self.steps.pop)
        touched = [*change.added, *change.altered]
        return (
            touched + self._follow_up(change, depth - 1, removed_refusals)
            if depth > 0 and change.added
            else touched
        )

    def _follow_up(self, change: Change, depth: int, removed_refusals: int) -> list[Node]:
        """It gives up once the new nodes that stay refused outnumber those that the step removed."""
        stuck: set[Node] = set()
        made, touched = set(change.added), []
        pending = list(reversed(in_working_order(list(surroundings(change.added, 1)))))
        while pending:
            node = pending.pop()
            if not is_live(node) or (is_wide(node) and node not in made):
                continue
            # Looking further pays where a node is refused; elsewhere it would only multiply the tries.
            further = depth if node in made and self.ledger.is_refused(node) else 0
            if moved := self._best_move(node, further, None if node in made else made):
                made.update(other for other in moved if other.source is None)
                pending += reversed(moved)
                touched += moved
            elif node in made and self.ledger.is_refused(node):
                stuck = {each for each in (*stuck, node) if self.ledger.is_refused(each)}
                if len(stuck) > removed_refusals + SPARE_REFUSALS:
                    break
        return touched


def _may_round_differently(change: Change) -> bool:
    return any(node.kind not in ONLY_MOVE_DATA and node.output.is_float for node in change.added)


def _is_setting(tensor: Tensor) -> bool:
    return tensor.is_stored and not tensor.is_float and tensor.rank == 1 and tensor.size <= 8


def _is_enormous(tensor: Tensor) -> bool:
    sizes = [size for size in tensor.shape or () if size]
    return math.prod(sizes) > MOST_ELEMENTS or max(sizes, default=0) > LONGEST_AXIS


def in_working_order(nodes: Sequence[Node]) -> list[Node]:
    """Constant nodes from the last, so that a chain folds in one step; then the others from the first."""
    constants = [node for node in nodes if node.is_constant]
    return constants[::-1] + [node for node in nodes if not node.is_constant]
