"""Seeded inputs that are chosen to expose a wrong rewrite."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphfit.graph import Array, Model, Unknown
from graphfit.shapes import format_shape
from graphfit.validation.specs import InputSpec

#: The most telling first, since a heavy model gets only the first few. Values that are all
#: negative show zero padding, and wide ones a lost clamp.
RANGES = ((-1, 1), (0, 255), (-4, -1), (-4, 4), (0, 1), (-20, 20), (-2, 2), (-8, 8))
SPECIAL_VALUES: dict[str, Callable[[Array], Array]] = {
    "whole numbers from 0 to 255": lambda unit: np.floor((unit + 1) * 128).clip(0, 255),
    "masks of 0 and 1": lambda unit: unit > 0,
    "inputs from -1000 to 1000": lambda unit: unit * 1000,
}
FLOATS = ("float16", "float32", "float64")
FEWEST_TRIALS = 2
#: Work is counted in multiply-accumulates; an element written and a node launched are priced in them.
WORK_BUDGET, ELEMENT_WORK, NODE_WORK, UNKNOWN_NODE_WORK = 4e9, 20, 2e4, 4e6
SLOWER_KERNELS = 2  # LiteRT's built-in ones, against ONNX Runtime's.
HELD_BYTES = 2**28  # Of the inputs and outputs of all trials, which are kept until the end.
MOST_ELEMENTS = 2**23
LARGEST_INPUT = 2**28
SEQUENCE_LENGTH = 3
WORDS = np.array(["", "a", "cat", "Cat", "two words", "7"], dtype=object)


@dataclass(frozen=True)
class Sizes:
    """Values for the dynamic axes."""

    batch: int
    other: int
    #: Added for each later axis, so that swapped axes show.
    step: int = 0
    #: Prefer the size that a TFLite file holds, unless it is the placeholder 1.
    as_stored: bool = False


#: Tried in turn until the original runs. Many models need a multiple of their total stride.
MAIN_SIZES = (
    *(Sizes(2, 32), Sizes(1, 32), Sizes(2, 2), Sizes(1, 64), Sizes(1, 224), Sizes(1, 256), Sizes(1, 512)),
    *(Sizes(1, 640), Sizes(1, 4096), Sizes(1, 16000), Sizes(32, 32), Sizes(3, 3), Sizes(4, 4), Sizes(1, 1)),
)


@dataclass(frozen=True)
class Feed:
    label: str
    values: dict[str, Any]


class CannotFeed(Exception):
    """No values can be made up for some input. The message says why."""


def trial_count(model: Model) -> int:
    """Fewer trials for a heavier model. It depends on the graph alone, never on the clock."""
    work = 1.0
    for node in model.walk():
        cost = UNKNOWN_NODE_WORK
        with suppress(Unknown):
            cost = model.dialect.macs(node) + ELEMENT_WORK * sum(each.size for each in node.outputs if each)
        work += NODE_WORK + cost
    budget = WORK_BUDGET / (SLOWER_KERNELS if model.format == "tflite" else 1)
    held = sum(
        each.nbytes for each in (*model.graph.inputs, *model.graph.outputs) if each.is_static and each.dtype
    )
    return max(FEWEST_TRIALS, min(len(RANGES), int(budget / work), HELD_BYTES // max(held, 1)))


def make_feed(
    specs: Sequence[InputSpec],
    trial: int,
    sizes: Sizes = MAIN_SIZES[0],
    override: bool = False,
    tame: bool = False,
) -> Feed:
    """`override` also feeds inputs that have defaults. `tame` keeps to values that nearly any model takes."""
    rng = np.random.default_rng(trial)
    values: dict[str, Any] = {}
    flags = 0
    for spec in specs:
        if spec.has_default and not override:
            continue
        shape = concrete_shape(spec, sizes)
        if spec.is_sequence:
            values[spec.name] = [_sample(spec, shape, trial, tame, rng) for _ in range(SEQUENCE_LENGTH)]
            continue
        values[spec.name] = _sample(spec, shape, trial, tame, rng)
        if _is_flag(spec):
            values[spec.name][...] = trial >> flags % 3 & 1  # Counting in binary reaches every mix of three.
            flags += 1
    low, high = (0, 1) if tame else RANGES[trial % len(RANGES)]
    notes = [f"inputs from {low} to {high}"] + ["defaults overridden"] * override
    notes += [
        f"{spec.name}={format_shape(concrete_shape(spec, sizes))}"
        for spec in specs
        if spec.is_dynamic and spec.name in values
    ]
    return Feed(", ".join(notes), values)


def concrete_shape(spec: InputSpec, sizes: Sizes) -> tuple[int, ...]:
    if spec.dtype is None:
        raise CannotFeed(f"input '{spec.name}' is not a tensor or a sequence of tensors")

    def chosen(axis: int) -> int:
        if axis in spec.batch_axes:
            return sizes.batch
        stored = spec.stored_shape[axis] if spec.stored_shape else 1
        return (stored if sizes.as_stored and stored > 1 else sizes.other) + axis * sizes.step

    declared = (None, None) if spec.shape is None else spec.shape
    shape = tuple(chosen(axis) if size is None else size for axis, size in enumerate(declared))
    if math.prod(shape) > LARGEST_INPUT:
        raise CannotFeed(f"input '{spec.name}' ({format_shape(shape)}) is too large to make up values for")
    return shape


def _is_flag(spec: InputSpec) -> bool:
    return spec.dtype == np.bool_ and not spec.is_dynamic and math.prod(filter(None, spec.shape or ())) == 1


def _sample(
    spec: InputSpec, shape: tuple[int, ...], trial: int, tame: bool, rng: np.random.Generator
) -> Array:
    assert spec.dtype is not None
    dtype = spec.dtype
    if dtype.kind in "OSU":
        return np.array(rng.choice(WORDS, shape), dtype=object)
    if dtype.kind == "b":
        return np.array(rng.random(shape) < 0.5)
    # A number that the model tests for, such as a sample rate, picks a branch that chance never would.
    turn = trial % (len(spec.landmarks) + 1)
    if math.prod(shape) == 1 and turn < len(spec.landmarks) and not spec.has_default:
        return np.full(shape, spec.landmarks[turn]).astype(dtype)
    if dtype.kind in "iu":
        low, high = _integer_range(spec, trial, tame)
        # In an unsigned type, a negative value wraps round to the top of the range.
        return np.array(rng.integers(low, high, shape, endpoint=True)).astype(dtype)
    bottom, top = (0.5, 1.5) if spec.sets_size else (0, 1) if tame else RANGES[trial % len(RANGES)]
    values: Array = np.array(rng.random(shape, np.float64 if dtype == np.float64 else np.float32))
    values *= top - bottom
    values += bottom
    return values.astype(dtype, copy=False)


def _integer_range(spec: InputSpec, trial: int, tame: bool) -> tuple[int, int]:
    assert spec.dtype is not None
    limits = np.iinfo(spec.dtype)
    if tame:
        return trial % 2, 1
    if spec.sets_size:
        return 1, 2 + trial % 4
    if spec.index_limit:
        # ONNX counts a negative index from the end. Where the runtime does not, that trial is dropped.
        from_end = trial % 4 == 2 and limits.min < 0
        return max(-spec.index_limit, limits.min) if from_end else 0, min(spec.index_limit - 1, limits.max)
    if spec.quantization or limits.bits == 8:
        middle = (limits.min + limits.max + 1) // 2
        zero = spec.quantization.zero_points[0] if spec.quantization else middle
        near_zero = (max(limits.min, zero - 8), min(limits.max, zero + 8))
        return ((limits.min, limits.max), near_zero, (limits.min, middle), (middle, limits.max))[trial % 4]
    if trial == 0 or ("mask" in spec.name.casefold() and trial < 4):
        return 0, 1
    return RANGES[trial % len(RANGES)]


def _special_feeds(specs: Sequence[InputSpec], sizes: Sizes) -> Iterator[Feed]:
    """Whole numbers and masks meet thresholds exactly, and large values overflow."""
    for number, (label, convert) in enumerate(SPECIAL_VALUES.items(), 1):
        values = make_feed(specs, number * len(RANGES), sizes).values  # From -1 to 1.
        floats = {
            spec.name: np.asarray(convert(values[spec.name]), spec.dtype)
            for spec in specs
            if spec.dtype in FLOATS and spec.name in values and not (spec.is_sequence or spec.sets_size)
        }
        if floats:
            yield Feed(label, values | floats)


def plan_feeds(specs: Sequence[InputSpec], count: int, sizes: Sizes, tame: bool = False) -> list[Feed]:
    """`count` ranges of values; then special ones, overridden defaults, and other dynamic sizes."""
    count = max(count, 2 ** min(3, sum(map(_is_flag, specs)))) if specs else 1
    feeds = [make_feed(specs, trial, sizes, tame=tame) for trial in range(count)]
    if count >= len(RANGES) and not tame:
        feeds += _special_feeds(specs, sizes)
    if any(spec.has_default for spec in specs):
        feeds += [make_feed(specs, trial, sizes, True, tame) for trial in (0, 4, 3, 1)[: max(2, count // 2)]]
    if any(spec.is_dynamic for spec in specs):
        uneven = replace(sizes, step=32 if sizes.other >= 32 else 1)
        others = (replace(sizes, batch=sizes.batch + 1), uneven, *(Sizes(n, n) for n in (3, 2, 10, 1)))
        extra = {
            feed.label: feed
            for each in _affordable(specs, others)
            for feed in [make_feed(specs, 0, each, tame=tame)]
        }
        extra.pop(feeds[0].label, None)
        feeds += list(extra.values())[: max(2, count - 2)]
    return feeds


def typical_feeds(specs: Sequence[InputSpec], count: int) -> list[Feed]:
    """Values within the range that a quantised model was calibrated for, rather than ones that stress it."""
    sizes, feeds = main_sizes(specs)[0], []
    for number in range(count):
        # Every eighth trial has the first range, with another seed.
        values = make_feed(specs, number * len(RANGES), sizes).values
        for spec in specs:
            if spec.calibrated and spec.name in values and values[spec.name].dtype.kind == "f":
                low, high = spec.calibrated
                values[spec.name] = np.asarray(low + (values[spec.name] + 1) * ((high - low) / 2), spec.dtype)
        feeds.append(Feed(f"random input {number + 1}", values))
    return feeds


def main_sizes(specs: Sequence[InputSpec]) -> list[Sizes]:
    """The sizes to try, without those that give the same shapes as an earlier one."""
    distinct: dict[object, Sizes] = {}
    stored = [Sizes(1, 32, as_stored=True)] * any(spec.stored_shape for spec in specs)
    for sizes in _affordable(specs, [*stored, *MAIN_SIZES]):
        distinct.setdefault(tuple(concrete_shape(spec, sizes) for spec in specs), sizes)
    return list(distinct.values()) or [MAIN_SIZES[-1]]


def _affordable(specs: Sequence[InputSpec], choices: Sequence[Sizes]) -> Iterator[Sizes]:
    for sizes in choices:
        with suppress(CannotFeed):
            if all(
                math.prod(concrete_shape(spec, sizes)) <= MOST_ELEMENTS for spec in specs if spec.is_dynamic
            ):
                yield sizes
