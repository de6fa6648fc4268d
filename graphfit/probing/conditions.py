"""Simple tests on facts, each with the cases that pass it. A set of cases is the bits of an integer."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import or_
from typing import Any, Literal

Row = tuple[Any, ...]  # One case's facts: a plain value, a tuple of them, or None where one does not apply.
Relation = Literal["in", "not in", ">=", "<=", "multiple of", "no multiple of"]
MULTIPLES = (2, 4, 8, 16)
# What a relation adds to the fact's cost. Singling out one whole number is more often chance than a bound is.
EXACT_NUMBER_COST = 1.0
MULTIPLE_COST = 2.5
EVERY_COST = 0.3
# Cases are tiny, so a small size often goes with a refusal by chance; as a limit it would refuse real models.
SIZE_FACT = re.compile(r"shape|elements|axis_size")
SMALL_SIZE, CHANCE_SIZE_COST = 200, 3.0


@dataclass(frozen=True)
class Condition:
    fact: str
    relation: Relation
    values: tuple[Any, ...]
    # For a list: whether every element must pass, or one is enough. None for a fact with a single value.
    every: bool | None
    cost: float
    cases: int

    @property
    def only_as_bound(self) -> bool:
        """A limit's `when` cannot say this; only the breach of its bounds can."""
        return self.every is False or self.relation == "no multiple of"

    def holds(self, value: Any) -> bool:
        if value is None:
            return False
        items = value if isinstance(value, tuple) else (value,)
        return (all if self.every else any)(map(self.passes, items))

    def passes(self, item: Any) -> bool:
        if self.relation in ("in", "not in"):
            return (item in self.values) == (self.relation == "in")
        if isinstance(item, str):
            return False
        if self.relation in (">=", "<="):
            return bool(item >= self.values[0] if self.relation == ">=" else item <= self.values[0])
        return bool(item % self.values[0] == 0) == (self.relation == "multiple of")


class Column:
    """One fact over all the cases of an operator."""

    def __init__(self, fact: str, cost: float, values: Sequence[Any]) -> None:
        self.fact, self.cost = fact, cost
        whole: defaultdict[Any, int] = defaultdict(int)
        for index, value in enumerate(values):
            if value is not None:
                whole[value] |= 1 << index
        self.is_list = any(isinstance(value, tuple) for value in whole)
        self.applies = 0
        holders: defaultdict[Any, int] = defaultdict(int)
        for value, cases in whole.items():
            self.applies |= cases
            for item in value if isinstance(value, tuple) else (value,):
                holders[item] |= cases
        self.is_numeric = not any(isinstance(item, str | bool) for item in holders)
        self.holders = {item: holders[item] for item in sorted(holders, key=None if self.is_numeric else str)}
        self.is_whole = self.is_numeric and all(isinstance(item, int) for item in holders)

    def restated(self, condition: Condition, values: tuple[Any, ...]) -> Condition:
        """The same test against other values."""
        changed = replace(condition, values=values)
        cases = 0
        for item, holders in self.holders.items():
            if changed.passes(item) != bool(condition.every):
                cases |= holders
        return replace(changed, cases=self.applies & ~cases if condition.every else cases)

    def seen(self, cases: int) -> list[Any]:
        return [item for item, holders in self.holders.items() if holders & cases]

    def conditions(self) -> Iterator[Condition]:
        items, holders = list(self.holders), list(self.holders.values())
        below = [0, *accumulate(holders, or_)]
        above = [0, *accumulate(reversed(holders), or_)][::-1]
        is_flag = self.is_whole and set(items) <= {0, 1}
        exact = EXACT_NUMBER_COST if self.is_whole and not is_flag else 0.0
        for index, item in enumerate(items):
            others = below[index] | above[index + 1]
            yield from self._both("in", item, holders[index], others, exact)
            if len(items) > 2 or self.is_numeric:
                yield from self._both("not in", item, others, holders[index], exact / 2 - 0.01)
            if self.is_numeric and index > 0:
                yield from self._both(">=", item, above[index], below[index], 0.02)
            if self.is_numeric and index + 1 < len(items):
                yield from self._both("<=", item, below[index + 1], above[index + 1], 0.02)
        for step in MULTIPLES if self.is_whole and len(items) > 3 else ():
            even, odd = 0, 0
            for item, cases in self.holders.items():
                even, odd = (even, odd | cases) if item % step else (even | cases, odd)
            yield self._one("multiple of", step, True, self.applies & ~odd, MULTIPLE_COST)
            yield self._one("no multiple of", step, False, odd, MULTIPLE_COST)

    def _both(
        self, relation: Relation, item: Any, some: int, not_all: int, cost: float
    ) -> Iterator[Condition]:
        yield self._one(relation, item, False, some, cost)
        if self.is_list:
            yield self._one(relation, item, True, self.applies & ~not_all, cost + EVERY_COST)

    def _one(self, relation: Relation, item: Any, every: bool, cases: int, cost: float) -> Condition:
        if self.is_whole and item > 2 and "multiple" not in relation and SIZE_FACT.search(self.fact):
            cost += 0 if relation == ">=" and item > SMALL_SIZE else CHANCE_SIZE_COST
        return Condition(
            self.fact, relation, (item,), every if self.is_list else None, self.cost + cost, cases
        )


class Table:
    """The facts of all the cases of an operator, and every distinct test on them."""

    def __init__(self, facts: Mapping[str, float], rows: Sequence[Row]) -> None:
        self.everything = (1 << len(rows)) - 1
        self.columns = {
            fact: Column(fact, cost, values)
            for (fact, cost), values in zip(facts.items(), zip(*rows, strict=True), strict=bool(rows))
        }
        # Of tests that the cases cannot tell apart, only the likeliest cause is worth keeping.
        cheapest: dict[tuple[int, bool], Condition] = {}
        for column in self.columns.values():
            for condition in column.conditions():
                key = (condition.cases, condition.only_as_bound)
                rival = cheapest.get(key)
                if condition.cases not in (0, self.everything) and (not rival or condition.cost < rival.cost):
                    cheapest[key] = condition
        self.conditions = sorted(cheapest.values(), key=lambda condition: condition.cost)
