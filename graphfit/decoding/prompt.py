"""The tokens that a decoder is tried on, and the inputs that stay the same throughout."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from graphfit.decoding.decoder import Decoder
from graphfit.decoding.stream import Values
from graphfit.errors import InputError
from graphfit.files import StrPath, read_text
from graphfit.formats.named_sizes import open_axes
from graphfit.graph import Array, Model, Tensor
from graphfit.preprocessing.feeds import DataSource
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.samples import Arrays, readers

Tokens: TypeAlias = StrPath | Sequence[int] | None
MOST_SAMPLES = 64
SMALLEST_VOCABULARY = 16
OPEN_SIZE = 8  # For a dynamic size that nothing sets, such as the length of an encoder's output.


@dataclass(frozen=True)
class Prompt:
    tokens: Array  # By sequence and place. Vectors, where the model takes embeddings.
    given: Values
    is_real: bool
    vocabulary: int | None


def read_tokens(tokens: Tokens) -> list[int] | None:
    """Ids as a list, as text such as `1, 504, 17`, or in a text or .npy file."""
    if tokens is None:
        return None
    if not isinstance(tokens, str | Path):
        text = " ".join(map(str, np.ravel(np.asarray(tokens))))
    elif str(tokens).lower().endswith(".npy"):
        (sample,) = readers(Path(tokens), FrameSettings(), "--tokens")[0]()
        text = " ".join(map(str, sample.by_key[""].ravel())) if isinstance(sample, Arrays) else ""
    else:
        text = str(tokens) if re.fullmatch(r"[-\d\s,;\[\]]*", str(tokens)) else read_text(Path(tokens))
    words = re.findall(r"[^\s,;\[\]\"]+", text)
    wrong = next((word for word in words if not _is_id(word)), None)
    if wrong or not words:
        cause = f"'{wrong[:20]}' is no token id" if wrong else "it holds no token"
        origin = f"--tokens {str(tokens)[:80]}"
        raise InputError(f"{origin}: {cause}; give the tokenizer's numbers, such as 1,504,17")
    return [int(float(word)) for word in words]


def _is_id(word: str) -> bool:
    """A whole number, also as `numpy.savetxt` writes it."""
    is_number = re.fullmatch(r"[0-9]+(\.[0-9]*)?([eE]\+?[0-9]+)?", word)
    return bool(is_number) and float(word) < 1e9 and float(word).is_integer()


def make_prompt(
    models: Sequence[Model], decoder: Decoder, length: int, ids: Sequence[int] | None, data: DataSource | None
) -> Prompt:
    """From `ids`, or the tokens of the samples in `data` in their order, or else `length` made-up ones."""
    # The first model that has an input decides its sizes.
    inputs = {t.name: t for model in reversed(models) for t in model.graph.inputs if t.load is None}
    tensor = inputs[decoder.tokens]
    batch = (tensor.shape or ())[0] or 1
    samples = _samples(data)
    named = {
        name: (inputs[each.name].shape or ())[axis]
        for each in models[-1].graph.inputs
        for axis, name in open_axes(each).items()
        if name and each.load is None and inputs[each.name].is_static
    }
    given = {name: _made_up(each, batch, named) for name, each in inputs.items()}
    given |= {n: value for n, value in (samples[0] if samples else {}).items() if _fits(value, inputs.get(n))}
    found = [sample[decoder.tokens] for sample in samples if decoder.tokens in sample]
    rng = np.random.default_rng(0)
    if tensor.is_float:
        if ids:
            raise InputError(f"{models[0].name}: it takes embeddings and no tokens; give them with --data")
        width = tensor.dim(2)
        real = np.concatenate([each.reshape(-1, width) for each in found]) if found else None
        vectors = rng.standard_normal((length, width)) if real is None else real
        return Prompt(_rows(vectors, batch), given, real is not None, None)
    vocabulary = next(filter(None, (_vocabulary(model, decoder) for model in models)), SMALLEST_VOCABULARY)
    ids = ids or [
        int(token) for each in found for token in each.reshape(-1, each.shape[-1] if each.ndim else 1)[0]
    ]
    if ids and max(ids) >= vocabulary:
        raise InputError(f"{models[0].name}: token {max(ids)} is beyond its vocabulary of {vocabulary:,}")
    tokens = np.array(ids) if ids else rng.integers(0, vocabulary, length)
    return Prompt(_rows(tokens, batch), given, bool(ids), vocabulary)


def _made_up(tensor: Tensor, batch: int, named: Mapping[str, int | None]) -> Array:
    shape = list(tensor.shape or ())
    for axis, name in open_axes(tensor).items():
        shape[axis] = named.get(name) or (OPEN_SIZE if axis else batch)
    sizes, rng = [size or 0 for size in shape], np.random.default_rng(list(tensor.name.encode()))
    return rng.standard_normal(sizes, np.float32) if tensor.is_float else np.ones(sizes)


def _samples(data: DataSource | None) -> list[Values]:
    if not isinstance(data, str | PathLike):
        # An iterator is left whole, for the check of single steps.
        feeds = [each for each in data if isinstance(each, Mapping)] if isinstance(data, Sequence) else []
        return [{name: np.asarray(value) for name, value in feed.items()} for feed in feeds[:MOST_SAMPLES]]
    found = readers(Path(data), FrameSettings())[:MOST_SAMPLES]
    return [sample.by_key for read in found for sample in read() if isinstance(sample, Arrays)]


def _fits(value: Array, tensor: Tensor | None) -> bool:
    if tensor is None or value.ndim != tensor.rank:
        return False
    return all(size in (None, actual) for size, actual in zip(tensor.shape or (), value.shape, strict=True))


def _rows(sequence: Array, batch: int) -> Array:
    return np.stack([np.roll(sequence, -row, 0) for row in range(batch)])


def _vocabulary(model: Model, decoder: Decoder) -> int | None:
    logits = next(tensor for tensor in model.graph.outputs if tensor.name == decoder.logits)
    tables = (node.inputs[0] for node in model.walk() if node.op_type in ("Gather", "GatherBlockQuantized"))
    sizes = [table.dim(0) for table in tables if table.is_static and table.rank == 2]
    width = logits.shape[-1] if logits.shape else None
    return width if width in sizes else max(sizes, default=width)
