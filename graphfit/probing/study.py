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
CROSSINGS = 3
ENOUGH_FAILURES = 2  # For each condition of a cause.
MOST_FAILURES = 40  # An operator that has failed this often gets no more random cases.
# How often a random change may be one that has never been accepted.
DARING = 0.12


class Study:
    def __init__(self, op: str, cases: Cases, plan: Plan) -> None:
        self.op = op
        self.knowledge = Knowledge(cases.facts(op), plan.fails_first)
        self._cases = cases
        self._plan = plan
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
            yield from self._ask(self._changed(usual, self._dice(index), 4, 1) for index in range(tries))
        if not (accepted := self.knowledge.having(Outcome.ACCEPTED)):
            return
        home = min(accepted, key=lambda experiment: len(experiment.settings))
        yield from self._ask(self._neighbours(home))
        yield from self._ask(list(self._followers(home)))
        self._revise()
        # Every choice again, under each of a few key ones.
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

    def _followers(self, home: Experiment) -> Iterator[Experiment]:
        for known in list(self._known.values()):
            for name, knob in known.knobs.items():
                if knob.follows and name in home.knobs and knob.options[0] != home.knobs[name].options[0]:
                    yield from (self._draw({**known.settings, name: option}) for option in knob.options)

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
        starts = [each for each in self.knowledge.having(Outcome.ACCEPTED) if not _is_large(each)]
        patience = 1
        self._revise()
        for number in range(self._plan.rounds):
            before = len(self.knowledge.experiments)
            # Each walk has its own seed, so that most stay the same when a few answers change.
            dice = (self._dice(number, index) for index in range(self._scaled(self._breadth(home))))
            walks = [self._changed(die.choice(starts), die, die.randint(2, 7), DARING) for die in dice]
            yield from self._ask([*self._simpler(surprises), *self._challenges(number), *walks])
            answered = self.knowledge.experiments[before:]
            surprises = [each for each in answered if self.knowledge.predict(each.row) is not each.outcome]
            patience = 2 if surprises else patience - 1
            if not patience or len(self.knowledge.having(Outcome.FAILS)) > MOST_FAILURES:
                return
            self._revise()

    def _simpler(self, surprises: list[Experiment]) -> Iterator[Experiment]:
        """Each surprise with one of its choices undone: the pairs that differ show which choice matters."""
        simplest = sorted(surprises, key=lambda each: len(each.settings))
        for surprise in simplest[: self._scaled(SURPRISES_SHRUNK)]:
            for undone in surprise.settings:
                yield self._draw({name: value for name, value in surprise.settings.items() if name != undone})

    def _challenges(self, number: int) -> Iterator[Experiment]:
        """Variations on each cause's cases, which either confirm it or show it to be a coincidence."""
        for outcome, cause, witnesses in self.knowledge.witnesses():
            wanted = 3 * len(cause.conditions) if len(witnesses) < ENOUGH_WITNESSES else 2
            count = self._scaled(wanted / 2 if outcome is Outcome.FAILS else wanted) if witnesses else 0
            for index in range(count):
                die = self._dice(number, index, *(condition.fact for condition in cause.conditions))
                yield self._changed(die.choice(witnesses), die, die.randint(1, 3), 0)
            yield from self._crossings(cause, number)

    def _crossings(self, cause: Cause, number: int) -> Iterator[Experiment]:
        """Cases that meet a cause in a new way: each of its conditions as some accepted case meets it."""
        parents = [self.knowledge.simplest_passing(condition) for condition in cause.conditions]
        for index in range(CROSSINGS if len(parents) > 1 and all(parents) else 0):
            die = self._dice(number, index, "crossing")
            yield self._draw(dict(item for each in parents for item in die.choice(each).settings.items()))

    def _dice(self, *occasion: object) -> random.Random:
        return random.Random(repr((self.op, *occasion)))

    def _changed(self, start: Experiment, die: random.Random, changes: int, daring: float) -> Experiment:
        settings = dict(start.settings)
        names = [name for name, knob in start.knobs.items() if len(knob.options) > 1]
        by_option = [name for name in names for _ in start.knobs[name].options]
        for _ in range(changes if names else 0):
            # Half by knob and half by option, so that neither a flag nor a long list is neglected.
            name = die.choice(names if die.random() < 0.5 else by_option)
            usual, *others = start.knobs[name].options
            dares = die.random() < daring
            safe = [each for each in others if self._is_safe((name, each), dares)]
            fresh = [option for option in (usual, *safe) if option != settings.get(name, usual)]
            settings[name] = die.choice(fresh or [usual])
        return self._draw(settings)

    def _is_safe(self, setting: tuple[str, Any], dares: bool) -> bool:
        return setting in self._harmless or (dares and setting not in self._fatal)

    def _breadth(self, experiment: Experiment) -> int:
        return sum(len(knob.options) - 1 for knob in experiment.knobs.values())

    def _scaled(self, count: float) -> int:
        return math.ceil(count * self._plan.effort)


def _is_large(experiment: Experiment) -> bool:
    return any(value not in experiment.knobs[name].options for name, value in experiment.settings.items())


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
