"""The values that a toolchain accepted and refused at each limit, in a file beside the profile."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from graphfit.errors import InputError
from graphfit.files import read_json
from graphfit.probing.knowledge import Finding

SCHEMA = 1
Observations = dict[str, list[dict[str, Any]]]


def file_beside(profile: Path) -> Path:
    return profile.with_suffix(".evidence.json")


def observed(findings: Sequence[Finding]) -> Observations:
    found: Observations = {}
    for finding in findings:
        for limit in finding.limits:
            seen = {key: limit.get("evidence", {}).get(key, []) for key in ("accepted", "refused")}
            if any(seen.values()):
                said = {key: value for key, value in limit.items() if key != "evidence"}
                found.setdefault(finding.op, []).append({"limit": said, **seen})
    return found


def stored(profile: Path, ops: Iterable[str]) -> Observations:
    """What an earlier probe saw of these operators."""
    path = file_beside(profile)
    data = read_json(path) if path.exists() else {"schema": SCHEMA, "operators": {}}
    match data:
        case {"schema": 1, "operators": dict(operators)}:
            return {op: operators[op] for op in ops if op in operators}
    raise InputError(f"{path}: not a probe's evidence of schema {SCHEMA}; delete it")


def as_text(observations: Observations) -> str:
    """One operator a line."""
    rows = ",\n".join(f"{json.dumps(op)}: {json.dumps(observations[op])}" for op in sorted(observations))
    return f'{{"schema": {SCHEMA}, "operators": {{\n{rows}\n}}}}\n'
