"""Hold a draft to the arithmetic of its float16 targets, once it has passed in float32."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from graphfit.fixing.draft import Draft
from graphfit.fixing.repair import Survey
from graphfit.fixing.request import Request
from graphfit.fixing.verifier import Case, Verifier
from graphfit.graph import Model
from graphfit.graph.survey import is_quantized
from graphfit.numerics.half import FLOAT16_MAX, peak_of
from graphfit.rewrite.moves import Step
from graphfit.runtimes.placement import Values
from graphfit.simulate import Outline, outline
from graphfit.simulate.hazards import Hazard, half_steps, hazards_on, is_mean_square
from graphfit.validation.emulation import GOOD_DB, RIGHT_DB, Emulator, closeness_db, ranks_values
from graphfit.validation.feeds import RANGES, trial_count
from graphfit.validation.metrics import BEST_SQNR_DB, leaves
from graphfit.validation.randomness import depends_on_chance
from graphfit.validation.target_run import NEGLIGIBLE_ERROR

#: On made-up inputs, which meet more thresholds by chance.
GOOD_ON_NOISE_DB = 30.0
#: Moving work from the CPU to the device adds rounding. A loss of this much is more than that.
WORSE_BY_DB = 10.0
#: Made-up inputs up to these sizes are taken as ones that a model is meant for, and as ones that it may meet.
USUAL_INPUT, MODERATE_INPUT = 1, 4
LEAST_GAIN_DB = 3.0
FAULTLESS_DB = 100.0
MOST_REPAIRS = 4


@dataclass(frozen=True)
class Score:
    """How near a model comes to its float32 outputs, in decibels, on its worst target. One for each case."""

    model: Model
    outlines: Sequence[Outline]
    decibels: dict[Case, float] = field(default_factory=dict)

    def over(self, cases: Sequence[Case]) -> float:
        noise = [10 ** (-self.decibels[case] / 10) for case in cases if case in self.decibels]
        return -10 * math.log10(sum(noise) / len(noise)) if noise else BEST_SQNR_DB


@dataclass(frozen=True)
class Loss:
    step: Step
    before_db: float
    after_db: float
    cause: Hazard | None

    def __str__(self) -> str:
        before = "right" if self.before_db > FAULTLESS_DB else f"{self.before_db:.0f} dB"
        change = f"in float16 the outputs go from {before} to {max(self.after_db, 0):.0f} dB"
        return f"after it, at {self.step.node}, {change}" + (f": {self.cause}" if self.cause else "")


class TargetCheck:
    """For one draft."""

    def __init__(self, request: Request, verifier: Verifier, emulator: Emulator) -> None:
        self._profiles = [each for each in request.profiles if each.precision == "float16"]
        self._verifier, self._emulator = verifier, emulator
        self.has_data = request.data is not None
        cases, trials = verifier.cases(), trial_count(verifier.original)
        if trials < len(RANGES) and not self.has_data:
            cases = cases[: trials - 1]  # The heaviest models get one.
        has_state = any(map(verifier.original.dialect.has_side_effects, verifier.original.walk()))
        if not self.has_data and (has_state or depends_on_chance(verifier.original)):
            cases = cases[:1]  # The later ones depend on all those before them.
        sizes = {case: 0 if self.has_data else _size_of(case) for case in cases}
        self.usual = [case for case in cases if sizes[case] <= USUAL_INPUT]
        self.moderate = [case for case in cases if sizes[case] <= MODERATE_INPUT]
        self.extreme = [case for case in cases if sizes[case] > MODERATE_INPUT]
        self._unmended: tuple[int, float] | None = None  # The draft's steps and score before any repair.
        self._rounds = 0
        self.latest: Score | None = None
        self.hazards: Sequence[Hazard] = []

    def mend(self, draft: Draft, model: Model) -> bool:
        """Score the draft, read back as `model`. True if that led to a change, to be checked again."""
        cases = self.usual if draft.is_unchanged else [*self.moderate, *self.extreme]
        score = self.latest = self.score(model, draft.exact_steps == len(draft.steps), cases)
        self.hazards, decibels = [], score.over(self.usual)
        is_poor = decibels < GOOD_DB
        # Squares grow fast: a norm that is right on these inputs may overflow on the next.
        if is_poor or (not self._rounds and self._norms_of(score)):
            survey = self.survey(score, self.usual)
            self._rounds += 1
            if is_poor:
                self.hazards, self._unmended = survey.hazards, self._unmended or (len(draft.steps), decibels)
            if self._rounds <= MOST_REPAIRS and draft.cure(replace(survey, hazards=self.hazards)):
                return True
        steps, before = self._unmended or (len(draft.steps), decibels)
        if steps == len(draft.steps) or decibels >= before + LEAST_GAIN_DB:
            return False
        draft.keep(steps)
        self._rounds = MOST_REPAIRS
        return True

    def first_worse(self, draft: Draft, cases: Sequence[Case], read: Callable[[int], Model]) -> Loss | None:
        """The step after which the model is worse than it was. `read` gives it after so many steps."""
        assert self.latest is not None
        good = GOOD_DB if self.has_data else GOOD_ON_NOISE_DB
        if not draft.steps or (after := self.latest.over(cases)) >= good:
            return None

        def at(steps: int) -> float:
            return self.score(read(steps), steps <= draft.exact_steps, cases).over(cases)

        before = at(0)
        least = min(good, before - WORSE_BY_DB)
        if after >= least or before < RIGHT_DB:
            return None
        first = bisect_left(range(1, len(draft.steps)), True, key=lambda steps: at(steps) < least)
        hazards = self.survey(self.score(read(first + 1), True, []), cases).hazards
        return Loss(draft.steps[first], before, after, hazards[0] if hazards else None)

    def score(self, model: Model, is_exact: bool, cases: Sequence[Case]) -> Score:
        """`model` is as it was read. An approximation is held against itself in float32."""
        outlines = [each for p in self._profiles if _has_half_floats(each := outline(model, p))]
        score, feeds = Score(model, outlines), [case.feed for case in cases]
        if not outlines or not cases:
            return score
        restored = self._verifier.original_outputs
        own = None if is_exact else self._emulator.survey(model, feeds)[0]
        expected = (
            [case.expected for case in cases] if own is None else [run and restored(run) for run in own]
        )
        for each in outlines:
            for case, want, got in zip(cases, expected, self._emulator.as_target(each, feeds), strict=True):
                if want and got:
                    found = closeness_db(want, restored(got), 0 if self.has_data else NEGLIGIBLE_ERROR)
                    score.decibels[case] = min(found, score.decibels.get(case, found))
        return score

    def survey(self, score: Score, cases: Sequence[Case]) -> Survey:
        seen = self._emulator.survey(score.model, [case.feed for case in cases])[1]
        hazards = [found for each in score.outlines for found in hazards_on(each, seen) if found.is_certain]
        return Survey(hazards, seen, self._norms_of(score), not self.has_data)

    def _norms_of(self, score: Score) -> list[str]:
        """A quantiser makes whole steps of the last digits that a guard changes. There, scaling cures."""
        steps = (step for each in score.outlines for step in half_steps(each))
        means = list(dict.fromkeys(step.output.name for step in steps if is_mean_square(step)))
        return [] if not means or is_quantized(self._verifier.original) else means

    def fault(self) -> str | None:
        """Why the model is wrong on the target. Noise proves that only along with a tensor that overflows."""
        assert self.latest is not None
        score, hazards = self.latest, self.hazards
        for node, refusal in (each for placed in score.outlines for each in placed.miscomputed):
            return f"at {node.name}, {refusal.message}"
        found = [score.decibels[case] for case in self.usual if case in score.decibels]
        if not found or (min if self.has_data else max)(found) >= RIGHT_DB:
            return None
        cause = next((each for each in hazards if self.has_data or each.kind != "underflow"), None)
        is_chaotic = ranks_values(score.model) or is_quantized(self._verifier.original)
        if cause is None and (is_chaotic or not self.has_data):
            return None
        inputs = "the data" if self.has_data else "made-up inputs (give --data to judge on real ones)"
        why = cause or "it needs more digits than float16 has"
        return f"in float16 the outputs keep only {max(min(found), 0):.0f} dB on {inputs}: {why}"

    def doubt(self) -> str | None:
        """Why a low score that shows no fault does not clear the model either."""
        assert self.latest is not None
        if self.latest.over(self.usual) >= RIGHT_DB:
            return None
        if is_quantized(self._verifier.original):
            return "in float16 its quantisers pick other steps; `validate --data` shows if that matters"
        if ranks_values(self.latest.model):
            return "in float16 near ties are ranked differently; `validate --data` shows if that matters"
        return "in float16 the outputs are far off on some made-up inputs; give --data to judge on real ones"


def _has_half_floats(placed: Outline) -> bool:
    return any(output.is_float for step in half_steps(placed) for output in step.outputs)


def _size_of(case: Case) -> float:
    """Of its inputs. Those that take the outputs themselves beyond float16 are too large for this model."""
    return math.inf if _peak(case.expected) > FLOAT16_MAX else _peak(case.feed)


def _peak(values: Values) -> float:
    return max((peak_of(each) for each in leaves(list(values.values())) if each.dtype.kind == "f"), default=0)
