"""The cases of one operator that have been answered, and the causes that explain them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from graphfit.probing.cases import Case, Outcome
from graphfit.probing.choices import Knob
from graphfit.probing.conditions import Condition, Row, Table
from graphfit.probing.learning import Cause, by_use, learn, only_explained_by
from graphfit.probing.limits import Data, as_limit, joined

TELLING = (Outcome.ACCEPTED, Outcome.REFUSED, Outcome.FAILS)
# A cause is dropped as a coincidence if it costs more than this, plus one for each case of its own.
FREE_COST = 1.6
# To say wrongly that a model does not load is worse, so only a plain cause of failure is believed.
COST_PER_FAILURE, COSTLIEST_FAILURE = 1.5, 4.6


@dataclass(eq=False)
class Experiment:
    settings: dict[str, Any]
    knobs: dict[str, Knob]
    case: Case | None  # Let go once it is answered.
    outcome: Outcome = Outcome.INVALID
    message: str = ""
    row: Row = ()


@dataclass
class Finding:
    """What the probe learned of one operator."""

    op: str
    supported: bool | None  # None if no case could be put to the toolchain.
    fails: bool = False  # Of an operator that is not supported: it breaks the whole model.
    limits: list[Data] = field(default_factory=list)
    tool: str = ""  # Set if it is carried over from a probe of another version.
    cases: int = 0
    unexplained: list[dict[str, Any]] = field(default_factory=list)  # Settings that the limits get wrong.


class Knowledge:
    def __init__(self, facts: Mapping[str, float], fails_first: bool = False) -> None:
        self.facts = facts
        self._fails_first = fails_first
        self.experiments: list[Experiment] = []
        # In the order in which the toolchain comes to them.
        outcomes = (Outcome.FAILS, Outcome.REFUSED) if fails_first else (Outcome.REFUSED, Outcome.FAILS)
        self.causes: dict[Outcome, list[Cause]] = {outcome: [] for outcome in outcomes}
        self._table = Table(facts, [])
        self._otherwise = Outcome.ACCEPTED  # Where no cause holds.

    def having(self, *outcomes: Outcome) -> list[Experiment]:
        return [experiment for experiment in self.experiments if experiment.outcome in outcomes]

    def _cases(self, *outcomes: Outcome) -> int:
        return sum(1 << index for index, each in enumerate(self.experiments) if each.outcome in outcomes)

    def _sound(self) -> int:
        """The cases from which a limit tells the others apart."""
        return self._cases(Outcome.ACCEPTED) or (self._cases(Outcome.REFUSED) if self._fails_first else 0)

    def _members(self, cases: int) -> list[Experiment]:
        return [each for index, each in enumerate(self.experiments) if cases >> index & 1]

    def simplest_passing(self, condition: Condition) -> list[Experiment]:
        """The accepted cases that pass the test with the fewest unusual choices."""
        found = [each for each in self._members(condition.cases) if each.outcome is Outcome.ACCEPTED]
        fewest = min((len(each.settings) for each in found), default=0)
        return [each for each in found if len(each.settings) == fewest]

    def revise(self) -> None:
        self._table = Table(self.facts, [experiment.row for experiment in self.experiments])
        accepted = self._cases(Outcome.ACCEPTED)
        if not self._sound():
            return
        self._otherwise = Outcome.ACCEPTED if accepted else Outcome.REFUSED
        simplest = sorted(enumerate(self.experiments), key=lambda pair: len(pair[1].settings))
        # The first outcome hides the second, so a cause of the second may cover cases of the first.
        first, second = self.causes
        for outcome, other in ((first, second), (second, Outcome.ACCEPTED)):
            seeds = [index for index, experiment in simplest if experiment.outcome is outcome]
            against = accepted | self._cases(other)
            self.causes[outcome] = learn(self._table, seeds, against) if against else []

    def predict(self, row: Row) -> Outcome:
        facts = dict(zip(self.facts, row, strict=True))
        for outcome, causes in self.causes.items():
            if any(cause.holds(facts) for cause in causes):
                return outcome
        return self._otherwise

    def witnesses(self) -> Iterator[tuple[Outcome, Cause, list[Experiment]]]:
        """Each cause, with the cases that nothing else explains."""
        for outcome, causes in self.causes.items():
            cases = self._cases(outcome)
            for cause in causes:
                yield outcome, cause, self._members(only_explained_by(cause, causes) & cases)

    def finding(self, op: str) -> Finding:
        self.revise()
        count, sound = len(self.experiments), self._sound()
        if not sound:
            fails = len(self.having(Outcome.FAILS)) > len(self.having(Outcome.REFUSED))
            return Finding(op, False if count else None, fails, cases=count)
        doubtful = [
            cause for outcome, cause, cases in self.witnesses() if _is_doubtful(outcome, cause, cases)
        ]
        limits = []
        for outcome, causes in self.causes.items():
            causes[:] = [cause for cause in causes if cause not in doubtful]
            fails = outcome is Outcome.FAILS
            causes[:] = [
                part for cause in causes for part in by_use(self._table, cause, self._cases(outcome))
            ]
            effect = {"effect": "reject" if self._fails_first else "fail"} if fails else {}
            limits += [
                as_limit(self._table, cause, sound, self._cases(outcome), fails) | effect for cause in causes
            ]
        wrong = [each.settings for each in self.experiments if self.predict(each.row) is not each.outcome]
        return Finding(
            op, bool(self._cases(Outcome.ACCEPTED)), limits=joined(limits), cases=count, unexplained=wrong
        )


def _is_doubtful(outcome: Outcome, cause: Cause, witnesses: list[Experiment]) -> bool:
    if outcome is Outcome.FAILS:
        return cause.cost > min(COST_PER_FAILURE * len(witnesses), COSTLIEST_FAILURE)
    return cause.cost > FREE_COST + len(witnesses)
