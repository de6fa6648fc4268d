"""What a profile can ask about one input or output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from graphfit.graph import Tensor


class Property(NamedTuple):
    meaning: str
    read: Callable[[Tensor], Any]


def _quantization(tensor: Tensor) -> str:
    if tensor.quantization is None:
        return "none"
    return "per-axis" if len(tensor.quantization.scales) > 1 else "per-tensor"


def _is_symmetric(tensor: Tensor) -> bool | None:
    if tensor.quantization is None or tensor.dtype is None:
        return None
    middle = 2 ** (8 * tensor.dtype.itemsize - 1) if tensor.dtype.kind == "u" else 0
    return all(point == middle for point in tensor.quantization.zero_points)


def _quantized_axis(tensor: Tensor) -> int | None:
    quantization = tensor.quantization
    return quantization.axis % tensor.rank if quantization and len(quantization.scales) > 1 else None


PROPERTIES: dict[str, Property] = {
    "present": Property("Whether the optional tensor is given", lambda tensor: True),
    "type": Property("NumPy's name for its type, `string` or `unknown`", lambda tensor: tensor.type_name),
    "rank": Property(
        "The number of its axes", lambda tensor: None if tensor.shape is None else len(tensor.shape)
    ),
    "shape": Property("Its sizes", lambda tensor: None if tensor.shape is None else list(tensor.shape)),
    "elements": Property("The number of its elements", lambda tensor: tensor.size),
    "bytes": Property("Its size in bytes", lambda tensor: tensor.nbytes),
    "static": Property("Whether all its sizes are known before the run", lambda tensor: tensor.is_static),
    "ranked": Property("Whether the number of its axes is known", lambda tensor: tensor.shape is not None),
    "constant": Property(
        "Whether it is stored, or folded by this runtime", lambda tensor: tensor.is_constant
    ),
    "value": Property(
        "A constant's elements, as a flat list", lambda tensor: tensor.array().reshape(-1).tolist()
    ),
    "quantization": Property("`none`, `per-tensor` or `per-axis`", _quantization),
    "symmetric": Property("Whether its zero points are in the middle of the type's range", _is_symmetric),
    "scale": Property(
        "Its quantisation scales", lambda tensor: tensor.quantization and list(tensor.quantization.scales)
    ),
    "zero_point": Property(
        "Its zero points", lambda tensor: tensor.quantization and list(tensor.quantization.zero_points)
    ),
    "quantized_axis": Property("The axis that has a scale for each index", _quantized_axis),
    "declared": Property("Whether the file states its type", lambda tensor: tensor.source is not None),
    "graph_input": Property("Whether it is an input of the graph", lambda tensor: tensor.is_input),
    "graph_output": Property("Whether it is an output of the graph", lambda tensor: tensor.is_output),
    "producer": Property(
        "The operator that makes it, or `none`",
        lambda tensor: tensor.producer.op if tensor.producer else "none",
    ),
    "consumers": Property(
        "The operators that read it", lambda tensor: [node.op for node in tensor.consumers]
    ),
}
