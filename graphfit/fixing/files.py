"""Fix one file, be it a model or a bundle of models, and put the result where it belongs."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import starmap, zip_longest
from pathlib import Path
from typing import Any

from graphfit.errors import InputError
from graphfit.files import check_destination
from graphfit.fixing.draft import Applied
from graphfit.fixing.generation_check import generator_for, with_generation, with_steps_as_data
from graphfit.fixing.pipeline import Outcome, Pipeline
from graphfit.fixing.proof import Proof
from graphfit.fixing.request import Request
from graphfit.fixing.result import FixResult, TimeGain, Verdicts
from graphfit.fixing.staging import publish, staging_folder, tail_path
from graphfit.formats import load
from graphfit.graph import Model
from graphfit.linting.check import check
from graphfit.linting.result import LintResult
from graphfit.profiles import Profile
from graphfit.project.job import Job
from graphfit.rewrite.standing import Times
from graphfit.rewrite.steps_before import FREEZE_SHAPES, OPSET_CONVERSION

MakeRequest = Callable[[Model], Request]
Lint = Callable[[Model, Sequence[Profile]], list[LintResult]]


@dataclass(frozen=True)
class Destination:
    path: Path | None  # None returns the result in memory.
    in_place: bool = False
    dry_run: bool = False


def fix_file(job: Job, make_request: MakeRequest, destination: Destination, picture: bool) -> FixResult:
    file, output = job.file, destination.path
    models = [(source, load(source, name=name)) for source, name in file.members()]
    inputs = [file.path, *models[0][1].dialect.data_files()] if file.path else []
    if (
        output is not None
        and not destination.in_place
        and any(_same_file(path, output) for path in inputs[:1])
    ):
        raise InputError(
            f"{output}: that is the input; choose another name, or pass --in-place to replace it"
        )
    # Data files of the input must survive, even where they lie in the output's folder.
    reserved = {path.name for path in inputs if output and _same_file(path, output.parent / path.name)}
    with staging_folder(None if destination.dry_run else output) as folder:
        if output is not None and not destination.dry_run:
            check_destination(output, update=destination.in_place)
        path = folder / (output.name if output else f"model.{models[0][1].format}")
        outcomes: list[Outcome] = []
        verdicts: list[Verdicts] = []
        for index, (source, model) in enumerate(models):
            request = make_request(model)
            place = folder / f"member{index}.tflite" if file.is_bundle else path
            given = source if isinstance(source, bytes) else file.path or file.contents()
            generator = generator_for(given, model, request)
            request = with_steps_as_data(request, generator, folder / ".steps")
            name = str(output or file.name) + model.name.removeprefix(file.name)
            outcome, found = _fix_model(given, model, request, place, reserved, partial(_lint, job, picture))
            verdicts += [replace(each, after=replace(each.after, model=name)) for each in found]
            outcomes.append(outcome)
        files = _bundled(job, models, outcomes, path) if file.is_bundle else outcomes[0].files
        sizes = [sum(each.stat().st_size for each in paths) for paths in (inputs, files)]
        result = _summary(outcomes, verdicts, sizes[0] or len(file.contents()), sizes[1])
        result = with_generation(result, generator, request, outcome.model)
        is_withdrawn = result.withheld and result.generation is not None
        if destination.dry_run or is_withdrawn or (destination.in_place and not result.applied):
            return result
        if output is None:
            return _in_memory(result, job, files, path)
        publish(files, output.parent)
    notes = [*result.notes]
    if write_sidecars := outcomes[0].write_sidecars:
        notes += write_sidecars(output)
    if destination.in_place:
        notes += [f"the model no longer uses {path.name}, which is left in place" for path in inputs[1:]]
    return replace(result, notes=tuple(notes), written=tuple(output.with_name(each.name) for each in files))


def _same_file(first: Path, second: Path) -> bool:
    return os.path.exists(second) and os.path.samefile(first, second)


def _fix_model(
    source: Path | bytes, model: Model, request: Request, path: Path, reserved: set[str], lint: Lint
) -> tuple[Outcome, list[Verdicts]]:
    before = cache(partial(lint, model, request.profiles))

    def run(request: Request, path: Path) -> Outcome:
        return Pipeline(source, model, request, path, reserved).run(meanwhile=before)

    proofs: Sequence[Proof | None] = [None] * len(request.profiles)
    if request.proving:
        from graphfit.fixing.prover import prove

        outcome, profiles, proofs = prove(request, path, run)
        after = lint(outcome.model or model, profiles)
    else:
        outcome = run(request, path)
        after = lint(outcome.model, request.profiles) if outcome.model else before()
    gains = starmap(_gain, zip_longest(request.profiles, outcome.times))
    return outcome, [
        Verdicts(old, _with_skips(proof.corrected(new) if proof else new, outcome), proof, gain)
        for old, new, proof, gain in zip(before(), after, proofs, gains, strict=True)
    ]


def _gain(profile: Profile, times: Times | None) -> TimeGain | None:
    if times is None:
        return None
    share = 1 - times.after / times.before
    return TimeGain(share, *times) if profile.cost.is_fitted else TimeGain(share, None, None)


def _lint(job: Job, picture: bool, model: Model, profiles: Sequence[Profile]) -> list[LintResult]:
    return [check(model, profile, job, picture=picture) for profile in profiles]


def _with_skips(result: LintResult, outcome: Outcome) -> LintResult:
    """What remains cannot be promised to a rule that this run had and did not keep."""
    causes, withdrawn = [], set()
    for cause in result.blockers:
        if cause.fix and not cause.flag and not outcome.withheld:
            withdrawn.add(cause.fix)
            cause = replace(cause, fix=None, advice=_why_not_applied(cause.fix, outcome, result.loads))
        elif not cause.fix and (skips := outcome.skips.get(cause.nodes[0])):
            rule, reason = next(iter(skips.items()))
            cause = replace(
                cause, advice=f"{cause.advice or 'no rule helps'} ({rule} does not apply: {reason})"
            )
        causes.append(cause)
    if not outcome.withheld:
        unplaced = (each for each in result.findings if not result.cause_of(each))
        withdrawn.update(each.fix for each in unplaced if each.fix and each.fix != FREEZE_SHAPES)
    findings = [
        replace(finding, fix=None) if finding.fix in withdrawn else finding for finding in result.findings
    ]
    return replace(result, blockers=tuple(causes), findings=tuple(findings))


def _why_not_applied(rule: str, outcome: Outcome, loads: bool) -> str:
    if rule == OPSET_CONVERSION:
        return "export the model again with an opset in that range: converting this one did not work"
    if any(entry.rule == rule for entry in outcome.left_out):
        return f"change the layer in the source model: {rule} would cure it, but did not pass the check"
    if not loads:
        return f"change the layer in the source model: with {rule} the model still would not load"
    return (
        f"leave it, or remove the other causes first: {rule} cures it, but by the estimate the whole model "
        "would be no faster"
    )


def _bundled(
    job: Job, models: Sequence[tuple[Any, Model]], outcomes: Sequence[Outcome], path: Path
) -> list[Path]:
    from graphfit.formats.tflite.archive import write_bundle

    changed = {
        model.name.removeprefix(f"{job.file.name}!"): outcome.files[0].read_bytes()
        for (_, model), outcome in zip(models, outcomes, strict=True)
        if outcome.applied
    }
    if changed:
        write_bundle(job.file.contents(), job.file.name, changed, path)
    else:
        path.write_bytes(job.file.contents())
    return [path]


def _summary(outcomes: Sequence[Outcome], verdicts: Sequence[Verdicts], before: int, after: int) -> FixResult:
    counts: Counter[Any] = Counter()
    for entry in (entry for outcome in outcomes for entry in outcome.applied):
        counts[entry.rule, entry.kind] += entry.count
    return FixResult(
        verdicts=tuple(verdicts),
        applied=tuple(Applied(rule, count, kind) for (rule, kind), count in counts.items()),
        verified=all(outcome.verified for outcome in outcomes),
        errors=tuple(error for each in outcomes if each.comparison for error in each.comparison.outputs),
        left_out=tuple(entry for outcome in outcomes for entry in outcome.left_out),
        interface=tuple(text for outcome in outcomes for text in outcome.interface),
        notes=tuple(text for outcome in outcomes for text in outcome.notes),
        withheld=any(outcome.withheld for outcome in outcomes),
        bytes_before=before,
        bytes_after=after,
        assumes=tuple(each for outcome in outcomes for each in outcome.assumes),
        target_db=min((each.target_db for each in outcomes if each.target_db is not None), default=None),
        wrong_on_target=any(outcome.is_wrong for outcome in outcomes),
    )


def _in_memory(result: FixResult, job: Job, files: Sequence[Path], path: Path) -> FixResult:
    def read(file: Path) -> Any:
        is_proto = job.file.path is None and not isinstance(job.file.source, bytes | bytearray | memoryview)
        if not is_proto and all(each.suffix != ".data" for each in files):
            return file.read_bytes()
        import onnx

        model = onnx.load(file)
        return model if is_proto or result.bytes_after >= 2**31 else model.SerializeToString()

    tail = tail_path(path)
    return replace(result, model=read(path), tail=read(tail) if tail in files else None)
