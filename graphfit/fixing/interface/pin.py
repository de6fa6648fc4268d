"""Fix an input at one value, and remove it from the model's inputs.

A sample rate that picks a branch, or a crop box that sets a slice, makes the graph depend on data.
Pinned, it is a constant, and the branch or the dynamic shape folds away. The value is a number, a
list in JSON such as `[0, 0, 224, 224]`, or the path of a `.npy` file. One number fills the whole input.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.errors import InputError, first_line
from graphfit.files import note_input
from graphfit.fixing.interface.boundary import Convert, InterfaceChange
from graphfit.formats.inputs import find_input
from graphfit.graph import Array, Tensor, Unknown
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Editor
from graphfit.shapes import format_shape

RULE = "pin-input"
FLAG = "--pin NAME=VALUE"
SHOWN_VALUES = 8


def pin_inputs(editor: Editor, pins: Mapping[str, Any]) -> Iterator[InterfaceChange]:
    model = editor.model
    for name, given in pins.items():
        tensor = find_input(model.name, model.graph.inputs, name, "--pin")
        problem = f"{model.name}: --pin {tensor.name}"
        value = _fitted(_read(given, problem), tensor, problem)
        build = Builder(model.graph)
        try:
            editor.replace({tensor: build.constant(value, quantization=tensor.quantization)}, build)
        except Unknown as error:
            raise InputError(f"{problem} does not fit: {error}") from error
        editor.journal.set(model.graph, "inputs", [t for t in model.graph.inputs if t is not tensor])
        shown = value.tolist() if value.size <= SHOWN_VALUES else f"a {format_shape(value.shape)} constant"
        description = f"input '{tensor.name}' is gone: it is fixed at {shown}"
        yield InterfaceChange(RULE, description, original_feed=_adding(tensor.name, value))


def _adding(name: str, value: Array) -> Convert:
    return lambda feed: {**feed, name: value}


def _read(given: Any, problem: str) -> Array:
    try:
        if isinstance(given, str) and given.lower().endswith(".npy"):
            note_input(Path(given))
            return np.asarray(np.load(given, allow_pickle=False))
        if isinstance(given, str):
            text = given.strip().lower()
            given = json.loads(f"[{text}]" if "," in text and not text.startswith("[") else text)
        return np.asarray(given)
    except OSError as error:
        raise InputError(f"{problem}: {given}: {error.strerror}") from error
    except (ValueError, EOFError) as error:
        cause = f"give a number, a list such as [1, 2] or a .npy file ({first_line(error)})"
        raise InputError(f"{problem}: {cause}") from error


def _fitted(value: Array, tensor: Tensor, problem: str) -> Array:
    if tensor.dtype is None or value.dtype.kind not in "fiub":
        raise InputError(f"{problem}: only a tensor of numbers can be pinned")
    with np.errstate(all="ignore"):
        typed = value.astype(tensor.dtype)
    if not np.array_equal(np.isfinite(typed), np.isfinite(value)) or not (
        tensor.is_float or np.array_equal(typed, value)
    ):
        raise InputError(f"{problem}: the value does not fit in {tensor.type_name}")
    if tensor.is_static and typed.size == 1:
        return np.full(tensor.dims, typed.reshape(()))
    if tensor.is_static and typed.ndim == 1 and typed.size == tensor.size:
        return typed.reshape(tensor.dims)
    declared = typed.shape if tensor.shape is None else tensor.shape
    if len(declared) == typed.ndim and all(
        a in (None, b) for a, b in zip(declared, typed.shape, strict=True)
    ):
        return typed
    shapes = f"the value has shape {format_shape(typed.shape)} and the input {format_shape(declared)}"
    raise InputError(f"{problem}: {shapes}")
