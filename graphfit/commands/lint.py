"""`lint`: predict how targets would partition models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.formats import ModelSource, load
from graphfit.formats.inputs import NoSuchInput
from graphfit.graph import Model
from graphfit.linting.check import check, check_selection
from graphfit.linting.policy import against_baseline, record_of
from graphfit.linting.result import LintReport, LintResult
from graphfit.progress import report_progress
from graphfit.project.baseline import Baseline
from graphfit.project.config import ConfigArgument
from graphfit.project.job import Arguments, Job, NoTargetForFormat, Targets, plan_jobs
from graphfit.project.model_files import FileProblem
from graphfit.shapes import DimArguments, ShapeArguments, parse_shapes

if TYPE_CHECKING:
    from graphfit.preprocessing.frame_settings import FrameSettings
    from graphfit.rewrite.rule import Rule


def lint(
    models: ModelSource | Sequence[ModelSource],
    target: Targets = None,
    *,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    rules: Sequence[StrPath | Rule] = (),
    config: ConfigArgument = True,
    baseline: StrPath | None = None,
    update_baseline: bool = False,
    skip_lfs_pointers: bool = False,
    picture: bool = False,
    data: StrPath | None = None,
    frames: FrameSettings | None = None,
) -> LintReport:
    """Say where each model's nodes would run on each target, and why.

    `models` are paths, folders, globs, bytes or `onnx.ModelProto`s. One bad file raises `InputError`;
    among several it is listed in the report's `errors`, and the rest go on. `picture` prepares the
    results for the HTML report. With `data`, each model is run to find values that float16 cannot hold.
    """
    jobs, skipped = plan_jobs(
        models,
        config,
        Arguments(target, parse_shapes(shapes, dims), select, ignore, rules),
        skip_lfs_pointers,
    )
    baselines = _Baselines(baseline, update_baseline, jobs)
    loader = _Loader(has_several=len(jobs) > 1 or any(job.file.name.endswith(".task") for job in jobs))
    results: list[LintResult] = []
    errors: list[FileProblem] = []
    for done, job in enumerate(jobs):
        report_progress("linting", done, len(jobs))
        check_selection(job)
        try:
            for model in loader.models(job):
                feeds, profiles = _feeds(model, data, frames), job.profiles(model.format)
                found = [check(model, profile, job, picture=picture, feeds=feeds) for profile in profiles]
                results += [baselines.apply(result, job) for result in found]
        except InputError as error:
            if len(jobs) == 1:
                raise
            is_beside_the_point = isinstance(error, NoTargetForFormat)
            (skipped if is_beside_the_point else errors).append(FileProblem(job.file.name, str(error)))
    if jobs and not results and not errors:
        raise InputError(skipped[-1].message)
    loader.refuse_unused_shapes()
    baselines.save()
    return LintReport(tuple(results), tuple(errors), tuple(skipped))


def _feeds(model: Model, data: StrPath | None, frames: FrameSettings | None) -> list[dict[str, Any]]:
    if data is None:
        return []
    from graphfit.preprocessing.feeds import load_data

    return load_data(model, data, frames).feeds


class _Loader:
    """Among several models, a `--shape` goes to those that have the input, and some model must."""

    def __init__(self, has_several: bool) -> None:
        self._has_several = has_several
        self._used: set[str] = set()
        self._missed: dict[str, NoSuchInput] = {}

    def models(self, job: Job) -> Iterator[Model]:
        for source, name in job.file.members():
            yield self._load(source, name, dict(job.shapes), job)

    def _load(self, source: ModelSource, name: str, shapes: dict[str, tuple[int, ...]], job: Job) -> Model:
        try:
            model = load(source, shapes, name)
        except NoSuchInput as error:
            if not self._has_several or error.name not in job.given_shapes:
                raise
            self._missed.setdefault(error.name, error)
            return self._load(source, name, {k: v for k, v in shapes.items() if k != error.name}, job)
        self._used.update(shapes)
        return model

    def refuse_unused_shapes(self) -> None:
        for name, error in self._missed.items():
            if name not in self._used:
                raise error


class _Baselines:
    def __init__(self, given: StrPath | None, update: bool, jobs: Sequence[Job]) -> None:
        self._given, self._update = given, update
        paths = [self._path(job) for job in jobs]
        if update and None in paths:
            raise InputError("--update-baseline needs --baseline FILE, or `baseline` in the configuration")
        self._files = {path: Baseline(path, may_be_missing=update) for path in set(paths) if path}

    def _path(self, job: Job) -> Path | None:
        return Path(self._given) if self._given else job.config.baseline

    def apply(self, result: LintResult, job: Job) -> LintResult:
        if (path := self._path(job)) is None:
            return result
        if self._update:
            self._files[path].set(result.model, result.target, record_of(result))
        return against_baseline(result, self._files[path].record_for(result.model, result.target))

    def save(self) -> None:
        for baseline in self._files.values() if self._update else ():
            baseline.save()
