"""Apply a project's own terms to a result: nodes on the CPU on purpose, budgets, the baseline, selection."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from graphfit.linting.finding import SEVERITIES, Finding, Severity, document
from graphfit.linting.result import LintResult
from graphfit.project.baseline import Record
from graphfit.project.settings import Budget, Settings

OVER_BUDGET = document(
    "GF901",
    "over-budget",
    "error",
    """The model exceeds a budget in the project's configuration.

    `[budget]` can cap the partitions and the bytes that cross, and set floors for the accelerator's share of
    nodes and of MACs. Remove the largest blockers, or raise the budget if the cost is accepted.
    """,
)
REGRESSION = document(
    "GF902",
    "worse-than-baseline",
    "error",
    """The model is placed worse than the baseline records.

    It has more partitions or more CPU nodes of some operator, or it no longer loads. `graphfit diff` shows
    what changed between two exports. If the change is meant, run `graphfit lint --update-baseline`.
    """,
)
SHAPES_ASSUMED = document(
    "GF903",
    "shapes-assumed",
    "note",
    """The verdict is for the shapes that were given, and the file itself still has dynamic inputs.

    The target sees the same only if the application sets those sizes when it loads the model.
    `graphfit fix` with the same shapes writes them into the file.
    """,
)
INCONSISTENT_SHAPES = document(
    "GF904",
    "inconsistent-shapes",
    "error",
    """By its format's rules, a node cannot take the shapes that reach it.

    The model will probably fail to load or to run, and the verdict after that node rests on the shapes
    that the file declares. ONNX's rules are a little stricter than the runtimes: if the model does run,
    ignore this code.
    """,
)
DISPROVED = document(
    "GF905",
    "refused-by-toolchain",
    "error",
    """The real toolchain does worse with the model than any other finding explains.

    Only `graphfit fix --prove` reports this: the model does not compile, or is cut into several partitions,
    and the cause was not traced to a node. A longer `--prove-time` may let it find the nodes.
    """,
)
MANUALS = (OVER_BUDGET, REGRESSION, SHAPES_ASSUMED, INCONSISTENT_SHAPES, DISPROVED)
IN_BASELINE = "in the baseline"
ISLAND = "GF101"
# No configuration makes a model that does not load acceptable, except `ignore`.
FATAL = ("GF201", "GF202")


def record_of(result: LintResult) -> Record:
    errors = sorted({finding.code for finding in result.findings if finding.severity == "error"})
    return Record(result.loads, result.partitions, dict(Counter(entry.op for entry in result.cpu)), errors)


def with_settings(result: LintResult, settings: Settings) -> LintResult:
    allowed = {entry.name for entry in result.cpu if _is_allowed(entry.name, entry.op, settings.allow_cpu)}
    most = settings.budget.max_partitions
    findings = []
    for finding in result.findings:
        if finding.nodes and allowed.issuperset(finding.nodes) and finding.code not in FATAL:
            finding = demoted(finding, "note", "allowed by allow-cpu")
        elif finding.code == ISLAND and most is not None and 1 < result.partitions <= most:
            finding = demoted(finding, "warning", "within the budget of partitions")
        findings.append(finding)
    findings += [OVER_BUDGET.finding(message) for message in _overruns(result, settings.budget)]
    return with_findings(result, findings)


def against_baseline(result: LintResult, old: Record | None) -> LintResult:
    if old is None:
        return result
    if regressions := record_of(result).regressions_from(old):
        worse = REGRESSION.finding(f"worse than the baseline: {'; '.join(regressions)}")
        return with_findings(result, [worse, *result.findings])
    known = [demoted(f, "note", IN_BASELINE) if f.code in old.errors else f for f in result.findings]
    return with_findings(result, known)


def is_baselined(result: LintResult) -> bool:
    """Whether it fits only because the baseline accepts its errors."""
    return result.fits and any(each.message.endswith(f"[{IN_BASELINE}]") for each in result.findings)


def with_findings(result: LintResult, findings: Sequence[Finding]) -> LintResult:
    return replace(result, findings=tuple(sorted(findings, key=lambda each: SEVERITIES.index(each.severity))))


def _is_allowed(name: str, op: str, patterns: Sequence[str]) -> bool:
    return any(p == name or fnmatchcase(name, p) or p.casefold() == op.casefold() for p in patterns)


def demoted(finding: Finding, severity: Severity, why: str) -> Finding:
    return replace(finding, severity=severity, message=f"{finding.message} [{why}]")


def _overruns(result: LintResult, budget: Budget) -> Iterator[str]:
    if budget.max_partitions is not None and result.partitions > budget.max_partitions:
        yield f"{result.partitions} partitions; max-partitions is {budget.max_partitions}"
    if budget.max_crossing_bytes is not None and result.crossing_bytes > budget.max_crossing_bytes:
        yield f"{result.crossing_bytes:,} bytes cross; max-crossing-bytes is {budget.max_crossing_bytes:,}"
    shares = (
        ("node", result.node_share, budget.min_node_share),
        ("mac", result.mac_share, budget.min_mac_share),
    )
    for kind, share, least in shares:
        if least is not None and share is not None and share < least:
            yield f"the accelerator's share is {share:.3f}; min-{kind}-share is {least:g}"
    if budget.min_mac_share and result.macs is None:
        yield "min-mac-share cannot be checked, because the MACs depend on a dynamic size"
