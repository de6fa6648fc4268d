"""Two forms of one model: what to feed each, and how to read one's outputs as the other's."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from graphfit.errors import InputError
from graphfit.graph import Model
from graphfit.graph.survey import is_quantized
from graphfit.preprocessing.discovery import discover
from graphfit.preprocessing.feeds import DataSource, load_data, translate_feed
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.image_input import image_inputs
from graphfit.runtimes.placement import Values
from graphfit.shapes import ShapeArguments
from graphfit.validation.feeds import CannotFeed, Feed, main_sizes, plan_feeds, trial_count, typical_feeds
from graphfit.validation.generation import Generator
from graphfit.validation.interface import interface_changes
from graphfit.validation.metrics import dequantized
from graphfit.validation.rubric import TaskChoice
from graphfit.validation.sources import sized_like
from graphfit.validation.specs import input_specs

DEFAULT_SAMPLES = 16
#: A share of right answers needs more samples than a test of equality does.
SCORED_SAMPLES = 64
RANDOM_SAMPLES = 4


@dataclass
class Pair:
    """Both have the input shapes that they will be run with."""

    original: Model
    fixed: Model
    tail: Model | None = None
    #: The original's feeds and the fixed model's, or None where the same generated ones serve both.
    feeds: tuple[list[Feed], list[Values]] | None = None
    has_real_data: bool = False
    task: TaskChoice | None = None
    generator: Generator | None = None  # For a decoder.
    warnings: list[str] = field(default_factory=list)
    #: The original with the interface that `fix` was asked for, and what undoes that in feeds and outputs.
    pinned: Model | None = None
    restore: list[Callable[[Values], Values]] = field(default_factory=list)
    restore_outputs: list[Callable[[Values], Values]] = field(default_factory=list)

    def original_feed(self, label: str, values: Values) -> Feed:
        for add in self.restore:
            values = add(values)
        return Feed(label, values)

    @property
    def was_quantized(self) -> bool:
        return is_quantized(self.fixed) and not is_quantized(self.original)

    @property
    def has_new_preprocessing(self) -> bool:
        return _has_preprocessing(self.fixed) and not _has_preprocessing(self.original)

    @property
    def may_change_interface(self) -> bool:
        return self.has_new_preprocessing or self.was_quantized or self.tail is not None

    def as_originals(self, outputs: Values) -> Values:
        outputs = self._unquantized(outputs)
        for undo in self.restore_outputs:
            outputs = undo(outputs)
        return outputs

    def _unquantized(self, outputs: Values) -> Values:
        """Quantising a model may rename its outputs, and make them integers."""
        old, new = self.original.graph.outputs, self.fixed.graph.outputs
        if not self.was_quantized or len(old) != len(new):
            return outputs
        by_name = {tensor.name: tensor for tensor in new}
        converted = {}
        for before, placed in zip(old, new, strict=True):
            after = by_name.get(before.name, placed)
            if after.name in outputs:
                value = outputs[after.name]
                is_scaled = before.is_float and after.quantization
                converted[before.name] = (
                    np.asarray(dequantized(value, after.quantization), before.dtype) if is_scaled else value
                )
        return converted


def _has_preprocessing(model: Model) -> bool:
    return any(discover(model, image).original for image in image_inputs(model))


def make_pair(original: Model, fixed: Model, shapes: ShapeArguments | None, tail: Model | None) -> Pair:
    if original.format != fixed.format:
        raise InputError(
            f"{original.name} is {original.format} and {fixed.name} is {fixed.format}; they need one format"
        )
    # Each takes the sizes that the other has fixed, or that --shape gave.
    sized = sized_like(original, fixed, shapes)
    return Pair(sized, sized_like(fixed, sized), tail)


def choose_feeds(pair: Pair, data: DataSource | None, frames: FrameSettings | None, lossy: bool) -> None:
    original, fixed = pair.pinned or pair.original, pair.fixed
    if data is not None:
        loaded = load_data(
            fixed, data, frames, original=original, limit=SCORED_SAMPLES if lossy else DEFAULT_SAMPLES
        )
        labelled = [
            pair.original_feed(f"sample {number}", feed)
            for number, feed in enumerate(loaded.original_feeds, 1)
        ]
        pair.feeds, pair.has_real_data = (labelled, loaded.feeds), True
        pair.warnings += loaded.warnings
        return
    is_unchanged = not any("input" in change for change in interface_changes(original, fixed))
    if is_unchanged and not lossy and not pair.may_change_interface and not pair.restore:
        return
    if lossy:
        pair.warnings.append("the error was measured on random inputs; give --data for a figure that counts")
    # Made for the fixed model, whose inputs are the narrower: every byte is a float, but not the reverse.
    specs = input_specs(fixed)
    try:
        own = (
            typical_feeds(specs, RANDOM_SAMPLES)
            if lossy
            else plan_feeds(specs, trial_count(fixed), main_sizes(specs)[0])
        )
    except CannotFeed:
        return  # The reference meets the same obstacle, and reports it.
    translated = [
        pair.original_feed(feed.label, translate_feed(feed.values, fixed, original)) for feed in own
    ]
    pair.feeds = translated, [feed.values for feed in own]
