"""A lint report for CI systems: SARIF, GitHub's annotations, and Markdown for a pull request."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from graphfit import __version__
from graphfit.linting.finding import Finding, catalogue
from graphfit.linting.result import LintReport, LintResult
from graphfit.report import phrases
from graphfit.report.document import markdown_text
from graphfit.wording import printable

SARIF_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
MOST_LOCATIONS = 50
MOST_MARKDOWN_FINDINGS = 10


def _file_of(model: str) -> str:
    """Relative to the working folder, as CI systems want it. A bundle stands for its members."""
    path = Path(model if os.path.exists(model) else model.partition("!")[0])
    is_inside = path.is_absolute() and path.is_relative_to(Path.cwd())
    return (path.relative_to(Path.cwd()) if is_inside else path).as_posix()


def sarif(report: LintReport) -> dict[str, Any]:
    manuals = catalogue()
    codes = sorted({finding.code for result in report.results for finding in result.findings})
    rules = [
        {
            "id": code,
            "name": manuals[code].name,
            "shortDescription": {"text": manuals[code].summary},
            "fullDescription": {"text": manuals[code].text},
            "help": {"text": manuals[code].text},
            "defaultConfiguration": {"level": manuals[code].severity},
        }
        for code in codes
    ]
    failures = [
        {"level": "error", "message": {"text": problem.message}, "locations": [_location(problem.model)]}
        for problem in report.errors
    ]
    run = {
        "tool": {"driver": {"name": "graphfit", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": failures}],
        "results": [
            _sarif_result(result, finding, codes.index(finding.code))
            for result in report.results
            for finding in result.findings
        ],
    }
    return {"$schema": SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}


def _place(result: LintResult, finding: Finding) -> tuple[str, int | None]:
    """The user's line of Python if it is in this repository, and else the model."""
    found = ((each.file, each.line) for each in finding.sources if each.file and each.in_project)
    return next(found, (result.model, None))


def _location(path: str, line: int | None = None) -> dict[str, Any]:
    file = _file_of(path)
    uri = Path(file).as_uri() if Path(file).is_absolute() else quote(os.fsencode(file))
    # A model has no lines, but GitHub shows no result without one.
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}}


def _sarif_result(result: LintResult, finding: Finding, rule_index: int) -> dict[str, Any]:
    nodes = [{"name": printable(name), "kind": "element"} for name in finding.nodes[:MOST_LOCATIONS]]
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": printable(phrases.full_message(result, finding))},
        "locations": [_location(*_place(result, finding)) | ({"logicalLocations": nodes} if nodes else {})],
        "properties": {"target": result.target, "fix": finding.fix},
    }


def github(report: LintReport) -> str:
    lines = [
        _annotation("error", (problem.model, None), "graphfit", problem.message) for problem in report.errors
    ]
    for result in report.results:
        for finding in result.findings:
            level = "notice" if finding.severity == "note" else finding.severity
            title = f"graphfit {finding.code} ({result.target})"
            lines.append(
                _annotation(level, _place(result, finding), title, phrases.full_message(result, finding))
            )
    return "\n".join(lines)


def _annotation(level: str, place: tuple[str, int | None], title: str, message: str) -> str:
    def escaped(text: str, special: str) -> str:
        return printable(re.sub(f"[%\r\n{special}]", lambda found: f"%{ord(found[0]):02X}", text))

    file, line = place
    properties = (
        f"file={escaped(_file_of(file), ':,')}{f',line={line}' if line else ''},title={escaped(title, ':,')}"
    )
    return f"::{level} {properties}::{escaped(message, '')}"


def markdown(report: LintReport) -> str:
    failing = [result for result in report.results if not result.fits]
    heading = ("model", *phrases.TABLE_HEADING)
    lines = [f"### graphfit: {len(report.results) - len(failing)} of {len(report.results)} fit", ""]
    lines += [_markdown_row(heading), "|" + " --- |" * len(heading)]
    lines += [_markdown_row((result.model, *phrases.table_row(result))) for result in report.results]
    for result in failing:
        lines += ["", f"**{markdown_text(result.model)}** on {markdown_text(result.target)}", ""]
        for finding in result.findings[:MOST_MARKDOWN_FINDINGS]:
            text = markdown_text(phrases.full_message(result, finding).removeprefix(f"{result.target}: "))
            lines.append(f"- {finding.severity} `{finding.code}`: {text}")
        if (hidden := len(result.findings) - MOST_MARKDOWN_FINDINGS) > 0:
            lines.append(f"- and {hidden} more")
    lines += [f"\nCannot be read: {markdown_text(problem.message)}" for problem in report.errors]
    return "\n".join(lines)


def _markdown_row(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(map(markdown_text, cells))} |"
