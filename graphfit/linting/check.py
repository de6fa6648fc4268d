"""Lint one loaded model on one target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphfit.errors import InputError, suggest
from graphfit.graph import Model
from graphfit.linting.finding import SEVERITIES, catalogue
from graphfit.linting.findings.values import value_findings
from graphfit.linting.policy import INCONSISTENT_SHAPES, SHAPES_ASSUMED, with_findings, with_settings
from graphfit.linting.result import LintResult, result_of
from graphfit.linting.sources import with_sources
from graphfit.profiles import Profile
from graphfit.project.job import Job
from graphfit.simulate import simulate
from graphfit.wording import few_families


def check(
    model: Model,
    profile: Profile,
    job: Job,
    *,
    picture: bool = False,
    cures: bool = True,
    feeds: Sequence[dict[str, Any]] = (),
) -> LintResult:
    simulation = simulate(model, profile)
    # The placement is settled. What follows only adds advice, which is not worth a wait.
    model.dialect.is_hurried = True
    result = result_of(simulation, model.name)
    if found := value_findings(simulation, feeds):
        in_order = sorted([*result.findings, *found], key=lambda each: SEVERITIES.index(each.severity))
        result = with_findings(result, in_order)
    if picture:
        from graphfit.linting.picture import picture_of

        result = replace(result, picture=picture_of(simulation))
    if cures and result.blockers:
        from graphfit.linting.cures import with_cures

        result = with_cures(result, simulation, lambda: job.rules)
    model.dialect.is_hurried = False
    if model.frozen:
        dynamic = f"the file leaves sizes of {few_families(model.frozen)} dynamic"
        note = SHAPES_ASSUMED.finding(
            f"{dynamic}; this verdict is for the sizes given, which `fix` writes in"
        )
        result = with_findings(result, [*result.findings, note])
    for node, cause in list(model.misfits.items())[:1]:  # The later ones follow from the first.
        misfit = replace(INCONSISTENT_SHAPES.finding(cause), nodes=(node,))
        # Its output has no known shape, which the target would be blamed for.
        echoes = [each.message for each in simulation.blockers if each.refusal.is_dynamic_shape]
        others = [each for each in result.findings if not any(echo in each.message for echo in echoes)]
        result = with_findings(result, [misfit, *others])
    result = with_sources(with_settings(result, job.settings), model)
    return with_findings(
        result, [finding for finding in result.findings if job.selection.shows(finding.code)]
    )


def check_selection(job: Job) -> None:
    """A mistyped code or rule name would otherwise select nothing, and let everything pass."""
    codes, rules = job.selection.codes, job.selection.rules
    for prefix in (*codes.select, *codes.ignore):
        if not any(code.startswith(prefix) for code in catalogue()):
            raise InputError(f"no finding has the code '{prefix}'{suggest(prefix, catalogue())}")
    if rules.select or rules.ignore:
        _ = job.rule_names
