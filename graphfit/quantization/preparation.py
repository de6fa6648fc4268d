"""Bring a float model into the form that its quantiser reads."""

from collections.abc import Sequence

from graphfit.errors import InputError, suggest
from graphfit.graph import Model
from graphfit.graph.survey import is_quantized
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.editor import Editor, is_live
from graphfit.rulebook.structure.fold_constants import fold_constants


def check_excluded(model: Model, names: Sequence[str]) -> None:
    known = {node.name for node in model.walk()} if names else set()
    for name in names:
        if name not in known:
            raise InputError(f"--exclude: {model.name} has no node '{name}'{suggest(name, known)}")


def prepare(model: Model) -> None:
    if is_quantized(model):
        raise InputError(f"{model.name} is already quantised; give the float model")
    if any(tensor.type_name == "float16" for node in model.walk() for tensor in node.outputs):
        raise InputError(f"{model.name} computes in float16; the quantisers need a float32 model")
    if model.format == "onnx":
        return
    if len(model.graphs) > 1:
        raise InputError(f"{model.name} has several signatures, and --data can feed only one")
    if any(tensor.quantization and not tensor.is_float for tensor in model.graph.inputs):
        raise InputError(
            f"{model.name} takes bytes; quantise the float model first, then build preprocessing in"
        )
    # Weights stored as float16 or sparse would be taken for activations.
    editor = Editor(model)
    for node in list(model.walk()):
        if is_live(node):
            attempt(fold_constants, node, editor)
