"""Score a detector: the F1 of its detections against the float model's."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array
from graphfit.runtimes.placement import Values
from graphfit.validation.tasks import Sample, Tallied

#: A detection is a score above THRESHOLD. The other model has it if its score is within SCORE_SLACK of
#: that, and its box within BOX_SLACK of the box's size.
THRESHOLD, SCORE_SLACK, BOX_SLACK = 0.25, 0.05, 0.1
FEWEST_ANCHORS = 32
#: A logit beyond this is as good as any other, though the background's may reach thousands.
SURE = 10


@dataclass
class Detector(Tallied):
    boxes: str
    scores: str
    #: The fields of an anchor that are scores.
    fields: slice
    #: Whether the scores are logits; whether the first is an objectness that multiplies the rest.
    are_logits: bool = False
    has_objectness: bool = False
    #: Rows of corners, score and class, in an order that rounding may change.
    is_list: bool = False
    name, figure, least = "detector", "F1 of the detections", 0.90

    @property
    def reads(self) -> tuple[str, ...]:
        return self.boxes, self.scores

    def tally(self, sample: Sample) -> Array:
        want, got = self._read(sample.want), self._read(sample.got)
        recalled, confirmed = self._found(want, got), self._found(got, want)
        return np.array([recalled.sum(), recalled.size, confirmed.sum(), confirmed.size])

    def of_counts(self, counts: Array) -> float:
        recall, precision = counts[::2] / np.maximum(counts[1::2], 1)
        return float(2 * recall * precision / (recall + precision)) if recall + precision else 0.0

    def comparable(self, sample: Sample) -> Sample:
        if self.are_logits:
            want, got = (
                side | {self.scores: side[self.scores].clip(-SURE, SURE)}
                for side in (sample.want, sample.got)
            )
            return Sample(sample.feed, want, got)
        if not self.is_list or np.ndim(sample.got[self.boxes]) != 3:
            return sample
        want, got = (side | {self.boxes: np.sort(side[self.boxes], 1)} for side in (sample.want, sample.got))
        return Sample(sample.feed, want, got)

    def distance(self, sample: Sample) -> float:
        if self.is_list:
            return 0.0
        (boxes, scores), (their_boxes, their_scores) = self._read(sample.want), self._read(sample.got)
        shifts = np.abs(boxes - their_boxes).max(1) / _sizes(boxes).clip(min=1e-9) / BOX_SLACK
        doubts = np.abs(scores - their_scores).max(1) / SCORE_SLACK
        return float(
            (np.square([shifts, doubts]).clip(max=100) @ np.maximum(scores, their_scores).max(1)).sum()
        )

    def _read(self, outputs: Values) -> tuple[Array, Array]:
        boxes, scores = by_anchor(outputs[self.boxes])[:, :4], by_anchor(outputs[self.scores])[:, self.fields]
        if self.are_logits:
            scores = (1 + np.tanh(scores / 2)) / 2
        return boxes, scores[:, 1:] * scores[:, :1] if self.has_objectness else scores

    def _found(self, source: tuple[Array, Array], other: tuple[Array, Array]) -> Array:
        (boxes, scores), (their_boxes, their_scores) = source, other
        if self.is_list:
            kept, theirs = scores[:, 0] > THRESHOLD, their_scores[:, 0] > THRESHOLD - SCORE_SLACK
            sizes = np.abs(boxes[kept, 2:] - boxes[kept, :2]).max(1, keepdims=True)
            close = np.abs(boxes[kept, None] - their_boxes[theirs]).max(2) <= BOX_SLACK * sizes
            return np.asarray((close & (np.abs(scores[kept, 1:] - their_scores[theirs, 1]) < 0.5)).any(1))
        anchors, classes = np.nonzero(scores > THRESHOLD)
        sizes = _sizes(boxes[anchors])
        close = np.abs(boxes[anchors] - their_boxes[anchors]).max(1) <= BOX_SLACK * sizes
        return np.asarray(close & (their_scores[anchors, classes] > THRESHOLD - SCORE_SLACK))


def _sizes(boxes: Array) -> Array:
    sizes = boxes[:, 2:].max(1)
    # Offsets from an anchor box have no size of their own.
    return np.asarray(np.abs(boxes).max(1).clip(min=1) if (sizes < 0).any() else sizes)


def by_anchor(values: Array) -> Array:
    """A row for each anchor. There are more anchors than fields."""
    rows = values.swapaxes(-1, -2) if values.shape[-1] > values.shape[-2] else values
    return rows.reshape(-1, rows.shape[-1])


def find_detector(
    expected: Sequence[Values], is_asked: bool, concatenated: Container[str]
) -> Detector | None:
    """From the original's outputs: boxes and scores in one table, or in two that have the same anchors."""
    tables = {
        name: np.concatenate([by_anchor(outputs[name]) for outputs in expected])
        for name, value in expected[0].items()
        if np.ndim(value) == 3
        and value.dtype.kind == "f"
        and max(value.shape[1:]) >= (1 if is_asked else FEWEST_ANCHORS)
        and all(outputs[name].shape == value.shape for outputs in expected)
    }
    # Boxes from 0 to 1 look like more scores, unless the graph shows that they are another thing.
    joined = (
        _joined(name, table)
        for name, table in tables.items()
        if is_asked or name in concatenated or not _are_shares(table[:, :4]).all()
    )
    return next(filter(None, joined), None) or _apart(tables)


def _are_shares(table: Array) -> Array:
    return np.asarray((table.min(0) >= 0) & (table.max(0) <= 1))


def _joined(name: str, table: Array) -> Detector | None:
    shares = _are_shares(table[:, 4:])
    if not shares[:1].any() or np.allclose(table.sum(1), 1, atol=1e-2):
        return None
    if len(shares) == 2 and np.array_equal(table[:, 5], table[:, 5].round()):
        return Detector(name, name, slice(4, 6), is_list=True)
    if table[:, 2:4].min() < 0:
        return None
    # Mask coefficients or key points may follow the scores.
    fields = slice(4, 4 + int(np.append(shares, False).argmin()))
    scores = table[:, fields]
    # Under an objectness, the background too has a likely class.
    has_objectness = scores.shape[1] > 1 and np.median(scores[:, 1:].max(1)) > THRESHOLD > 10 * np.median(
        scores[:, 0]
    )
    return Detector(name, name, fields, has_objectness=bool(has_objectness))


def _apart(tables: dict[str, Array]) -> Detector | None:
    pairs = [
        (boxes, scores)
        for boxes, first in tables.items()
        for scores, second in tables.items()
        if boxes != scores
        and len(first) == len(second)
        and first.shape[1] >= 4
        # Key points may follow the box where there is one class.
        and (first.shape[1] == 4 or second.shape[1] == 1)
    ]
    if not pairs:
        return None
    boxes, scores = pairs[0]
    return Detector(boxes, scores, slice(None), are_logits=not _are_shares(tables[scores]).all())
