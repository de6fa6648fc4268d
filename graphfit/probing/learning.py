"""Find a few simple causes that explain the refusals, none of which holds for an accepted case.

It is a greedy cover. The simplest refusal not yet explained is the seed; a beam search joins tests that the
seed passes until no accepted case passes them all; and the cause that explains most for least cost is kept.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest, nsmallest
from operator import itemgetter
from typing import Any

from graphfit.probing.conditions import Condition, Table

MOST_CONDITIONS = 5
BEAM = 10
FINALISTS = 8
# A cause that costs one more must explain this much more, as a logarithm, to be preferred.
COST_WEIGHT = 0.55


@dataclass(frozen=True)
class Cause:
    conditions: tuple[Condition, ...]
    cases: int

    @property
    def cost(self) -> float:
        return sum(condition.cost for condition in self.conditions)

    def holds(self, facts: Mapping[str, Any]) -> bool:
        return all(condition.holds(facts[condition.fact]) for condition in self.conditions)


def passing(table: Table, conditions: Sequence[Condition]) -> int:
    cases = table.everything
    for condition in conditions:
        cases &= condition.cases
    return cases


def learn(table: Table, seeds: Sequence[int], against: int) -> list[Cause]:
    """Causes for the cases at `seeds`, simplest first, that hold for none of the cases in `against`."""
    wanted = left = sum(1 << seed for seed in seeds)
    causes: list[Cause] = []
    for seed in seeds:
        if left >> seed & 1:
            found = list(_search(table, seed, left, against))
            # The cheapest too, since one that names a single value may explain much more once it is widened.
            finalists = nlargest(FINALISTS, found, key=lambda cause: _worth(cause, left))
            finalists += nsmallest(FINALISTS, found, key=lambda cause: cause.cost)
            widened = [_widen(table, cause, left, against) for cause in finalists]
            if widened:
                causes.append(max(widened, key=lambda cause: _worth(cause, left)))
                left &= ~causes[-1].cases
    for cause in sorted(causes, key=lambda cause: (cause.cases.bit_count(), -cause.cost)):
        if not only_explained_by(cause, causes) & wanted:
            causes.remove(cause)
    return causes


def only_explained_by(cause: Cause, causes: Sequence[Cause]) -> int:
    cases = cause.cases
    for other in causes:
        if other is not cause:
            cases &= ~other.cases
    return cases


def by_use(table: Table, cause: Cause, wanted: int) -> list[Cause]:
    """A cause that is only about a type, apart for float and quantised use: int8 is not the same in both."""
    column = table.columns.get("quantized")
    is_about_type = len(cause.conditions) == 1 and cause.conditions[0].fact.endswith(".type")
    if column is None or len(column.holders) < 2 or not is_about_type:
        return [cause]
    uses = (condition for condition in column.conditions() if condition.cases & cause.cases & wanted)
    return [Cause((*cause.conditions, use), cause.cases & use.cases) for use in uses]


def _worth(cause: Cause, left: int) -> float:
    return math.log((cause.cases & left).bit_count()) - COST_WEIGHT * cause.cost


def _search(table: Table, seed: int, left: int, against: int) -> Iterator[Cause]:
    usable = [condition for condition in table.conditions if condition.cases >> seed & 1]
    if passing(table, usable) & against:
        return  # An accepted case has the very same facts.
    beam, best = [Cause((), table.everything)], -math.inf
    for _ in range(MOST_CONDITIONS):
        grown: dict[int, tuple[float, Cause, Condition]] = {}
        for cause in beam:
            cost, wrong_before = cause.cost, cause.cases & against
            has_bound = any(condition.only_as_bound for condition in cause.conditions)
            for condition in usable:
                wrong = wrong_before & condition.cases
                if wrong == wrong_before or (has_bound and condition.only_as_bound):
                    continue
                cases = cause.cases & condition.cases
                worth = math.log((cases & left).bit_count()) - COST_WEIGHT * (cost + condition.cost)
                if not wrong:
                    best = max(best, worth)
                    yield Cause((*cause.conditions, condition), cases)
                elif worth > best:
                    promise = worth - 0.6 * math.log(wrong.bit_count())
                    if cases not in grown or promise > grown[cases][0]:
                        grown[cases] = (promise, cause, condition)
        beam = [
            Cause((*cause.conditions, condition), cause.cases & condition.cases)
            for _, cause, condition in nlargest(BEAM, grown.values(), key=itemgetter(0))
        ]


def _widen(table: Table, cause: Cause, left: int, against: int) -> Cause:
    """Drop each condition that is not needed, and let the others take in what more they can."""
    conditions = list(cause.conditions)
    for condition in sorted(conditions, key=lambda condition: -condition.cost):
        others = [other for other in conditions if other is not condition]
        if others and not passing(table, others) & against:
            conditions = others
    conditions = _one_for_each_word(table, conditions)
    for index in reversed(range(len(conditions))):
        context = passing(table, conditions[:index] + conditions[index + 1 :])
        conditions[index] = _loosened(table, conditions[index], context & left, context & against)
    return Cause(tuple(conditions), passing(table, conditions))


def _one_for_each_word(table: Table, conditions: list[Condition]) -> list[Condition]:
    """Several tests on one fact whose values are words, as one."""
    merged: dict[object, Condition] = {}
    for index, condition in enumerate(conditions):
        column = table.columns[condition.fact]
        key = index if column.is_numeric or column.is_list else condition.fact
        if first := merged.get(key):
            values = tuple(column.seen(first.cases & condition.cases))
            condition = column.restated(replace(first, relation="in"), values)
        merged[key] = condition
    return list(merged.values())


def _loosened(table: Table, condition: Condition, wanted: int, against: int) -> Condition:
    column = table.columns[condition.fact]
    if condition.relation == "in" and not column.is_whole:
        for item in column.seen(wanted & ~condition.cases):
            wider = column.restated(condition, tuple(sorted({*condition.values, item}, key=str)))
            if not wider.cases & against and wider.cases & wanted & ~condition.cases:
                condition = wider
    elif condition.relation in (">=", "<="):
        ladder = list(column.holders)[:: -1 if condition.relation == ">=" else 1]
        for item in ladder[ladder.index(condition.values[0]) + 1 : -1]:
            wider = column.restated(condition, (item,))
            if wider.cases & against:
                break
            condition = wider
    return condition
