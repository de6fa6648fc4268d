"""Write a learned cause as a profile's limit: one condition becomes the bounds, and the rest its `when`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphfit.probing.conditions import SIZE_FACT, Column, Condition, Table
from graphfit.probing.learning import Cause, passing

Data = dict[str, Any]
EVIDENCE_VALUES = 4
# Facts that say which form of an operator is meant, and so read better after "when".
CONTEXTS = ("version", "mode", ".present", ".graph_input", ".graph_output", "input_count", "output_count")


def as_limit(table: Table, cause: Cause, accepted: int, refused: int, fails: bool) -> Data:
    conditions = [_as_seen(table, condition, cause.cases & refused) for condition in cause.conditions]
    head = max(conditions, key=_prominence)
    if head.every or head.relation == "multiple of" or head.fact == "quantized":
        return _scope(conditions)
    conditions.remove(head)
    column, context = table.columns[head.fact], passing(table, conditions)
    taken, broken = column.seen(context & accepted), column.seen(cause.cases & refused)
    is_general = not fails and all(condition.fact == "quantized" for condition in conditions)
    broken = [item for item in broken if head.passes(item)]
    if fails and head.relation == "<=" and broken == [0]:
        head = replace(head, values=(0,))  # That an empty tensor fails says nothing of small ones.
    limit = {"facts": [head.fact], **_bounds(column, head, taken, is_general), **_scope(conditions)}
    if head.relation == ">=":
        taken = taken[-2:]
    evidence = {"accepted": taken[: 2 if head.relation == "<=" else EVIDENCE_VALUES]}
    evidence["refused"] = (
        broken[-2:] if head.relation == "<=" else broken[: 2 if head.relation == ">=" else 4]
    )
    return limit | {"evidence": {side: values for side, values in evidence.items() if values}}


def _as_seen(table: Table, condition: Condition, cases: int) -> Condition:
    """Without the values that none of the cause's own cases has."""
    column = table.columns[condition.fact]
    if condition.relation != "in" or condition.every:
        return condition
    return replace(condition, values=tuple(item for item in column.seen(cases) if item in condition.values))


def _prominence(condition: Condition) -> tuple[Any, ...]:
    can_bound = not condition.every and condition.relation != "multiple of" and condition.fact != "quantized"
    is_dynamic = condition.fact.endswith(".static") and condition.values == (False,)
    is_context = condition.fact.endswith(CONTEXTS)
    return (can_bound, condition.only_as_bound, is_dynamic, not is_context, condition.cost)


def _bounds(column: Column, head: Condition, taken: Sequence[Any], is_general: bool) -> Data:
    values, ladder = list(head.values), list(column.holders)
    is_size = column.is_whole and SIZE_FACT.search(column.fact)
    if head.relation == ">=":
        return {"max": ladder[ladder.index(values[0]) - 1]}
    if head.relation == "<=":
        return {"min": values[0] + 1 if is_size else ladder[ladder.index(values[0]) + 1]}
    if head.relation == "no multiple of":
        return {"multiple_of": values[0]}
    if head.relation == "not in":
        return {"allowed": values}
    if isinstance(values[0], bool):
        return {"allowed": [not values[0]]}
    # A type or a mode that was never seen to work is best assumed not to.
    if taken and is_general and (not column.is_numeric or len(taken) <= len(values)):
        return {"allowed": list(taken)}
    return {"refused": values}


def _scope(conditions: Sequence[Condition]) -> Data:
    scope: Data = {}
    when: dict[str, Data] = {}
    for condition in sorted(conditions, key=lambda condition: condition.fact):
        if condition.fact == "quantized":
            scope["use"] = "quantized" if condition.holds(True) else "float"
            continue
        bounds = when.setdefault(condition.fact, {})
        if condition.relation in ("in", "not in"):
            bounds.setdefault("allowed" if condition.relation == "in" else "refused", []).extend(
                condition.values
            )
        else:
            bounds[{">=": "min", "<=": "max"}.get(condition.relation, "multiple_of")] = condition.values[0]
    return scope | ({"when": {fact: shortest(bounds) for fact, bounds in when.items()}} if when else {})


def shortest(bounds: Data) -> Any:
    if set(bounds) != {"allowed"}:
        return bounds
    return bounds["allowed"][0] if len(bounds["allowed"]) == 1 else bounds["allowed"]


def joined(limits: Sequence[Data]) -> list[Data]:
    """Limits on one fact in one scope, such as a least and a greatest rank, as one."""
    merged: dict[str, Data] = {}
    for index, limit in enumerate(limits):
        scope = [limit.get(key) for key in ("facts", "use", "when", "effect")]
        first: Data = merged.setdefault(repr(scope if "facts" in limit else index), limit)
        if first is limit:
            continue
        for key, tighter in (("min", max), ("max", min), ("multiple_of", max)):
            if key in limit:
                first[key] = tighter(limit[key], first[key]) if key in first else limit[key]
        if "allowed" in limit:
            earlier = (limit | first)["allowed"]
            first["allowed"] = [item for item in earlier if item in limit["allowed"]]
        if "refused" in limit:
            first["refused"] = sorted({*first.get("refused", ()), *limit["refused"]}, key=str)
        first["evidence"] = both(first["evidence"], limit["evidence"])
    return list(merged.values())


def both(evidence: Data, more: Data) -> Data:
    """The values of two pieces of evidence for one limit."""
    sides = {side: {*evidence.get(side, ()), *more.get(side, ())} for side in ("accepted", "refused")}
    ordered = {side: sorted(values, key=lambda v: (isinstance(v, str), v)) for side, values in sides.items()}
    return evidence | {side: values[: 2 * EVIDENCE_VALUES] for side, values in ordered.items() if values}


def statement(limit: Data) -> str:
    """What a limit says, without its evidence, in a form that can be compared."""
    said = {key: value for key, value in limit.items() if key != "evidence"}
    return re.sub(r"(?<=\d)\.0\b", "", json.dumps(said, sort_keys=True))
