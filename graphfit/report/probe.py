"""What a probe measured, and how it differs from an earlier profile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphfit.wording import printable

if TYPE_CHECKING:
    from graphfit.probing.result import ProbeResult


def render(result: ProbeResult) -> str:
    lines = [
        f"{result.target} ({result.toolchain})",
        f"  operators: {len(result.supported)} supported, {len(result.unsupported)} unsupported",
        f"  limits: {result.limits}, from {result.cases} cases (models compiled now: {result.compiled})",
    ]
    if result.untested:
        lines.append(f"  no valid case, so left unknown: {', '.join(result.untested)}")
    if result.unexplained:
        counts = ", ".join(f"{op} {count}" for op, count in result.unexplained.items())
        lines.append(f"  cases that the limits get wrong: {sum(result.unexplained.values())} ({counts})")
    if result.output:
        lines.append(f"Wrote {result.output}")
    if result.changes is not None:
        lines.append(f"Operators that differ: {len(result.changes)}" if result.changes else "No differences.")
    for change in result.changes or ():
        lines += [change.op, *(f"  - {line}" for line in change.removed)]
        lines += [f"  + {line}" for line in change.added]
    return "\n".join(map(printable, lines))
