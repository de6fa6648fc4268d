"""Give each result to the real toolchain, and search again with what it refused, while there is time."""

import hashlib
import math
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from graphfit.errors import first_line
from graphfit.fixing import lessons
from graphfit.fixing.isolate import nodes_at_fault
from graphfit.fixing.pipeline import Outcome
from graphfit.fixing.proof import Proof
from graphfit.fixing.request import Request
from graphfit.formats import load
from graphfit.profiles import Profile
from graphfit.progress import report_progress
from graphfit.runtimes import Placement
from graphfit.runtimes.devices import Device, parse_device
from graphfit.runtimes.targets import runtime_of
from graphfit.simulate import outline
from graphfit.simulate.observed import Observed, observed_in, with_observed

MOST_DRAFTS = 8
MOST_NODES_BLAMED = 24  # A longer stretch that fails says that it is too much, not which node is wrong.
# A compiler that hangs must leave time to find out where.
SHARE_FOR_MODEL, SHARE_FOR_PIECE = 0.6, 0.1

Fix = Callable[[Request, Path], Outcome]


class Proved(NamedTuple):
    outcome: Outcome
    profiles: Sequence[Profile]  # Corrected by what their toolchains did.
    proofs: Sequence[Proof]


@dataclass(frozen=True)
class _Trial:
    outcome: Outcome
    placements: list[Placement]
    profiles: list[Profile]

    @property
    def rank(self) -> tuple[float, ...]:
        real = self.placements
        partitions = sum(each.partitions or math.inf for each in real if each.loads)
        faults = self.outcome.is_wrong, sum(not each.loads for each in real)
        return *faults, partitions, sum(len(each.cpu) for each in real)


def prove(request: Request, path: Path, fix: Fix) -> Proved:
    """`fix` makes a checked result at the path that it is given. The best one ends up at `path`."""
    assert request.proving is not None
    device, seconds = parse_device(request.proving.device), request.proving.seconds
    with ExitStack() as stack:
        compilers = [_Compiler(each, device, seconds, stack) for each in request.profiles]
        trials: dict[bytes, _Trial] = {}
        profiles, deadline, is_cut_short = list(request.profiles), math.inf, False
        for number in range(MOST_DRAFTS):
            folder = path.with_name(f"{path.name}.draft{number}")
            folder.mkdir()
            outcome = fix(replace(request, profiles=profiles), folder / path.name)
            if (digest := _digest(outcome.files)) in trials:
                break
            deadline = min(deadline, time.monotonic() + seconds)
            placements = [each.place(outcome.files[0], deadline) for each in compilers]
            learnt = _learnt(compilers, profiles, outcome.files[0], placements, deadline)
            is_new = any(not _is_known(*pair) for pair in zip(learnt, profiles, strict=True))
            profiles = list(map(with_observed, profiles, learnt))
            trials[digest] = _Trial(outcome, placements, profiles)
            is_whole = all(real.whole for real in placements)
            is_one_block = all(real.partitions == 1 for real in placements)
            if number == 0 and outcome.applied and not is_one_block:
                trials |= _unrewritten(request, path, fix, compilers, deadline, trials)
            is_cut_short = not is_whole and time.monotonic() >= deadline
            if is_whole or is_cut_short or not is_new:
                break
    best = min(trials.values(), key=lambda trial: trial.rank)
    best.outcome.files = [Path(shutil.move(file, path.with_name(file.name))) for file in best.outcome.files]
    if best.outcome.model is not None:
        best.outcome.model = load(path, name=best.outcome.model.name)
    proofs = [
        Proof(profile.name, real, each.compiles, is_cut_short)
        for each, profile, real in zip(compilers, best.profiles, best.placements, strict=True)
    ]
    return Proved(best.outcome, best.profiles, proofs)


def _unrewritten(
    request: Request,
    path: Path,
    fix: Fix,
    compilers: Sequence["_Compiler"],
    deadline: float,
    tried: Collection[bytes],
) -> dict[bytes, _Trial]:
    """The model with only its interface changed, since the cures may have made the real placement worse."""
    folder = path.with_name(f"{path.name}.plain")
    folder.mkdir()
    outcome = fix(replace(request, rules=(), may_convert_opset=False), folder / path.name)
    file, digest = outcome.files[0], _digest(outcome.files)
    is_wrong = not outcome.verified or any(outline(load(file), each).miscomputed for each in request.profiles)
    if is_wrong or digest in tried:
        return {}
    placements = [each.place(file, deadline) for each in compilers]
    if not all(real.loads for real in placements):
        return {}
    learnt = _learnt(compilers, request.profiles, file, placements, deadline)
    profiles = list(map(with_observed, request.profiles, learnt))
    outcome.notes.append("no rewrite is made: the toolchain places the model better without them")
    return {digest: _Trial(outcome, placements, profiles)}


class _Compiler:
    def __init__(self, profile: Profile, device: Device, seconds: float, stack: ExitStack) -> None:
        self._target, self._seconds = profile.name, seconds
        self._toolchain = stack.enter_context(runtime_of(profile, device).open(device, seconds))
        _ = self._toolchain.versions  # One that is missing is reported before the search, and not after it.
        self.compiles = 0

    def place(self, path: Path, deadline: float, share: float = SHARE_FOR_MODEL) -> Placement:
        limit = min(deadline - time.monotonic(), share * self._seconds)
        if limit <= 0:
            return Placement(loads=False, error="there was no time left", timed_out=True)
        self.compiles += 1
        what = "the model" if share == SHARE_FOR_MODEL else "a piece of the model, to find where it fails"
        report_progress(f"compile {self.compiles} for {self._target}: {what}")
        return self._toolchain.place(path, timeout=limit)

    def learn(self, profile: Profile, path: Path, real: Placement, deadline: float) -> Observed:
        model = load(path)
        predicted = outline(model, profile)
        if real.loads:
            return lessons.from_placement(real, predicted)
        if not predicted.loads:
            return {}  # The search has tried what it can against a known cause.

        def place(piece: Path) -> Placement | None:
            answer = self.place(piece, deadline, SHARE_FOR_PIECE)
            return answer if time.monotonic() < deadline else None

        nodes = nodes_at_fault(model, real, path.with_name(f"piece.{path.name}"), place)
        is_found = len(nodes) <= MOST_NODES_BLAMED and time.monotonic() < deadline
        return lessons.from_failure(nodes, first_line(real.error or ""), self._target) if is_found else {}


def _learnt(
    compilers: Sequence[_Compiler],
    profiles: Sequence[Profile],
    file: Path,
    placements: Sequence[Placement],
    deadline: float,
) -> list[Observed]:
    answers = zip(compilers, profiles, placements, strict=True)
    return [each.learn(profile, file, real, deadline) for each, profile, real in answers]


def _is_known(learnt: Observed, profile: Profile) -> bool:
    known = observed_in(profile)
    return all(key in known and bool(known[key]) == bool(refusals) for key, refusals in learnt.items())


def _digest(files: Sequence[Path]) -> bytes:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.digest()
