"""Hold quantised models against the float one, at the gate that `validate` has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfit.errors import InputError, ToolchainError, first_line
from graphfit.graph import Model
from graphfit.preprocessing.feeds import translate_feed
from graphfit.quantization.observation import thread_count
from graphfit.runtimes import Trial
from graphfit.runtimes.placement import Values
from graphfit.validation import Comparison, Feed, Reference
from graphfit.validation.gate import Thresholds
from graphfit.validation.metrics import is_float
from graphfit.validation.pairing import Pair
from graphfit.validation.reference import Baseline
from graphfit.validation.sources import path_of
from graphfit.validation.tasks import Sample, TopAnswer

#: A recipe is chosen only if it would pass with errors this many times as large. A top answer is lost at
#: once and not by degrees, so a few samples tell less of it.
ROOM, ROOM_FOR_TOP_ANSWERS = 1.5, 2.0


@dataclass
class Examiner:
    original: Model
    reference: Reference
    thresholds: Thresholds

    def __post_init__(self) -> None:
        baseline = self.reference.baseline
        if baseline.problem:
            raise InputError(
                f"{self.original.name}: a quantised model could not be checked, as {baseline.problem}"
            )
        self.reference.rubric.recognize(expected for _, expected in baseline.usable())

    def usable(self, indices: Sequence[int]) -> list[int]:
        return [index for index in indices if self.reference.baseline.expected[index] is not None]

    def samples(self, model: Model, indices: Sequence[int]) -> list[Sample]:
        """Run the model. Its outputs come back under the original's names, as real values."""
        baseline = self.reference.baseline
        feeds = [baseline.feeds[index].values for index in indices]
        # A draft has lost the metadata that says what was built in.
        own = [translate_feed(feed, self.original, model, is_same_contract=True) for feed in feeds]
        run = self.reference.run(path_of(model), own, thread_count())
        if fault := run.placement.error or next((trial.error for trial in run.trials if trial.error), None):
            raise ToolchainError(
                f"{self.original.name}: the quantised model is not written, as it fails: {first_line(fault)}"
            )
        pair = Pair(self.original, model)
        return [
            Sample(feed, baseline.expected[index] or {}, pair.as_originals(trial.outputs or {}))
            for index, feed, trial in zip(indices, feeds, run.trials, strict=True)
        ]

    def compare(self, samples: Sequence[Sample]) -> Comparison:
        baseline = Baseline(
            [Feed("a sample", each.feed) for each in samples], [each.want for each in samples]
        )
        return self.reference.compare(baseline, [Trial(each.got) for each in samples])

    def failures(self, samples: Sequence[Sample]) -> list[str]:
        return self.thresholds.shortfalls(*self.reference.rubric.measure(samples))

    def has_room(self, samples: Sequence[Sample], room: float | None = None) -> bool:
        room = room or (ROOM_FOR_TOP_ANSWERS if isinstance(self.reference.rubric.task, TopAnswer) else ROOM)
        worse = [each._replace(got=_stretched(each.want, each.got, room)) for each in samples]
        return not self.failures(samples) and not self.failures(worse)


def _stretched(want: Values, got: Values, factor: float) -> Values:
    def can_stretch(name: str) -> bool:
        old = want.get(name)
        return isinstance(old, np.ndarray) and is_float(old) and old.shape == np.shape(got[name])

    with np.errstate(all="ignore"):
        return {
            name: np.where(np.isfinite(want[name]), want[name] + factor * (value - want[name]), value)
            if can_stretch(name)
            else value
            for name, value in got.items()
        }
