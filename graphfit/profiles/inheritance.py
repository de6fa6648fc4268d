"""Lay a variant's entries over those of the profile that it extends. All of it works on plain TOML data."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from graphfit.errors import InputError, suggest

Data = dict[str, Any]


def spell_out(data: Data, inherited_evidence: Data | None) -> Data:
    """One file with its operator lists turned into `ops` entries, and its evidence on each entry."""
    default = data.get("evidence", inherited_evidence)

    def with_evidence(entry: Data, fallback: Data | None) -> Data:
        own = entry.get("evidence")
        if own is None:
            return entry | {"evidence": fallback}
        if fallback and fallback["kind"] == own["kind"]:
            return entry | {"evidence": {key: fallback.get(key, "") for key in ("tool", "link")} | own}
        return entry

    ops: Data = {op: {} for op in data.get("supported", [])}
    ops |= {op: {"supported": False} for op in data.get("unsupported", [])}
    for op, entry in data.get("ops", {}).items():
        ops[op] = ops.get(op, {}) | entry
    for op, entry in ops.items():
        entry = with_evidence({"supported": True} | entry, default)
        limits = [with_evidence(limit, entry["evidence"]) for limit in entry.get("limits", [])]
        ops[op] = entry | {"limits": limits}
    shared = [with_evidence(limit, default) for limit in data.get("limits", [])]
    rest = {key: value for key, value in data.items() if key not in ("supported", "unsupported")}
    return rest | {"ops": ops, "limits": shared}


def inherit(base: Data, variant: Data, path: Path) -> Data:
    inherited = [base.get("limits", []), *(entry["limits"] for entry in base.get("ops", {}).values())]
    ids = {limit["id"] for limits in inherited for limit in limits if "id" in limit}
    dropped = variant.get("drop", [])
    for name in dropped:
        if name not in ids:
            raise InputError(f"{path}: drop: no inherited limit has the id '{name}'{suggest(name, ids)}")

    ops = {
        op: entry | {"limits": _limits(entry["limits"], [], dropped)}
        for op, entry in base.get("ops", {}).items()
    }
    for op, entry in variant["ops"].items():
        old = ops.get(op, {}).get("limits", []) if entry.get("inherit", True) else []
        ops[op] = entry | {"limits": _limits(old, entry["limits"], [])}
    limits = _limits(base.get("limits", []), variant["limits"], dropped)

    merged = base | variant
    for key, value in variant.items():
        if key != "evidence" and isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = base[key] | {
                name: _spliced(own, base[key].get(name, [])) for name, own in value.items()
            }
    old, new = base.get("toolchain", {}), variant.get("toolchain", {})
    if "options" in new and "adapter" not in new:
        merged["toolchain"] = merged["toolchain"] | {"options": old.get("options", {}) | new["options"]}
    return merged | {"ops": ops, "limits": limits, "drop": []}


def _limits(inherited: list[Data], own: list[Data], dropped: list[str]) -> list[Data]:
    replaced = {_identity(limit) for limit in own}
    kept = [
        limit
        for limit in inherited
        if limit.get("id") not in dropped and not (replaced and _identity(limit) in replaced)
    ]
    return kept + own


def _identity(limit: Data) -> str:
    """A limit replaces one with the same id or, lacking that, one about the same facts in the same case."""
    if "id" in limit:
        return str(limit["id"])
    scope = [limit.get(key) for key in ("use", "ops", "except")]
    when = sorted(limit.get("when", {}).items())
    return repr([limit.get("facts", limit.get("attributes")), when, limit.get("effect", "cpu"), scope])


def _spliced(value: Any, inherited: Any) -> Any:
    """In a list, "..." stands for the inherited one."""
    if not isinstance(value, list) or "..." not in value:
        return value
    return [each for item in value for each in (inherited if item == "..." else [item])]
