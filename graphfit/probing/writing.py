"""Write findings as a profile: the target's own settings, then the operators and their limits."""

import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from graphfit.files import read_toml
from graphfit.probing.knowledge import Finding
from graphfit.probing.limits import Data, statement
from graphfit.profiles.loader import parent_path, profile_folder

HEADING = "# Written by `graphfit probe`. Put changes of your own in a profile that extends this one."
OPERATOR_KEYS = ("supported", "unsupported", "ops", "limits", "drop", "evidence", "extends", "name")
LEAST_SHARED = 4
WIDTH, WIDEST_ROW = 110, 140


def settings_of(path: Path, format: str) -> Data:
    """A profile less its operators. Its parts that list none stay as `extends`; the others are merged in."""
    data = read_toml(path)
    merged: Data = {"extends": []}
    parents = data.get("extends", [])
    for name in [parents] if isinstance(parents, str) else parents:
        parent = parent_path(name, path, format)
        merged = _over(
            merged, settings_of(parent, format) if _lists_operators(parent, format) else link(parent)
        )
    return _over(merged, {key: value for key, value in data.items() if key not in OPERATOR_KEYS})


def link(part: Path) -> Data:
    """By name if it is shipped, or else by full path, so that the result works from any folder."""
    is_shipped = part.resolve().is_relative_to(profile_folder())
    return {"extends": [part.stem if is_shipped else str(part.resolve())]}


def _lists_operators(path: Path, format: str) -> bool:
    data = read_toml(path)
    parents = data.get("extends", [])
    names = [parents] if isinstance(parents, str) else parents
    return "supported" in data or any(
        _lists_operators(parent_path(name, path, format), format) for name in names
    )


def _over(base: Data, variant: Data) -> Data:
    merged = base | variant | {"extends": list(dict.fromkeys(base["extends"] + variant.get("extends", [])))}
    tables = (key for key in variant if isinstance(variant[key], dict) and isinstance(base.get(key), dict))
    return merged | {key: base[key] | variant[key] for key in tables}


def profile_text(settings: Data, findings: Sequence[Finding], is_whole: bool = True) -> str:
    """Unless `is_whole`, the profile inherits more operators than the findings name."""
    findings = sorted(findings, key=lambda finding: finding.op)
    supported = [finding.op for finding in findings if finding.supported]
    first = {key: settings[key] for key in ("schema", "format") if key in settings}
    lines = [HEADING, *(_pair(key, value) for key, value in (first | settings).items() if value != [])]
    unsupported = [finding.op for finding in findings if finding.supported is False]
    lines += ["", _list("supported", supported), _list("unsupported", unsupported)]
    shared = _shared(findings)
    for limit, ops in shared.values():
        others = [op for op in supported if op not in ops]
        lines += ["", "[[limits]]", *_spread(limit)]
        is_general = is_whole and len(others) < len(ops) and "when" not in limit
        is_general &= limit.get("effect") != "reject"  # That would hold for the unsupported ones too.
        lines += [_list("except", others)] if is_general else [_list("ops", ops)]
    for finding in findings:
        lines += _operator(finding, [limit for limit in finding.limits if _identity(limit) not in shared])
    return "\n".join(lines) + "\n"


def _identity(limit: Data) -> str:
    return statement(limit) + str(limit.get("evidence", {}).get("tool", ""))


def _shared(findings: Sequence[Finding]) -> dict[str, tuple[Data, list[str]]]:
    """The limits that many operators have, the most common first."""
    holders: defaultdict[str, dict[str, Data]] = defaultdict(dict)
    for finding in findings:
        for limit in finding.limits:
            holders[_identity(limit)][finding.op] = limit
    ranked = sorted(holders.items(), key=lambda item: (-len(item[1]), item[0]))
    return {key: (next(iter(of.values())), list(of)) for key, of in ranked if len(of) >= LEAST_SHARED}


def _operator(finding: Finding, limits: list[Data]) -> Iterator[str]:
    if not (limits or finding.fails or finding.tool):
        return
    rows = sorted(((f"    {_value(_finished(limit))},", limit) for limit in limits), key=itemgetter(0))
    is_wide = any(len(row) > WIDEST_ROW for row, _ in rows)
    yield ""
    if finding.tool or finding.fails or not is_wide:
        yield f"[ops.{_key(finding.op)}]"
    if finding.tool:
        yield _pair("evidence", {"kind": "measured", "tool": finding.tool})
    if finding.fails:
        yield _pair("effect", "fail")
    if is_wide:
        for _, limit in rows:
            yield from (f"[[ops.{_key(finding.op)}.limits]]", *_spread(limit))
    elif rows:
        yield from ("limits = [", *(row for row, _ in rows), "]")


def _spread(limit: Data) -> Iterator[str]:
    """A limit on a line for each key."""
    for key, value in _finished(limit).items():
        if isinstance(value, list):
            yield _list(key, value)
        elif isinstance(value, dict) and len(_pair(key, value)) > WIDEST_ROW:
            yield from (f"{key}.{_pair(*item)}" for item in value.items())
        else:
            yield _pair(key, value)


def _finished(limit: Data) -> Data:
    """Without the values that were seen, which go beside the profile."""
    order = ("facts", "min", "max", "multiple_of", "allowed", "refused", "use", "when", "effect")
    tool = limit.get("evidence", {}).get("tool")
    evidence = {"evidence": {"kind": "measured", "tool": tool}} if tool else {}
    return {key: limit[key] for key in order if key in limit} | evidence


def _list(key: str, names: Sequence[Any]) -> str:
    line = _pair(key, list(names))
    if len(line) <= WIDTH:
        return line
    body = textwrap.fill(
        line[len(key) + 4 : -1] + ",",
        WIDTH,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
    )
    return f"{key} = [\n{body}\n]"


def _pair(key: str, value: Any) -> str:
    return f"{_key(key)} = {_value(value)}"


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(*item) for item in value.items())} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
