"""Tell what a model is for, from the end of its graph and from what it returns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphfit.errors import InputError
from graphfit.graph import Array, Model, Tensor
from graphfit.graph.survey import has_weights
from graphfit.preprocessing.contract import choice
from graphfit.runtimes.placement import Values
from graphfit.validation.detection import find_detector
from graphfit.validation.parts import JOINS, KEEP_ORDER, TRANSPOSES
from graphfit.validation.tasks import Embedding, Segmenter, Task, TopAnswer

TASKS = ("classifier", "detector", "segmenter", "embedding", "decoder", "none")
CHOOSERS = ("Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "ARG_MAX")
RESIZES = ("Resize", "Upsample", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
VECTOR_NAME = re.compile("embed|hidden|feature|pool", re.IGNORECASE)
NUMBERS_NAME = re.compile("landmark|regress|coord|box|point|depth|state|present", re.IGNORECASE)
#: A last layer of one of these widths gives a vector rather than classes.
VECTOR_WIDTHS = (128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048)
SMALLEST_VOCABULARY, SHORTEST_VECTOR, SMALLEST_MAP, MOST_SEGMENTS = 4096, 64, 32, 256


@dataclass(frozen=True)
class Ending:
    """What computes an output last, apart from a bias and from nodes that only move values."""

    name: str
    op: str
    is_linear: bool

    @property
    def chooses(self) -> bool:
        return self.op in CHOOSERS


def _ending(output: Tensor) -> Ending:
    node = output.producer
    while node is not None:
        live = [tensor for tensor in node.reads() if not tensor.is_constant]
        is_passed = (
            node.op in KEEP_ORDER or node.op in TRANSPOSES or (node.op in ("Add", "ADD") and len(live) == 1)
        )
        if not is_passed or not live:
            return Ending(output.name, node.op, has_weights(node))
        node = live[0].producer
    return Ending(output.name, "", False)


class Recognizer:
    """It reads all that it needs of the model at once. `asked` is the user's word for the task."""

    def __init__(self, model: Model, asked: str | None = None) -> None:
        self._model_name = model.name
        self._asked = asked and choice(asked, TASKS, "--task")
        self._endings = [_ending(output) for output in model.graph.outputs]
        self._channel_axis = 1 if model.format == "onnx" else -1
        self._reads_tokens = any(each.type_name in ("int32", "int64") for each in model.graph.inputs)

    def task(self, expected: Sequence[Values]) -> Task | None:
        """`expected` holds the original's outputs for each sample, in real values."""
        asked = self._asked
        joined = {each.name for each in self._endings if each.op in JOINS}
        may_detect = asked == "detector" or not (asked or self._reads_tokens)
        if may_detect and (detector := find_detector(expected, bool(asked), joined)):
            return detector
        finders: dict[str, Callable[[Ending, list[Array]], Task | None]] = {
            "decoder": self._decoder,
            "segmenter": self._segmenter,
            "embedding": self._embedding,
            "classifier": self._classifier,
        }
        for ending in self._endings:
            values = [outputs.get(ending.name) for outputs in expected]
            arrays = [each for each in values if isinstance(each, np.ndarray) and each.size > 1]
            if len(arrays) < len(values) or arrays[0].dtype.kind not in "fiu":
                continue
            for name, finder in finders.items():
                if asked in (None, name) and (task := finder(ending, arrays)):
                    return task
        if asked not in (None, "none"):
            raise InputError(f"--task {asked}: no output of {self._model_name} has the form of a {asked}'s")
        return None

    def _decoder(self, ending: Ending, values: list[Array]) -> Task | None:
        first = values[0]
        has_cache = any("present" in each.name for each in self._endings)
        is_likely = first.shape[-1] >= SMALLEST_VOCABULARY or (has_cache and "logits" in ending.name)
        if first.dtype.kind == "f" and (
            self._asked or (self._reads_tokens and is_likely and first.ndim <= 3)
        ):
            return TopAnswer("decoder", "next-token agreement", 0.90, ending.name)
        return None

    def _segmenter(self, ending: Ending, values: list[Array]) -> Task | None:
        first, axis = values[0], self._channel_axis
        if first.ndim < 3 or (not self._asked and sorted(first.shape)[-2] < SMALLEST_MAP):
            return None
        low, high = min(each.min() for each in values), max(each.max() for each in values)
        if first.dtype.kind != "f":
            is_map = (self._asked or ending.chooses) and low >= 0 and high < MOST_SEGMENTS
            return Segmenter(ending.name, None, MOST_SEGMENTS) if is_map else None
        if first.ndim != 4:
            return None
        channels = first.shape[axis]
        # One or three channels may as well be a picture.
        is_head = (ending.is_linear or ending.op in RESIZES) and len(self._endings) == 1
        is_likely = (ending.chooses and (channels != 3 or "max" in ending.op.lower())) or (
            is_head and channels not in (1, 3) and channels <= MOST_SEGMENTS
        )
        if self._asked or (is_likely and not VECTOR_NAME.search(ending.name)):
            return Segmenter(ending.name, axis, max(channels, 2), 0.5 if low >= 0 else 0.0)
        return None

    def _embedding(self, ending: Ending, values: list[Array]) -> Task | None:
        first = values[0]
        is_vector = first.ndim in (2, 3) and first.shape[-1] >= SHORTEST_VECTOR and not ending.chooses
        if VECTOR_NAME.search(ending.name):
            is_likely = True
        elif ending.is_linear:
            is_likely = first.ndim == 2 and first.shape[-1] in VECTOR_WIDTHS and "logit" not in ending.name
        else:
            is_likely = first.shape[-1] in VECTOR_WIDTHS and not NUMBERS_NAME.search(ending.name)
        return (
            Embedding(ending.name)
            if first.dtype.kind == "f" and (self._asked or (is_vector and is_likely))
            else None
        )

    def _classifier(self, ending: Ending, values: list[Array]) -> Task | None:
        first = values[0]
        is_row = first.ndim <= 2 or max(first.shape[1:]) * len(first) == first.size
        is_sequence = first.ndim == 3 and (self._reads_tokens or "max" in ending.op.lower())
        is_head = ending.chooses or ending.is_linear or (first.ndim == 2 and "Pool" in ending.op)
        is_likely = is_head and (is_row or is_sequence) and not NUMBERS_NAME.search(ending.name)
        if first.dtype.kind == "f" and (self._asked or is_likely):
            return TopAnswer("classifier", "top-1 agreement", 0.95, ending.name)
        return None
