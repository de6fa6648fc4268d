"""Samples for a decoder, from tokens: what it is fed as it reads them, with its own cache."""

from collections.abc import Sequence
from pathlib import Path

from graphfit.decoding.decoder import recognise
from graphfit.decoding.stream import Runnable
from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.graph import Model
from graphfit.preprocessing.feeds import DataSource
from graphfit.validation.generation import Generator

SAMPLES, MOST_SEQUENCES = 48, 6


def record_samples(model: Model, ids: Sequence[int], data: DataSource | None, folder: Path) -> Path:
    """A long text is cut into sequences that fit the cache. `data` gives the inputs that do not change."""
    decoder = recognise(model)
    if decoder is None:
        raise InputError(f"{model.name}: --tokens is for a decoder with a cache of past keys and values")
    if not all(tensor.is_static for tensor in model.graph.inputs):
        raise InputError(f"{model.name}: give its sizes with --dim, or run `fix --static-cache` first")
    path = model.dialect.write(model, folder / "float.onnx")[0]
    model = load(path, name=model.name)
    sizes = Runnable(model, decoder, dict)
    length = max((sizes.room or 0) * 3 // 4, sizes.count)
    starts = range(0, len(ids), length)[:MOST_SEQUENCES]
    for start in starts:
        generator = Generator(model, path, decoder, [model], ids[start : start + length], data)
        if not generator.record(model, folder / "samples" / f"{start:06}", SAMPLES // len(starts)):
            raise InputError(f"{model.name}: {generator.compare([model]).problem}")
    return folder / "samples"
