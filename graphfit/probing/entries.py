"""What a profile says of each operator, as plain data: to carry it over, and to compare two profiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphfit.probing.knowledge import Finding
from graphfit.probing.limits import Data, shortest, statement
from graphfit.profiles import Limit, Profile
from graphfit.profiles.bounds import describe
from graphfit.profiles.schema import Bounds, Operator


@dataclass(frozen=True)
class Change:
    op: str
    removed: tuple[str, ...]
    added: tuple[str, ...]


def _limits(profile: Profile, op: str) -> list[Limit]:
    shared = [
        each for each in profile.limits if (op in each.ops or not each.ops) and op not in each.except_ops
    ]
    return [*shared, *profile.ops[op].limits]


def _applies(limit: Limit, entry: Operator) -> bool:
    return entry.supported or limit.effect == "reject"


def _bounds(bounds: Bounds) -> Data:
    def number(value: Any) -> Any:
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return {key: number(value) for key in Bounds.fields() if (value := getattr(bounds, key)) is not None}


def _as_data(limit: Limit, tool: str) -> Data:
    assert limit.evidence
    data: Data = {"facts": limit.facts} | _bounds(limit) | {"use": limit.use}
    data["when"] = {fact: shortest(_bounds(bounds)) for fact, bounds in limit.when.items()}
    data["effect"] = None if limit.effect == "cpu" else limit.effect
    data["evidence"] = {k: v for k, v in limit.evidence.to_dict().items() if v and k not in ("kind", "tool")}
    if limit.evidence.tool != tool:
        data["evidence"]["tool"] = limit.evidence.tool
    return {key: value for key, value in data.items() if value not in (None, [], {})}


def measured_findings(profile: Profile, tool: str) -> Iterator[Finding]:
    """The profile's measured entries. Those of another version than `tool` keep their own tool's name."""
    for op, entry in profile.ops.items():
        if entry.evidence and entry.evidence.kind == "measured":
            limits = [
                each for each in _limits(profile, op) if each.evidence and each.evidence.kind == "measured"
            ]
            kept = [_as_data(limit, tool) for limit in limits if _applies(limit, entry) and not limit.id]
            older = "" if entry.evidence.tool == tool else entry.evidence.tool
            yield Finding(op, entry.supported, entry.effect == "fail", kept, tool=older)


def additions(findings: Sequence[Finding], known: Sequence[Finding]) -> Iterator[Finding]:
    """What the findings say that the `known` ones do not."""
    by_op = {finding.op: finding for finding in known}
    for finding in findings:
        old = by_op.get(finding.op, Finding(finding.op, None))
        said = set(map(statement, old.limits))
        limits = [limit for limit in finding.limits if statement(limit) not in said]
        if limits or (finding.supported, finding.fails) != (old.supported, old.fails):
            yield replace(finding, limits=limits)


def _statements(profile: Profile, op: str) -> list[str]:
    entry = profile.ops.get(op)
    if entry is None:
        return ["unknown"]
    failing = ", and fails the whole model" if entry.effect == "fail" else ""
    sentences = {_sentence(limit) for limit in _limits(profile, op) if _applies(limit, entry)}
    return ["supported" if entry.supported else f"unsupported{failing}", *sorted(sentences)]


def _sentence(limit: Limit) -> str:
    cases = [f"{fact} is {describe(bounds, only='')}" for fact, bounds in sorted(limit.when.items())]
    cases += [f"it is {limit.use}"] if limit.use else []
    text = f"{', '.join(limit.facts)}: {describe(limit)}" if limit.facts else "refused"
    text += f" when {' and '.join(cases)}" if cases else ""
    return text + (" (fails the whole model)" if limit.effect in ("fail", "reject") else "")


def changes(old: Profile, new: Profile, ops: Sequence[str]) -> list[Change]:
    found = []
    for op in ops:
        before, after = _statements(old, op), _statements(new, op)
        if before != after:
            removed = tuple(line for line in before if line not in after)
            found.append(Change(op, removed, tuple(line for line in after if line not in before)))
    return found
