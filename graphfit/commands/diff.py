"""`diff`: what a new export changed in placement."""

from __future__ import annotations

from graphfit.errors import InputError
from graphfit.formats import ModelSource, load
from graphfit.linting.check import check
from graphfit.linting.difference import DiffResult, difference
from graphfit.project.config import ConfigArgument, ConfigFinder
from graphfit.project.job import Arguments, Job, Targets
from graphfit.project.model_files import single
from graphfit.shapes import DimArguments, ShapeArguments, parse_shapes


def diff(
    old: ModelSource,
    new: ModelSource,
    target: Targets = None,
    *,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    config: ConfigArgument = True,
) -> DiffResult:
    """Compare the placement of two models, both under the configuration that applies to `new`."""
    file = single(new)
    job = Job(file, ConfigFinder(config).config_for(file.path), Arguments(target, parse_shapes(shapes, dims)))
    job.check_targets()
    before, after = load(old, job.shapes), load(new, job.shapes)
    if before.format != after.format:
        raise InputError(
            f"{before.name} is {before.format} and {after.name} is {after.format}; lint them apart"
        )
    return DiffResult(
        tuple(
            difference(check(before, profile, job, cures=False), check(after, profile, job))
            for profile in job.profiles(after.format)
        )
    )
