"""The wording that every form of a lint report shares."""

import math
from collections.abc import Sequence

from graphfit.linting.finding import Finding
from graphfit.linting.policy import is_baselined
from graphfit.linting.result import Cause, LintResult
from graphfit.wording import counted, in_bytes


def size(count: int | None) -> str:
    if count is None:
        return "a dynamic size"
    return in_bytes(count) if count >= 1000 else f"{count} B"


def share(fraction: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "n/a" if fraction is None else f"{math.floor(fraction * 100 + 1e-9)}%"


def some_of(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def sources(finding: Finding, most: int) -> str:
    """Each line once, though many layers may run it."""
    by_line = {(each.file, each.line) if each.file else each: each for each in reversed(finding.sources)}
    return some_of([str(each) for each in finding.sources if each in by_line.values()], most)


def state(result: LintResult) -> str:
    accepted = ", which the baseline accepts" * is_baselined(result)
    if not result.loads:
        return f"does not load{accepted}"
    parts = [counted(result.partitions, "partition")]
    if result.islands:
        parts.append(counted(result.islands, "island"))
    parts.append(f"{counted(len(result.cpu), 'node')} on the CPU" if result.cpu else "nothing on the CPU")
    return ", ".join(parts) + accepted


def shares(result: LintResult) -> str:
    macs = "" if result.mac_share is None else f" and {share(result.mac_share)} of MACs"
    crossing = f"; {size(result.crossing_bytes)} cross on each inference" if result.crossing_bytes else ""
    return f"{share(result.node_share)} of nodes{macs} on the accelerator{crossing}"


def gain(cause: Cause | None) -> str | None:
    if cause is None or cause.gain is None:
        return None
    saved = [counted(cause.gain.partitions, "partition")] if cause.gain.partitions > 0 else []
    saved += [f"{size(cause.gain.crossing_bytes)} of copies"] if cause.gain.crossing_bytes > 0 else []
    return f"removing this alone saves {' and '.join(saved)}" if saved else None


def cure(finding: Finding | None, cause: Cause | None) -> str | None:
    rule = (finding and finding.fix) or (cause and cause.fix)
    if not rule:
        return cause.advice if cause else None
    if rule == "freeze-shapes":
        return f"`graphfit fix`, given the sizes by --shape or --dim, applies {rule}"
    if rule == "convert-opset":
        return f"`graphfit fix` tries {rule}; if that fails, export the model again with such an opset"
    flag = cause and cause.flag
    return f"`graphfit fix{f' {flag}' if flag else ''}` applies {rule}"


def full_message(result: LintResult, finding: Finding) -> str:
    """A finding in one piece of text, for formats that have no room for structure."""
    parts = [f"{result.target}: {finding.message}"]
    parts += [f"Nodes: {some_of(finding.nodes, 5)}"] if finding.nodes else []
    parts += [f"From: {sources(finding, 2)}"] if finding.sources else []
    parts += [f"Help: {text}"] if (text := cure(finding, result.cause_of(finding))) else []
    return ". ".join(parts)


def main_obstacle(result: LintResult) -> str:
    return next((finding.message for finding in result.findings if finding.severity == "error"), "")


TABLE_HEADING = ("target", "fits", "partitions", "CPU nodes", "nodes", "MACs", "crossing", "blocked by")


def table_row(result: LintResult) -> list[str]:
    figures = [
        str(result.partitions),
        f"{len(result.cpu):,}",
        share(result.node_share),
        share(result.mac_share),
    ]
    figures = [*figures, size(result.crossing_bytes)] if result.loads else ["no load", "", "", "", ""]
    fits = "baseline" if is_baselined(result) else "ignored" if not result.loads else "yes"
    return [result.target, fits if result.fits else "no", *figures, main_obstacle(result)]
