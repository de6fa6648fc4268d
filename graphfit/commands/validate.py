"""Check a rewritten or quantised model against its original, on the CPU and on the target."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from graphfit.decoding.prompt import Tokens, read_tokens
from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.fixing.interface.layout import layout_named
from graphfit.fixing.interface.requested import change_tensors
from graphfit.fixing.request import Interface
from graphfit.formats import ModelSource, name_of
from graphfit.formats.inputs import concerning
from graphfit.preprocessing.feeds import DataSource
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.rewrite.editor import Editor
from graphfit.runtimes.devices import parse_device
from graphfit.runtimes.toolchain import DEFAULT_TIMEOUT_S, check_timeout
from graphfit.shapes import DimArguments, ShapeArguments, parse_shapes
from graphfit.validation.checks import Request, validate_pair
from graphfit.validation.decoder_pair import decoder_pair
from graphfit.validation.gate import (
    DEFAULT_COSINE,
    DEFAULT_SQNR_DB,
    Thresholds,
)
from graphfit.validation.pairing import Pair, choose_feeds, make_pair
from graphfit.validation.result import ValidateResult
from graphfit.validation.rubric import TaskChoice
from graphfit.validation.sources import models_on_disk, reshaped
from graphfit.validation.tasks import Metric


def validate(
    original: ModelSource,
    fixed: ModelSource,
    target: StrPath,
    *,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    data: DataSource | None = None,
    frames: FrameSettings | None = None,
    tail: "ModelSource | None" = None,
    pin: Mapping[str, Any] | None = None,
    int32_inputs: bool = False,
    input_layout: str | None = None,
    output_layout: str | None = None,
    tokens: Tokens = None,
    device: str | None = None,
    delegate: str | None = None,
    options: Mapping[str, str] | None = None,
    strict: bool = False,
    run: bool = True,
    approximate: bool = False,
    min_cosine: float | None = None,
    min_sqnr: float | None = None,
    min_top1: float | None = None,
    max_error: float | None = None,
    task: str | None = None,
    metric: Metric | None = None,
    min_score: float | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
) -> ValidateResult:
    """Compare the models' outputs, and prove where `fixed` really runs.

    They must agree up to rounding, unless `fixed` is a quantised form of `original`, `approximate` is
    set or a threshold is given. `tail` to `output_layout` repeat what `fix` was asked. With `data`,
    the model is also scored at its `task`, or by `metric(expected, actual)`, which must reach `min_score`.
    """
    check_timeout(timeout)
    where, sizes = parse_device(device), parse_shapes(shapes, dims)
    is_gated = approximate or any(each is not None for each in (min_cosine, min_sqnr, min_top1, min_score))
    if data is None and (task or metric or min_score is not None):
        raise InputError("a model is scored at its task only on real inputs; give --data")
    cosine = DEFAULT_COSINE if min_cosine is None else min_cosine
    thresholds = Thresholds(
        cosine, DEFAULT_SQNR_DB if min_sqnr is None else min_sqnr, min_top1, max_error, min_score
    )
    request = Request(
        target, where, delegate, options, strict, run, frames.samples if frames else None, timeout
    )
    layouts = layout_named(input_layout, "--input-layout"), layout_named(output_layout, "--output-layout")
    asked = Interface(None, pin or {}, int32_inputs, *layouts)
    ids = read_tokens(tokens)
    with ExitStack() as stack:
        olds, news = models_on_disk(original, stack), models_on_disk(fixed, stack)
        if olds.keys() != news.keys():
            raise InputError(f"{name_of(original)} and {name_of(fixed)} do not hold the same models")
        second = None if tail is None else next(iter(models_on_disk(tail, stack).values()))
        results = []
        for member, old in olds.items():
            # In a bundle, a shape goes to the models that have that input.
            own = concerning(sizes, old.graph.inputs) if member else sizes
            found = None if second or pin else decoder_pair(old, news[member], own, ids, data, stack)
            pair, samples = found or (make_pair(old, news[member], own, second), data)
            if asked != Interface():
                _change_original(pair, asked, own)
            lossy = is_gated or pair.was_quantized
            choose_feeds(pair, samples, frames, lossy)
            pair.task = None if data is None else TaskChoice(task, metric, min_score)
            results.append(validate_pair(pair, request, thresholds, lossy))
    return results[0] if "" in olds else ValidateResult.of_bundle(results)


def _change_original(pair: Pair, asked: Interface, shapes: ShapeArguments) -> None:
    frozen = {
        tensor.name: tensor.dims
        for tensor in pair.original.graph.inputs
        if tensor.name in pair.original.frozen and tensor.is_static
    }
    pair.pinned = reshaped(pair.original, {**shapes, **frozen})
    # Built-in preprocessing states its own layout.
    wanted = replace(asked, input_layout=None) if pair.has_new_preprocessing else asked
    changes = change_tensors(Editor(pair.pinned), wanted)
    pair.restore = [change.original_feed for change in reversed(changes)]
    pair.restore_outputs = [change.original_outputs for change in reversed(changes)]
