"""How one model's outputs are measured: whole, by their parts, and at the model's task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfit.errors import InputError
from graphfit.graph import Model
from graphfit.runtimes.placement import Values
from graphfit.validation.metrics import OutputError, measure
from graphfit.validation.parts import parts_of
from graphfit.validation.recognition import Recognizer
from graphfit.validation.tasks import ENOUGH_SAMPLES, Metric, OwnMetric, Sample, Score, Task

HAVE_NO_TOP_ANSWER = ("detector", "embedding")


@dataclass(frozen=True)
class TaskChoice:
    """Given where the inputs are real. With neither field, the task is recognised."""

    name: str | None = None
    metric: Metric | None = None
    least: float | None = None

    def __post_init__(self) -> None:
        if self.name and self.metric:
            raise InputError("give a task or a metric, not both")
        if self.metric and self.least is None:
            raise InputError("a metric of your own needs min_score, the least that passes")


class Rubric:
    """It reads all that it needs of the model at once."""

    def __init__(self, model: Model, choice: TaskChoice | None = None) -> None:
        self._is_needed = choice is not None and choice.least is not None
        self._axis = 1 if model.format == "onnx" else -1
        self.parts = {each.name: found for each in model.graph.outputs if (found := parts_of(each))}
        self._recognizer = Recognizer(model, choice.name) if choice and not choice.metric else None
        self.task: Task | None = (
            OwnMetric(choice.metric, choice.least or 0) if choice and choice.metric else None
        )

    def recognize(self, expected: Iterable[Values]) -> None:
        """Settle the task, once, from all of the original's outputs in real values."""
        if self._recognizer:
            self.task, self._recognizer = self._recognizer.task(list(expected)), None
            if self.task is None and self._is_needed:
                raise InputError("--min-score: the model's task is not known; name it with --task")

    def measure(self, samples: Sequence[Sample]) -> tuple[tuple[OutputError, ...], Score | None]:
        errors = self._outputs(samples)
        is_sound = errors and not any(error.mismatch for error in errors)
        score = self.task.score(samples) if self.task and is_sound else None
        if self.task is None or score is None:
            return errors, None
        alike = list(map(self.task.comparable, samples))
        if alike[0] is not samples[0]:
            errors = self._outputs(alike)
        if score.samples >= ENOUGH_SAMPLES:
            errors = tuple(
                _with_overall(each, alike) if each.name in self.task.reads else each for each in errors
            )
        return errors, score

    def _outputs(self, samples: Sequence[Sample]) -> tuple[OutputError, ...]:
        names = dict.fromkeys(name for sample in samples for name in sample.want)
        return tuple(self._output(name, [each for each in samples if name in each.want]) for name in names)

    def distances(self, samples: Sequence[Sample]) -> tuple[float, float]:
        """Two measures that grow smoothly with the errors: of what the task reads, and of all outputs."""
        alike = list(map(self.task.comparable, samples)) if self.task else samples
        outputs = self._outputs(alike)
        noise = sum(10 ** (-each.sqnr_db / 10) for output in outputs for each in output.parts or [output])
        is_comparable = not any(output.mismatch for output in outputs)
        return sum(map(self.task.distance, samples)) if self.task and is_comparable else 0.0, noise

    def _output(self, name: str, samples: Sequence[Sample]) -> OutputError:
        pairs = [(each.want[name], each.got[name]) for each in samples]
        error, parts = measure(name, pairs, self._axis), self.parts.get(name)
        if self.task and self.task.name in HAVE_NO_TOP_ANSWER:
            error = replace(error, top1=None)
        if parts is None or error.mismatch or any(np.shape(want) != parts.origins.shape for want, _ in pairs):
            return error
        found = []
        for index, part in enumerate(parts.names):
            # All samples at once: one may hold a single value of a part, or only zeros.
            places = parts.origins == index
            want, got = (np.concatenate([pair[side][places] for pair in pairs]) for side in (0, 1))
            if want.any():
                found.append(replace(measure(part, [(want, got)]), top1=None))
        return replace(error, parts=tuple(found))


def _with_overall(error: OutputError, samples: Sequence[Sample]) -> OutputError:
    """One close call may halve a probability, with no fault in the model."""
    overall = measure(
        error.name,
        [([each.want[error.name] for each in samples], [each.got[error.name] for each in samples])],
    )
    return replace(error, overall=(overall.cosine, overall.sqnr_db))
