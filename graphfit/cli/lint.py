from __future__ import annotations

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphfit.cli import options, project_options
from graphfit.cli.status import emit, warn
from graphfit.errors import InputError
from graphfit.files import write_text
from graphfit.report.terminal import Terminal, printable

if TYPE_CHECKING:
    from graphfit.linting.result import LintReport


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"
    MARKDOWN = "markdown"
    HTML = "html"


def command(
    models: project_options.Models,
    target: options.Targets = None,
    shape: options.Shapes = None,
    form: Annotated[
        Form, typer.Option("--format", case_sensitive=False, help="The report's form.")
    ] = Form.TEXT,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the report here, not to stdout."),
    ] = None,
    select: project_options.Select = None,
    ignore: project_options.Ignore = None,
    rules: project_options.RuleFiles = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail only where a model is worse than recorded here.")
    ] = None,
    update_baseline: Annotated[
        bool, typer.Option("--update-baseline", help="Record today's placement in the baseline.")
    ] = False,
    config: project_options.ConfigFile = None,
    no_config: project_options.NoConfig = False,
    skip_lfs_pointers: project_options.SkipPointers = False,
    verbose: project_options.Verbose = False,
) -> None:
    """Show which nodes a target would leave on the CPU, and why."""
    from graphfit.commands.lint import lint
    from graphfit.project.model_files import SUFFIXES

    if output is not None and output.suffix.lower() in SUFFIXES:
        raise InputError(f"{output}: --output is for the report, and would overwrite a model")
    report = lint(
        models,
        target,
        shapes=options.shapes_from(shape),
        select=select or (),
        ignore=ignore or (),
        rules=rules or (),
        config=project_options.config_from(config, no_config),
        baseline=baseline,
        update_baseline=update_baseline,
        skip_lfs_pointers=skip_lfs_pointers,
        picture=form is Form.HTML,
    )
    for label, problems in (("skipped", report.skipped), ("error", report.errors)):
        for problem in problems:
            warn(f"{label}: {printable(problem.message)}")
    text = _render(report, form, Terminal() if output else Terminal.of_stdout(), verbose)
    if output is not None:
        write_text(output, text + "\n")
    elif text:
        emit(text)
    raise typer.Exit(2 if report.errors else 0 if report.fits else 1)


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
