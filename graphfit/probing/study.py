"""Choose what to ask about one operator: sweeps, bisection, then random cases until nothing surprises."""

from __future__ import annotations

import math
import random
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from graphfit.probing.cases import Cases, Outcome, Plan
from graphfit.probing.choices import Choices, Impossible, Settings
from graphfit.probing.knowledge import TELLING, Experiment, Knowledge
from graphfit.probing.learning import Cause

Steps = Generator[list[Experiment], None, None]

BISECTION_POINTS = 3
SURPRISES_SHRUNK = 8
ENOUGH_WITNESSES = 12
ENOUGH_FAILURES = 2  # For each condition of a cause.
MOST_FAILURES = 40  # An operator that has failed this often gets no more random cases.
# How often a random change may be one that has never been accepted.
DARING = 0.12


class Study:
    def __init__(self, op: str, cases: Cases, plan: Plan) -> None:
        self.op = op
        self.knowledge = Knowledge(cases.facts(op))
        self._cases = cases
        self._plan = plan
        self._random = random.Random(op)  # By name, so that an operator's result does not depend on others.
        self._known: dict[str, Experiment] = {}
        self._harmless: set[tuple[str, Any]] = set()
        self._fatal: set[tuple[str, Any]] = set()
        self._proven: list[Cause] = []

    def steps(self) -> Steps:
        """Yields experiments, which the caller fills in before it asks for more."""
        usual = self._draw({})
        yield from self._ask([usual, *self._neighbours(usual)])
        if not self.knowledge.having(Outcome.ACCEPTED):
            tries = self._scaled(self._breadth(usual) / 3) if self.knowledge.experiments else 0
            yield from self._ask(self._changed(usual, self._random.randint(2, 5), 1) for _ in range(tries))
        if not (accepted := self.knowledge.having(Outcome.ACCEPTED)):
            return
        home = min(accepted, key=lambda experiment: len(experiment.settings))
        yield from self._ask(self._neighbours(home))
        if self._plan.pivots:
            self._revise()
            yield from self._ask(each for pivot in self._pivots(home) for each in self._neighbours(pivot))
        if self._plan.sizes is True or self.op in (self._plan.sizes or ()):
            yield from self._bisect(home)
        yield from self._refine(home)

    def expects_failure(self, experiment: Experiment) -> bool:
        settings = experiment.settings.items()
        return not self._fatal.isdisjoint(settings) or self.knowledge.predict(experiment.row) is Outcome.FAILS

    def is_worth_asking(self, experiment: Experiment) -> bool:
        """Failures are slow to single out, so one that is well foreseen is not provoked again."""
        if self.knowledge.predict(experiment.row) is not Outcome.FAILS:
            return True
        facts = dict(zip(self.knowledge.facts, experiment.row, strict=True))
        return not any(cause.holds(facts) for cause in self._proven)

    def _revise(self) -> None:
        self.knowledge.revise()
        self._proven = [
            cause
            for outcome, cause, witnesses in self.knowledge.witnesses()
            if outcome is Outcome.FAILS and len(witnesses) >= ENOUGH_FAILURES * len(cause.conditions)
        ]

    def _draw(self, settings: Settings) -> Experiment:
        choices = Choices(settings)
        try:
            case = self._cases.make(self.op, choices)
        except Impossible:
            return Experiment(choices.settings, choices.knobs, None)
        key = repr(sorted(choices.settings.items()))
        return self._known.setdefault(key, Experiment(choices.settings, choices.knobs, case))

    def _ask(self, experiments: Iterable[Experiment]) -> Steps:
        new = [experiment for experiment in dict.fromkeys(experiments) if experiment.case is not None]
        yield new
        for experiment in new:
            if experiment.outcome in TELLING:
                self.knowledge.experiments.append(experiment)
            if experiment.outcome is Outcome.ACCEPTED:
                self._harmless.update(experiment.settings.items())
        failed = [each for each in new if each.outcome is Outcome.FAILS and len(each.settings) <= 2]
        self._fatal = {*self._fatal, *(item for each in failed for item in each.settings.items())}
        self._fatal -= self._harmless

    def _neighbours(self, centre: Experiment) -> Iterator[Experiment]:
        for name, knob in centre.knobs.items():
            for option in knob.options:
                if option != centre.settings.get(name, knob.options[0]) and (name, option) not in self._fatal:
                    yield self._draw({**centre.settings, name: option})

    def _pivots(self, home: Experiment) -> Iterator[Experiment]:
        for name, knob in home.knobs.items():
            for option in knob.pivots:
                pivot = self._draw({**home.settings, name: option})
                if pivot.outcome is Outcome.ACCEPTED:
                    yield pivot

    def _bisect(self, home: Experiment) -> Steps:
        # For each size: the largest value known to work, and the smallest above it known not to.
        spans: dict[str, tuple[int, int]] = {}
        wanted: dict[str, list[int]] = {}
        for name, knob in home.knobs.items():
            options: Any = knob.options
            top = max(options) if knob.cap else 0
            if knob.cap and knob.cap > top and (top == options[0] or (name, top) in self._harmless):
                spans[name], wanted[name] = (top, knob.cap + 1), [knob.cap]
        while wanted:
            tried = {
                name: {size: self._draw({**home.settings, name: size}) for size in sizes}
                for name, sizes in wanted.items()
            }
            yield from self._ask(each for sizes in tried.values() for each in sizes.values())
            for name, sizes in tried.items():
                spans[name] = _narrowed(*spans[name], sizes)
            wanted = {name: _between(low, high) for name, (low, high) in spans.items() if high - low > 1}

    def _refine(self, home: Experiment) -> Steps:
        surprises: list[Experiment] = []
        patience = 1
        self._revise()
        for _ in range(self._plan.rounds):
            before = len(self.knowledge.experiments)
            walks = [self._walk(home) for _ in range(self._scaled(self._breadth(home)))]
            yield from self._ask([*self._simpler(surprises), *self._challenges(), *walks])
            answered = self.knowledge.experiments[before:]
            surprises = [each for each in answered if self.knowledge.predict(each.row) is not each.outcome]
            patience = 2 if surprises else patience - 1
            if not patience or len(self.knowledge.having(Outcome.FAILS)) > MOST_FAILURES:
                return
            self._revise()

    def _simpler(self, surprises: list[Experiment]) -> Iterator[Experiment]:
        """Each surprise with one of its choices undone: the pairs that differ show which choice matters."""
        for surprise in sorted(surprises, key=lambda each: len(each.settings))[
            : self._scaled(SURPRISES_SHRUNK)
        ]:
            for undone in surprise.settings:
                yield self._draw({name: value for name, value in surprise.settings.items() if name != undone})

    def _challenges(self) -> Iterator[Experiment]:
        """Variations on each cause's cases, which either confirm it or show it to be a coincidence."""
        for outcome, cause, witnesses in self.knowledge.witnesses():
            wanted = 3 * len(cause.conditions) if len(witnesses) < ENOUGH_WITNESSES else 2
            for _ in range(
                self._scaled(wanted / 2 if outcome is Outcome.FAILS else wanted) if witnesses else 0
            ):
                yield self._changed(self._random.choice(witnesses), self._random.randint(1, 3), 0)

    def _walk(self, home: Experiment) -> Experiment:
        start = self._random.choice(self.knowledge.experiments)
        is_large = any(value not in start.knobs[name].options for name, value in start.settings.items())
        if start.outcome is not Outcome.ACCEPTED or is_large:
            start = home
        return self._changed(start, self._random.randint(1, 6), DARING)

    def _changed(self, start: Experiment, changes: int, daring: float) -> Experiment:
        settings = dict(start.settings)
        choices = [(name, option) for name, knob in start.knobs.items() for option in knob.options]
        names = [name for name, knob in start.knobs.items() if len(knob.options) > 1]
        for _ in range(changes if names else 0):
            # Half by knob and half by option, so that neither a flag nor a long list is neglected.
            name = (
                self._random.choice(names) if self._random.random() < 0.5 else self._random.choice(choices)[0]
            )
            usual, *others = start.knobs[name].options
            dares = self._random.random() < daring
            safe = [
                o for o in others if (name, o) in self._harmless or (dares and (name, o) not in self._fatal)
            ]
            fresh = [option for option in (usual, *safe) if option != settings.get(name, usual)]
            settings[name] = self._random.choice(fresh or [usual])
        return self._draw(settings)

    def _breadth(self, experiment: Experiment) -> int:
        return sum(len(knob.options) - 1 for knob in experiment.knobs.values())

    def _scaled(self, count: float) -> int:
        return math.ceil(count * self._plan.effort)


def _narrowed(low: int, high: int, tried: dict[int, Experiment]) -> tuple[int, int]:
    for size, experiment in sorted(tried.items()):
        if experiment.outcome not in TELLING:
            return low, low  # The recipe cannot make it so large: there is no edge to find.
        if experiment.outcome is not Outcome.ACCEPTED:
            return low, size
        low = size
    return low, high


def _between(low: int, high: int) -> list[int]:
    """Sizes to try next. Hardware limits tend to lie at a power of two, so those come first."""
    powers = [2**exponent for exponent in range(high.bit_length()) if low < 2**exponent < high]
    if len(powers) > BISECTION_POINTS:
        return powers[len(powers) // (BISECTION_POINTS + 1) :: len(powers) // BISECTION_POINTS + 1]
    if powers:
        return powers
    edges = {size for size, edge in ((low + 1, low), (high - 1, high)) if edge.bit_count() == 1}
    parts = BISECTION_POINTS + 1
    return sorted(edges or {low + max((high - low) * part // parts, 1) for part in range(1, parts)})
