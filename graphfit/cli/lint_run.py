"""Carry out `lint`. Nothing here needs typer, whose start-up is a third of a lint's time."""

from __future__ import annotations

import json
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfit.cli.status import emit, warn
from graphfit.errors import InputError
from graphfit.files import check_destination, write_text
from graphfit.report.terminal import Terminal
from graphfit.shapes import shapes_from

if TYPE_CHECKING:
    from graphfit.linting.result import LintReport

VALUED = {"--target": "target", "-t": "target", "--shape": "shape", "--dim": "dim", "--format": "form"}
SWITCHES = {"--no-config": {"config": False}, "--skip-lfs-pointers": {"skip_lfs_pointers": True}}


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"
    MARKDOWN = "markdown"
    HTML = "html"


def everyday_arguments(words: Sequence[str]) -> dict[str, Any] | None:
    """The arguments of `run` for the commonest command lines. None for any other, which typer then reads."""
    lists: dict[str, list[str]] = {"models": [], "target": [], "shape": [], "dim": [], "form": [Form.TEXT]}
    switched: dict[str, Any] = {}
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
        if option in VALUED:
            lists[VALUED[option]].append(value if equals else next(remaining, ""))
        elif word in SWITCHES:
            switched |= SWITCHES[word]
        else:
            lists["models"].append(word)
    is_plain = all(value and not value.startswith("-") for values in lists.values() for value in values)
    if not is_plain or not lists["models"] or lists["form"][-1] not in list(Form):
        return None
    return lists | switched | {"form": Form(lists["form"][-1])}


def run(
    models: list[str],
    target: list[str] | None,
    shape: list[str] | None,
    dim: list[str] | None,
    form: Form,
    output: Path | None = None,
    verbose: bool = False,
    **options: Any,
) -> int:
    """Returns the exit code. `options` go to `graphfit.lint`."""
    from graphfit.commands.lint import lint
    from graphfit.project.model_files import SUFFIXES

    if output is not None and output.suffix.lower() in SUFFIXES:
        raise InputError(f"{output}: --output is for the report, and would overwrite a model")
    if output is not None:
        check_destination(output)
    report = lint(models, target, shapes=shapes_from(shape, dim), picture=form is Form.HTML, **options)
    for label, problems in (("skipped", report.skipped), ("error", report.errors)):
        for problem in problems:
            warn(f"{label}: {problem.message}")
    text = _render(report, form, Terminal() if output else Terminal.of_stdout(), verbose)
    if output is not None:
        write_text(output, text + "\n")
    elif text:
        emit(text)
    return 2 if report.errors else 0 if report.fits else 1


def _render(report: LintReport, form: Form, terminal: Terminal, verbose: bool) -> str:
    if form is Form.TEXT:
        from graphfit.report.lint import render

        return render(report, terminal, verbose)
    if form is Form.JSON:
        return json.dumps(report.to_dict())
    if form is Form.HTML:
        from graphfit.report.islands_page import page

        rows = [[(f"{result.model} on {result.target}", result)] for result in report.results]
        return page("graphfit lint", rows, [problem.message for problem in report.errors])
    from graphfit.report import ci

    if form is Form.SARIF:
        return json.dumps(ci.sarif(report), indent=2)
    return ci.github(report) if form is Form.GITHUB else ci.markdown(report)
