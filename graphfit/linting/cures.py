"""Name the rule that removes each blocker, by trying the rules on one of its nodes and taking that back."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from operator import sub
from typing import NamedTuple

from graphfit.graph import Node
from graphfit.graph.survey import is_quantized
from graphfit.linting.advice import advice_for
from graphfit.linting.finding import Finding
from graphfit.linting.policy import ISLAND, demoted, with_findings
from graphfit.linting.result import Cause, LintResult
from graphfit.numerics.arithmetic import Arithmetic
from graphfit.profiles import Refusal
from graphfit.rewrite.editor import Editor, is_live
from graphfit.rewrite.ledger import Ledger
from graphfit.rewrite.moves import LOOK_AHEAD, Mover
from graphfit.rewrite.rule import Kind, Rule
from graphfit.rewrite.standing import FREE_BYTES, GAIN_FOR_GROWTH, NOISE, benefit_of_doubt, is_much_growth
from graphfit.rewrite.steps_before import FREEZE_SHAPES, OPSET_CONVERSION
from graphfit.simulate import Simulation
from graphfit.simulate.blockers import Blocker
from graphfit.simulate.crossings import size_of
from graphfit.simulate.latency import crossing_ms
from graphfit.simulate.live import CROSSING_DOUBT, PICOSECONDS, Price
from graphfit.simulate.window import surroundings
from graphfit.wording import in_bytes

MOST_TRIED = 24
# Nodes built for one cause. Once so many have been built in vain, each further cause gets only a few.
MOST_NODES_BUILT, FEW_NODES_BUILT = 600, 60
# A rule may read a node's weights, and lint must stay light.
LARGEST_WEIGHT_BYTES = 2**24
DYNAMIC_INPUT = "GF203"


def with_cures(result: LintResult, simulation: Simulation, rules: Callable[[], Sequence[Rule]]) -> LintResult:
    """`rules` is called only if there is something to cure. The simulation is spent afterwards."""
    finder = _CureFinder(simulation, rules)
    causes = tuple(
        finder.cure(cause, blocker, may_try=index < MOST_TRIED)
        for index, (cause, blocker) in enumerate(zip(result.blockers, simulation.blockers, strict=True))
    )
    result = replace(result, blockers=causes)
    return with_findings(result, [_with_fix(finding, result, finder.costly) for finding in result.findings])


class _Cure(NamedTuple):
    rule: Rule
    added_time: Price
    added_bytes: int


def _with_fix(finding: Finding, result: LintResult, costly: Collection[str]) -> Finding:
    cause = result.cause_of(finding)
    if cause and cause.message in costly and finding.code == ISLAND:
        return demoted(finding, "warning", "its cure costs more than it saves")
    fix = FREEZE_SHAPES if finding.code == DYNAMIC_INPUT else cause.fix if cause else None
    return replace(finding, fix=finding.fix or fix)


class _CureFinder:
    def __init__(self, simulation: Simulation, rules: Callable[[], Sequence[Rule]]) -> None:
        self._simulation, self._rules = simulation, rules
        self.costly: set[str] = set()  # The messages of the causes whose cure does not pay.
        self._refused = {each.node for each in simulation.cpu}
        self._hopeless: set[Node] = set()  # No move takes these off the CPU, whatever the cause.
        self._allowance: float = MOST_NODES_BUILT
        self._is_dynamic = any(not tensor.is_static for tensor in simulation.model.graph.inputs)

    @cached_property
    def _mover(self) -> Mover:
        editor = Editor(self._simulation.model, Arithmetic.of([self._simulation.profile]))
        ledger = Ledger(editor, [self._simulation], counts_work=False)
        mover = Mover(editor, ledger, self._rules())
        mover.minds_price, mover.is_hurried = False, True
        return mover

    @cached_property
    def _is_quantized(self) -> bool:
        return is_quantized(self._simulation.model)

    @cached_property
    def _waits_for_sizes(self) -> bool:
        return self._is_dynamic and any(each.refusal.is_dynamic_shape for each in self._simulation.blockers)

    @property
    def _needs_quantizing(self) -> bool:
        return self._simulation.profile.quantization.integer_only and not self._is_quantized

    def cure(self, cause: Cause, blocker: Blocker, may_try: bool) -> Cause:
        if blocker.refusal.is_dynamic_shape and self._is_dynamic:
            return replace(cause, fix=FREEZE_SHAPES, flag="--shape")
        if blocker.refusal.fact == "opset":
            return replace(cause, fix=OPSET_CONVERSION)
        node = blocker.nodes[0]
        is_light = all(t.nbytes <= LARGEST_WEIGHT_BYTES for t in node.inputs if t.is_constant)
        is_root_cause = blocker.refusal.fact != "partition" and not blocker.refusal.is_dynamic_shape
        may_try = may_try and is_light and is_root_cause and not self._needs_quantizing
        found = self._cure_for(node, blocker.refusal) if may_try else None
        if found is None and self._waits_for_sizes:
            return replace(cause, advice="set the sizes first: this may then fold away, or have a rule")
        if found is None:
            return replace(cause, advice=advice_for(blocker, self._simulation.profile, self._is_quantized))
        if drawback := self._drawback(found, blocker):
            self.costly.add(cause.message)
            return replace(cause, advice=f"leave it: {found.rule.name} would cure it, but {drawback}")
        flag = "--approximate" if found.rule.kind is Kind.APPROXIMATE else None
        return replace(cause, fix=found.rule.name, flag=flag)

    def _drawback(self, cure: _Cure, blocker: Blocker) -> str | None:
        """Why `fix` would not make the cure, if all the blocker's nodes are like the one that was tried."""
        simulation, count = self._simulation, len(blocker.nodes)
        round_trip = 2 * crossing_ms(simulation.profile.cost, 0)
        # The search credits each node with a round trip. Nodes that run side by side share one.
        saved = min(count, max(len(simulation.groups) - 1, 0))
        unearned = (CROSSING_DOUBT * count - saved - benefit_of_doubt(saved)) * round_trip
        added_ms = count * cure.added_time.picoseconds / PICOSECONDS + unearned
        is_timed = bool(simulation.groups) and not cure.added_time.unbounded
        if cure.added_time > Price() or (is_timed and added_ms > NOISE * simulation.latency.total_ms):
            return "by the estimate that takes longer than the crossing it saves"
        growth = cure.added_bytes * count
        if not is_timed or growth <= FREE_BYTES:
            return None
        stored = {tensor for node in simulation.model.walk() for tensor in node.inputs if tensor.is_stored}
        gains = (each.gain.estimated_ms for each in simulation.blockers if each.gain)
        is_earned = sum(max(gain, 0) for gain in gains) >= GAIN_FOR_GROWTH * simulation.latency.total_ms
        if is_earned or not is_much_growth(sum(size_of(tensor) or 0 for tensor in stored), growth):
            return None
        return f"that adds about {in_bytes(growth)} to the file and gains little time"

    def _cure_for(self, node: Node, refusal: Refusal) -> _Cure | None:
        mover, ledger = self._mover, self._mover.ledger
        if node in self._hopeless or node not in node.graph.members:  # Or it is in a function's body.
            return None
        self._hopeless.add(node)
        ledger.count_work(surroundings([node], LOOK_AHEAD))
        mover.allowance = max(self._allowance, FEW_NODES_BUILT)
        penalty, journal = ledger.total.penalty, mover.editor.journal
        price, stored = ledger.price, ledger.stored_bytes
        for mover.approximate in (False, True):
            for root in surroundings([node], 1):
                start = journal.position
                mover.settled.clear()
                mover.improve(root, LOOK_AHEAD)
                is_cured = not ledger.penalty(node) and ledger.total.penalty < penalty
                rule = self._rule_that_cured(refusal) if is_cured else None
                added = Price(*map(sub, ledger.price, price)), ledger.stored_bytes - stored
                journal.seek(start)
                if is_cured:
                    self._hopeless.discard(node)
                if rule:
                    return _Cure(rule, *added)
        self._allowance = mover.allowance
        return None

    def _rule_that_cured(self, refusal: Refusal) -> Rule | None:
        """None if the move only put other refused nodes in the place of the one."""
        ledger, support = self._mover.ledger, self._simulation.plan.support
        steps = [(step.rule, step.change) for step in self._mover.steps if step.change]
        made = [node for _, change in steps for node in change.added]
        left = [node for node in made if is_live(node) and ledger.is_refused(node)]
        gone = {node for _, change in steps for node in change.removed}.difference(made)

        def has_cause(node: Node) -> bool:
            return any(_is_alike(each, refusal) for each in support.refusals(node))

        if any(map(has_cause, left)) or (left and len(gone & self._refused) <= 2 * len(left)):
            return None
        # A step that only prepares the cure hands the cause on.
        curing = [rule for rule, change in steps if not any(map(has_cause, change.added))]
        approximate = [rule for rule, _ in steps if rule.kind is Kind.APPROXIMATE]
        return next(iter(approximate or curing or [rule for rule, _ in steps]), None)


def _is_alike(first: Refusal, second: Refusal) -> bool:
    qualities = {each.fact.rpartition(".")[2] for each in (first, second)}
    return len(qualities) == 1 and (first.op == second.op or qualities <= {"rank", "type"})
