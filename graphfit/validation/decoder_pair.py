"""Set a decoder beside its original, also where `--static-cache` has changed its interface."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from graphfit.decoding.decoder import Decoder, recognise
from graphfit.decoding.static_cache import prefill_path, with_static_cache
from graphfit.decoding.stream import Runnable
from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.formats.named_sizes import open_axes
from graphfit.graph import Model
from graphfit.preprocessing.feeds import DataSource
from graphfit.shapes import SharedDim
from graphfit.validation.generation import RECORDED_STEPS, Generator
from graphfit.validation.pairing import Pair, make_pair
from graphfit.validation.sources import path_of

Shapes = dict[str, tuple[int, ...]]


def decoder_pair(
    original: Model,
    fixed: Model,
    shapes: Shapes,
    ids: Sequence[int] | None,
    data: DataSource | None,
    stack: ExitStack,
) -> tuple[Pair, DataSource | None] | None:
    """The pair, and the samples on which to compare single steps. None if the original is no decoder."""
    decoder, own = recognise(original), recognise(fixed)
    if decoder is None:
        if ids:
            raise InputError(
                f"{original.name}: --tokens is for a decoder with a cache of past keys and values"
            )
        return None
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="graphfit-")))
    if own is None or own.present != "new" or decoder.present == "new":
        pair = make_pair(original, fixed, shapes, None)
        pair.generator = Generator(pair.original, path_of(original), decoder, [pair.fixed], ids, data)
        is_recorded = bool(ids) and data is None
    else:
        pair = Pair(_converted(original, decoder, Runnable(fixed, own, dict), shapes, folder), fixed)
        prefill = prefill_path(path_of(fixed))
        forms = [load(prefill), fixed] if prefill.is_file() else [fixed]
        pair.generator, is_recorded = Generator(original, path_of(original), decoder, forms, ids, data), True
    recorded = (
        pair.generator.record(pair.original, folder / "samples", RECORDED_STEPS) if is_recorded else data
    )
    return pair, recorded


def _converted(original: Model, decoder: Decoder, fixed: Runnable, shapes: Shapes, folder: Path) -> Model:
    """The original with the fixed model's interface and none of its rewrites."""
    named: Shapes = {
        SharedDim(name): (fixed.inputs[tensor.name].dim(axis),)
        for tensor in original.graph.inputs
        if tensor.name in fixed.inputs
        for axis, name in open_axes(tensor).items()
        if name
    }
    sizes = named | shapes, fixed.room or 2, fixed.count, not fixed.has_past
    model = with_static_cache(path_of(original), original, decoder, *sizes)
    return load(model.dialect.write(model, folder / "original.onnx")[0], name=original.name)
