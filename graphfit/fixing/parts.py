"""Make several models of one, fix each by itself, and check that together they are the original."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from graphfit.errors import InputError
from graphfit.files import check_destination
from graphfit.fixing.draft import Applied
from graphfit.fixing.files import Destination, MakeRequest, fix_file
from graphfit.fixing.request import Request
from graphfit.fixing.result import FixResult
from graphfit.fixing.staging import publish, staging_folder
from graphfit.formats import load
from graphfit.graph import Model
from graphfit.linting.check import check
from graphfit.project.job import Job
from graphfit.project.model_files import ModelFile
from graphfit.rewrite.rule import Kind


@dataclass
class Part:
    name: str  # Of the file that it becomes.
    unfixed: Path
    request: Request


@dataclass
class Whole:
    """The model as it was given, and a folder for what is made on the way."""

    source: Path | bytes
    model: Model
    request: Request
    scratch: Path


@dataclass
class Assembled:
    parts: Sequence[Part]  # Those that are kept.
    files: Sequence[Path]  # In the staging folder, the first model first.
    interface: Sequence[str]
    fault: str | None = None
    unverified: str | None = None
    notes: Sequence[str] = ()
    findings: dict[str, Any] | None = None  # For the result's fields of those names.


class Division(Protocol):
    rule: str

    def divide(self, whole: Whole, output: Path) -> list[Part]: ...

    def assemble(
        self, whole: Whole, parts: Sequence[Part], fixed: Sequence[FixResult], folder: Path
    ) -> Assembled:
        """Put the fixed parts into `folder`, and check them against the original."""


def fix_in_parts(
    division: Division, job: Job, make_request: MakeRequest, destination: Destination, picture: bool
) -> FixResult:
    file, output = job.file, None if destination.dry_run else destination.path
    if file.is_bundle or destination.in_place or not (output or destination.dry_run):
        raise InputError(f"{file.name}: --{division.rule} makes several files of one model, and needs -o OUT")
    model = load(file.source, name=file.name)
    request = make_request(model)
    with staging_folder(output) as folder, TemporaryDirectory(dir=folder) as scratch:
        if output:
            check_destination(output)
        whole = Whole(file.path or file.contents(), model, request, Path(scratch))
        named = destination.path or Path(f"model.{model.format}")
        parts = division.divide(whole, named)
        for part in parts if output else ():
            check_destination(named.with_name(part.name))
        results = {part.name: _fix(part, job, whole.scratch / "fixed", picture) for part in parts}
        done = division.assemble(whole, parts, list(results.values()), folder)
        before = [check(model, profile, job, picture=picture) for profile in request.profiles]
        verdicts = [
            replace(each, before=old, after=replace(each.after, model=str(named.with_name(part.name))))
            for part in done.parts
            for old, each in zip(before, results[part.name].verdicts, strict=True)
        ]
        result = _merged(division.rule, {part.name: results[part.name] for part in done.parts}, done)
        sources = [file.path, *model.dialect.data_files()] if file.path else []
        sizes = [sum(path.stat().st_size for path in paths) for paths in (sources, done.files)]
        result = replace(
            result,
            verdicts=tuple(verdicts),
            bytes_before=sizes[0] or len(file.contents()),
            bytes_after=sizes[1],
        )
        if done.fault or (done.unverified and not request.allow_unverified):
            return result.withdrawn(
                done.fault or f"{done.unverified}; --unverified writes the parts all the same"
            )
        if output:
            publish(done.files, output.parent)
    return replace(
        result, written=tuple(output.with_name(each.name) for each in done.files) if output else ()
    )


def _fix(part: Part, job: Job, folder: Path, picture: bool) -> FixResult:
    own = copy(job)
    own.file = ModelFile(part.unfixed, part.name, part.unfixed)
    return fix_file(own, lambda _model: part.request, Destination(folder / part.name), picture)


def _merged(rule: str, results: dict[str, FixResult], done: Assembled) -> FixResult:
    every = list(results.values())
    lists = [each.name for each in fields(FixResult) if isinstance(getattr(every[0], each.name), tuple)]
    joined: dict[str, Any] = {
        name: tuple(item for each in every for item in getattr(each, name)) for name in lists
    }
    counts = Counter({(rule, Kind.INTERFACE): 1})
    for entry in joined["applied"]:
        counts[entry.rule, entry.kind] += entry.count
    for name, own in (("interface", done.interface), ("notes", done.notes)):
        joined[name] = (
            *own,
            *(f"{part}: {text}" for part, each in results.items() for text in getattr(each, name)),
        )
    if done.unverified:
        joined["notes"] += (f"not verified: {done.unverified}",)
    joined |= {
        "applied": tuple(Applied(name, count, kind) for (name, kind), count in counts.items()),
        "written": (),
    }
    estimates = [each.target_db for each in every if each.target_db is not None]
    return replace(
        every[0],
        target_db=min(estimates, default=None),
        wrong_on_target=any(each.wrong_on_target for each in every),
        **joined | (done.findings or {}),
        verified=not done.unverified and all(each.verified for each in every),
        withheld=any(each.withheld for each in every),
    )
