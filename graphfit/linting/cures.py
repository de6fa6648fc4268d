"""Name the rule that removes each blocker, by trying the rules on one of its nodes and taking that back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from graphfit.graph import Node
from graphfit.linting.advice import advice_for
from graphfit.linting.finding import Finding
from graphfit.linting.result import Cause, LintResult
from graphfit.numerics.arithmetic import Arithmetic
from graphfit.rewrite.editor import Editor
from graphfit.rewrite.ledger import Ledger
from graphfit.rewrite.moves import LOOK_AHEAD, Mover
from graphfit.rewrite.rule import Kind, Rule
from graphfit.rewrite.steps_before import FREEZE_SHAPES, OPSET_CONVERSION
from graphfit.simulate import Simulation
from graphfit.simulate.blockers import Blocker
from graphfit.simulate.window import surroundings

MOST_TRIED = 24
MOST_NODES_BUILT = 600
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
    return replace(result, findings=tuple(_with_fix(finding, result) for finding in result.findings))


def _with_fix(finding: Finding, result: LintResult) -> Finding:
    cause = result.cause_of(finding)
    fix = FREEZE_SHAPES if finding.code == DYNAMIC_INPUT else cause.fix if cause else None
    return replace(finding, fix=finding.fix or fix)


class _CureFinder:
    def __init__(self, simulation: Simulation, rules: Callable[[], Sequence[Rule]]) -> None:
        self._simulation, self._rules = simulation, rules
        self._is_dynamic = any(not tensor.is_static for tensor in simulation.model.graph.inputs)

    @cached_property
    def _mover(self) -> Mover:
        editor = Editor(self._simulation.model, Arithmetic.of([self._simulation.profile]))
        ledger = Ledger(editor, [self._simulation], counts_work=False)
        return Mover(editor, ledger, self._rules())

    def cure(self, cause: Cause, blocker: Blocker, may_try: bool) -> Cause:
        if blocker.refusal.is_dynamic_shape and self._is_dynamic:
            return replace(cause, fix=FREEZE_SHAPES, flag="--shape")
        if blocker.refusal.fact == "opset":
            return replace(cause, fix=OPSET_CONVERSION)
        node = blocker.nodes[0]
        is_light = all(t.nbytes <= LARGEST_WEIGHT_BYTES for t in node.inputs if t.is_constant)
        is_root_cause = blocker.refusal.fact != "partition" and not blocker.refusal.is_dynamic_shape
        if may_try and is_light and is_root_cause and (rule := self._rule_for(node)):
            return replace(
                cause, fix=rule.name, flag="--approximate" if rule.kind is Kind.APPROXIMATE else None
            )
        return replace(cause, advice=advice_for(blocker))

    def _rule_for(self, node: Node) -> Rule | None:
        mover = self._mover
        if node not in node.graph.members:
            return None  # It is in a function's body.
        mover.ledger.count_work(surroundings([node], LOOK_AHEAD))
        mover.allowance = MOST_NODES_BUILT
        penalty, journal = mover.ledger.total.penalty, mover.editor.journal
        for mover.approximate in (False, True):
            for root in surroundings([node], 1):
                start = journal.position
                mover.improve(root, LOOK_AHEAD)
                is_cured = not mover.ledger.penalty(node) and mover.ledger.total.penalty < penalty
                used = [step.rule for step in mover.steps]
                journal.seek(start)
                if is_cured and used:
                    return next((rule for rule in used if rule.kind is Kind.APPROXIMATE), used[0])
        return None
