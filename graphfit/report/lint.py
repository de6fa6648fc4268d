"""A lint report for the terminal: the verdict first, then the findings, largest gain first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from graphfit.linting.finding import Finding
from graphfit.linting.result import LintReport, LintResult
from graphfit.report import phrases
from graphfit.report.terminal import Terminal, printable
from graphfit.wording import assuming, counted

# What fits a screen. --verbose shows all.
MOST_FINDINGS = 5
MOST_SUBGRAPHS = 4


def render(report: LintReport, terminal: Terminal, verbose: bool = False) -> str:
    blocks: list[Sequence[str]] = []
    for _, group in groupby(report.results, lambda result: result.model):
        results = list(group)
        if len(results) > 1:
            blocks.append(_comparison(results, terminal))
        if len(results) == 1 or verbose:
            blocks += [[verdict(result, terminal), *details(result, terminal, verbose)] for result in results]
    lines = [line for block in blocks for line in (*block, *[""] * (len(block) > 2))]
    return "\n".join([*lines, terminal.labelled("", _summary(report, verbose))])


def verdict(result: LintResult, terminal: Terminal) -> str:
    where = f"{terminal.paint(result.model, 'bold')} on {printable(result.target)}"
    state = terminal.paint(phrases.state(result), "good" if result.fits else "error")
    return f"{where}: {state}{printable(assuming(result.chip, result.target))}"


def details(result: LintResult, terminal: Terminal, verbose: bool) -> Iterator[str]:
    if result.loads and result.cpu:
        yield terminal.labelled("", phrases.shares(result), 2)
    if result.loads and (macs := sum(engine.macs for engine in result.engines)):
        shares = (f"{each.name} {each.macs / macs:.0%}" for each in result.engines if each.macs)
        yield terminal.labelled("", printable(f"the accelerator's MACs by engine: {', '.join(shares)}"), 2)
    several_devices = len({subgraph.device for subgraph in result.subgraphs}) > 1
    if result.loads and (verbose or several_devices or 1 < result.partitions <= MOST_SUBGRAPHS):
        for subgraph in result.subgraphs[: None if verbose else MOST_SUBGRAPHS]:
            yield terminal.labelled("", f"{subgraph.summary} ({subgraph.precision})", 2)
    if verbose:
        yield from _measurements(result, terminal)
    yield from findings(result, terminal, verbose)


def findings(result: LintResult, terminal: Terminal, verbose: bool) -> Iterator[str]:
    shown = result.findings[: None if verbose else MOST_FINDINGS]
    for finding in shown:
        yield from _finding(result, finding, terminal, verbose)
    if hidden := Counter(finding.severity for finding in result.findings[len(shown) :]):
        kinds = ", ".join(counted(count, f"more {severity}") for severity, count in hidden.items())
        yield terminal.paint(f"... {kinds}; --verbose shows all", "dim")


def _finding(result: LintResult, finding: Finding, terminal: Terminal, verbose: bool) -> Iterator[str]:
    yield terminal.labelled(
        terminal.paint(f"{finding.severity}[{finding.code}]", finding.severity), finding.message
    )
    if finding.severity == "note" and not verbose:
        return
    cause = result.cause_of(finding)
    notes = {
        "  at:": phrases.some_of(finding.nodes, 20 if verbose else 3),
        "from:": phrases.sources(finding, 20 if verbose else 2),
        "gain:": phrases.gain(cause),
        "help:": phrases.cure(finding, cause),
    }
    yield from (terminal.labelled(terminal.paint(key, "dim"), text, 2) for key, text in notes.items() if text)


def _measurements(result: LintResult, terminal: Terminal) -> Iterator[str]:
    def side(index: int | None) -> str:
        return "CPU" if index is None else f"subgraph {index}"

    lines = [f"Profile: {result.evidence}"]
    lines += [f"First blocker: {result.first_blocker}"] if result.first_blocker else []
    for crossing in result.crossings:
        changes = [
            f"{old} to {new}"
            for old, new in filter(None, (crossing.layout_change, crossing.precision_change))
        ]
        facts = ", ".join([phrases.size(crossing.bytes), *changes])
        lines.append(
            f"Crossing: {crossing.tensor}, {side(crossing.source)} -> {side(crossing.destination)}, {facts}"
        )
    estimate = result.estimate
    if estimate.total_ms is None:
        lines.append(f"Latency: {estimate.assumptions}")
    else:
        times = f"{estimate.total_ms:.3g} ms, against {estimate.cpu_only_ms:.3g} ms on the CPU alone"
        lines.append(f"Latency: {times} ({estimate.assumptions})")
    return (terminal.labelled("", line, 2) for line in lines)


def _comparison(results: Sequence[LintResult], terminal: Terminal) -> list[str]:
    rows = [[printable(cell) for cell in phrases.table_row(result)] for result in results]
    for row, result in zip(rows, results, strict=True):
        row[1] = terminal.paint(row[1], "good" if result.fits else "error")
    return [terminal.paint(results[0].model, "bold"), *terminal.table([phrases.TABLE_HEADING, *rows], 2)]


def _summary(report: LintReport, verbose: bool) -> str:
    every = [finding for result in report.results for finding in result.findings]
    counts = Counter(finding.severity for finding in every)
    found = [counted(counts[severity], severity) for severity in ("error", "warning") if counts[severity]]
    if report.errors:
        found.append(f"{counted(len(report.errors), 'file')} that cannot be read")
    if not found:
        return "All checks passed." if report.results else "No model was checked."
    text = f"Found {', '.join(found)}."
    if fixable := sum(bool(finding.fix) for finding in every if finding.severity != "note"):
        text += f" `graphfit fix` has a rule for {fixable}."
    unhelped = (f for r in report.results for f in r.findings if not phrases.cure(f, r.cause_of(f)))
    if code := next((finding.code for finding in unhelped if finding.severity != "note"), None):
        text += f" `graphfit explain {code}` says more."
    is_table = len(report.results) > len({result.model for result in report.results})
    return text + (" --verbose lists them." if is_table and not verbose else "")
