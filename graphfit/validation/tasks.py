"""The figure that the users of each kind of model know, with the float model's answers as the truth."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from graphfit.errors import InputError
from graphfit.graph import Array
from graphfit.preprocessing.samples import spread
from graphfit.runtimes.placement import Values

#: Takes the original's outputs and the other model's, a dictionary for each sample. Higher is better.
Metric = Callable[[list[Values], list[Values]], float]
#: An answer counts if the original gives it this share of its best probability.
NEAR_TIE = 0.9
RIVALS, POOLED_ROWS = 5, 256
#: With fewer samples than this, nothing can be said of those that were not seen.
ENOUGH_SAMPLES = 8


class Sample(NamedTuple):
    feed: Values
    want: Values
    got: Values


@dataclass(frozen=True)
class Score:
    task: str
    figure: str
    value: float
    #: What other samples may give: `value`, less an allowance for having seen so few. The gate goes by it.
    cautious: float
    #: What the task needs, unless the user asks for another.
    least: float
    samples: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Task(ABC):
    name: str
    figure: str
    least: float

    @property
    def reads(self) -> tuple[str, ...]:
        """The outputs that the figure answers for."""
        return (self.output,) if hasattr(self, "output") else ()

    @abstractmethod
    def score(self, samples: Sequence[Sample]) -> Score | None:
        """None if the samples hold nothing to score."""

    def comparable(self, sample: Sample) -> Sample:
        """The outputs in a form whose values can be compared place by place."""
        return sample

    def distance(self, sample: Sample) -> float:
        """For ranking faults that are too small to move the figure."""
        return 0.0

    def _scored(self, value: float, cautious: float, samples: Sequence[Sample]) -> Score:
        allowed = min(value, cautious) if len(samples) >= ENOUGH_SAMPLES else value
        return Score(self.name, self.figure, float(value), float(allowed), self.least, len(samples))


class Tallied(Task):
    """A figure of counts that add up over the samples. The allowance is one standard error."""

    @abstractmethod
    def tally(self, sample: Sample) -> Array: ...

    @abstractmethod
    def of_counts(self, counts: Array) -> float: ...

    def score(self, samples: Sequence[Sample]) -> Score | None:
        tallies = np.array([self.tally(sample) for sample in samples], float)
        total = tallies.sum(0)
        if not total.any():
            return None
        value = self.of_counts(total)
        without_each = [self.of_counts(rest) if rest.any() else value for rest in total - tallies]
        return self._scored(value, value - np.std(without_each) * np.sqrt(len(samples) - 1), samples)


def _token_mask(feed: Values, rows: Array) -> Array:
    """Which rows of a (batch, token, value) array are not padding."""
    masks = (np.asarray(value) for name, value in feed.items() if "mask" in name.lower())
    mask = next((each for each in masks if each.shape == rows.shape[:-1] and each.any()), None)
    return np.ones(rows.shape[:-1], bool) if mask is None or mask.min() < 0 else mask > 0


@dataclass
class TopAnswer(Task):
    name: str
    figure: str
    least: float
    output: str

    def score(self, samples: Sequence[Sample]) -> Score | None:
        ranked, errors, hits = [], [], []
        are_shares = all(
            each.want[self.output].min() >= 0 and each.want[self.output].max() <= 1 for each in samples
        )

        def near_best(chosen: Array, best: Array) -> Array:
            return chosen >= (best * NEAR_TIE if are_shares else best + np.log(NEAR_TIE))

        for sample in samples:
            want, got = (self._rows(sample.feed, side[self.output]) for side in (sample.want, sample.got))
            hits.append(near_best(want[np.arange(len(want)), got.argmax(1)], want.max(1)))
            rivals = np.argpartition(-want, min(RIVALS, want.shape[1]) - 1)[:, :RIVALS]
            rivals = np.take_along_axis(rivals, np.argsort(-np.take_along_axis(want, rivals, 1)), 1)
            ranked += list(np.take_along_axis(want, rivals, 1))
            errors += list(np.take_along_axis(got - want, rivals, 1))
        # Few samples are close calls, so each is tried with the errors of all the others, in both signs.
        calls, noise = np.array(spread(ranked, POOLED_ROWS)), np.array(spread(errors, POOLED_ROWS))
        picks = (calls[:, None] + np.concatenate([noise, -noise])).argmax(2)
        expected = near_best(np.take_along_axis(calls, picks, 1), calls[:, :1]).mean()
        return self._scored(np.concatenate(hits).mean(), expected, samples)

    def distance(self, sample: Sample) -> float:
        want, got = (self._rows(sample.feed, side[self.output]) for side in (sample.want, sample.got))
        return float(np.take_along_axis(got - want, np.argsort(-want)[:, : 2 * RIVALS], 1).var(1).sum())

    @staticmethod
    def _rows(feed: Values, values: Array) -> Array:
        while values.ndim > 1 and values.shape[-1] == 1:
            values = values[..., 0]
        return np.asarray(values[_token_mask(feed, values)])


@dataclass
class Embedding(Tallied):
    output: str
    name, figure, least = "embedding", "cosine of the pooled vectors", 0.99

    def tally(self, sample: Sample) -> Array:
        want, got = (self._pooled(sample.feed, side[self.output]) for side in (sample.want, sample.got))
        lengths = np.linalg.norm(want, axis=1) * np.linalg.norm(got, axis=1)
        cosines = (want * got).sum(1) / np.where(lengths > 0, lengths, 1)
        return np.array([cosines.sum(), want.any(1).sum()])

    def of_counts(self, counts: Array) -> float:
        return float(min(counts[0] / counts[1], 1.0))

    def distance(self, sample: Sample) -> float:
        return float(np.diff(self.tally(sample))[0])

    @staticmethod
    def _pooled(feed: Values, values: Array) -> Array:
        if values.ndim != 3:
            return values.reshape(len(values) if values.ndim > 1 else 1, -1).astype(float)
        return np.asarray(values.sum(1, float, where=_token_mask(feed, values)[..., None]))

    def comparable(self, sample: Sample) -> Sample:
        want, got = sample.want[self.output], sample.got[self.output]
        if np.shape(want) != np.shape(got) or want.ndim != 3:
            return sample
        is_real = _token_mask(sample.feed, want)[..., None]
        return sample._replace(
            want=sample.want | {self.output: np.where(is_real, want, 0)},
            got=sample.got | {self.output: np.where(is_real, got, 0)},
        )


@dataclass
class Segmenter(Tallied):
    output: str
    #: None for a map of class numbers.
    axis: int | None
    classes: int
    #: For a map of one channel: the value above which a pixel is foreground.
    edge: float = 0.5
    name, figure, least = "segmenter", "mean IoU", 0.90
    #: A class of a few stray pixels says nothing, yet would weigh as much as any.
    SMALLEST_CLASS = 1e-3

    def tally(self, sample: Sample) -> Array:
        want, got = (self._labels(side[self.output]).ravel() for side in (sample.want, sample.got))
        both, first, second = (
            np.bincount(each, minlength=self.classes) for each in (want[want == got], want, got)
        )
        return np.array([both, first + second - both])

    def of_counts(self, counts: Array) -> float:
        seen = counts[1] >= self.SMALLEST_CLASS * counts[1].sum()
        return float(np.mean(counts[0, seen] / counts[1, seen]))

    def _labels(self, values: Array) -> Array:
        if self.axis is None:
            return values.astype(int).clip(0, self.classes - 1)
        return (values > self.edge).astype(int) if values.shape[self.axis] == 1 else values.argmax(self.axis)


@dataclass
class OwnMetric(Task):
    metric: Metric
    least: float
    name = "custom"

    def __post_init__(self) -> None:
        self.figure = getattr(self.metric, "__name__", "metric")

    def score(self, samples: Sequence[Sample]) -> Score | None:
        value = self.metric([each.want for each in samples], [each.got for each in samples])
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"metric {self.figure} must return one number, not {type(value).__name__}")
        return self._scored(value, value, samples)
