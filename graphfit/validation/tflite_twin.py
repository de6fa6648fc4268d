"""For TFLite, what graphfit.numerics.twin does for ONNX."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphfit.graph import Model, Node, Tensor
from graphfit.numerics.arithmetic import Seen
from graphfit.numerics.half import FLOAT16_MAX
from graphfit.numerics.ranges import Range
from graphfit.profiles.schema import FloatArithmetic
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Editor


def round_to_float16(model: Model, steps: Iterable[Node], arithmetic: FloatArithmetic) -> None:
    """Edit the model so that all that enters and leaves the steps is rounded. They are matched by name."""
    held = {tensor.name for step in steps for tensor in (*step.inputs, *step.outputs)}
    editor, graph = Editor(model), model.graph
    tensors = dict.fromkeys(tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    for tensor in tensors:
        is_variable = tensor.producer is None and not (tensor.is_input or tensor.is_constant)
        is_passed_through = tensor.is_output and tensor.producer is None
        if tensor.name not in held or tensor.type_name != "float32" or is_variable or is_passed_through:
            continue
        build, limit = Builder(graph), FLOAT16_MAX if arithmetic.overflow == "saturates" else np.inf
        if tensor.is_stored:
            with np.errstate(over="ignore"):
                result = build.constant(tensor.array().clip(-limit, limit).astype(np.float16), np.float32)
        elif tensor.is_constant:
            continue  # Weights that are stored in a narrower type.
        else:
            result = tensor if limit == np.inf else build.op("Min", build.op("Max", tensor, -limit), limit)
            for dtype in (np.float16, np.float32):
                result = build.op("CAST", result, like=Tensor("", graph, np.dtype(dtype), tensor.shape))
        editor.replace({tensor: result}, build, tensor.producer)


def computed_floats(model: Model) -> list[str]:
    tensors = (*model.graph.inputs, *(tensor for node in model.graph.nodes for tensor in node.outputs))
    return [tensor.name for tensor in tensors if tensor.is_float and not tensor.is_constant]


def ranges_of(runs: Iterable[Mapping[str, Any]]) -> Seen:
    seen: dict[str, Range] = {}
    for name, values in (item for tensors in runs for item in tensors.items()):
        numbers = values[~np.isnan(values)] if values.dtype.kind == "f" else np.empty(0)
        if numbers.size:
            found = Range(float(numbers.min()), float(numbers.max()), bool(np.isinf(numbers).any()))
            seen[name] = seen.get(name, found) | found
    return seen
