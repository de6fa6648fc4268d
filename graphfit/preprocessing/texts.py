"""Feeds for a text model, from a file with one text on each line."""

from pathlib import Path
from typing import Any

import numpy as np

from graphfit.errors import InputError, ToolchainError, first_line
from graphfit.files import read_text
from graphfit.graph import Model
from graphfit.preprocessing.arrays import required_inputs
from graphfit.preprocessing.samples import Arrays, spread

#: By a word in the input's name: the field of the tokenizer's result. Any other input takes the ids.
FIELDS = {"mask": "attention_mask", "type": "type_ids", "segment": "type_ids", "position": "positions"}
TOKENIZER_FILE = "tokenizer.json"
LONGEST_TEXT, MOST_TOKENS = 100_000, 512


def text_samples(model: Model, path: Path, tokenizer_path: str | Path | None, limit: int) -> list[Arrays]:
    """Padded and cut to the input's length, or where that is dynamic to the longest text's."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    texts = [line[:LONGEST_TEXT] for line in spread([line for line in lines if line], limit)]
    if not texts:
        raise InputError(f"--data {path}: it holds no text")
    inputs = required_inputs(model)
    fields = {
        t.name: next((FIELDS[word] for word in FIELDS if word in t.name.lower()), "ids") for t in inputs
    }
    takes_ids = [tensor for tensor in inputs if fields[tensor.name] == "ids"]
    if len(takes_ids) != 1 or takes_ids[0].is_float or len(takes_ids[0].shape or ()) != 2:
        raise InputError(
            f"--data {path}: text needs a model that takes only token ids, a mask, types and positions; "
            f"give {model.name} .npz files"
        )
    (batch, length), tokenizer = takes_ids[0].shape or (), _tokenizer(tokenizer_path, model, path)
    padding = tokenizer.padding or {}
    tokenizer.enable_truncation(length or MOST_TOKENS)
    pad = padding.get("pad_id", tokenizer.token_to_id("<pad>") or 0)
    tokenizer.enable_padding(direction=padding.get("direction", "right"), pad_id=pad, length=length)

    def rows(encoding: Any, field: str) -> Any:
        row = np.arange(len(encoding)) if field == "positions" else getattr(encoding, field)
        return np.tile(row, (batch or 1, 1))

    return [
        Arrays(str(path), {name: rows(encoding, field) for name, field in fields.items()})
        for encoding in tokenizer.encode_batch(texts)
    ]


def _tokenizer(given: str | Path | None, model: Model, data: Path) -> Any:
    beside = [
        each.parent / TOKENIZER_FILE for each in (model.path, model.path and model.path.parent, data) if each
    ]
    path = Path(given) if given else next((each for each in beside if each.is_file()), None)
    if path is None:
        raise InputError(f"--data {data}: text needs --tokenizer, or a {TOKENIZER_FILE} beside the model")
    path = path / TOKENIZER_FILE if path.is_dir() else path
    text = read_text(path)
    try:
        from tokenizers import Tokenizer
    except ImportError as error:
        raise ToolchainError(
            "text data needs the tokenizers package: pip install 'graphfit[text]'"
        ) from error
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # The library raises no narrower class.
        raise InputError(f"{path}: not a Hugging Face {TOKENIZER_FILE}: {first_line(error)}") from error
