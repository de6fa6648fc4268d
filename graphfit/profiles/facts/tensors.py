"""What a profile can ask about one input or output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphfit.graph import Tensor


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


PROPERTIES: dict[str, Callable[[Tensor], Any]] = {
    "present": lambda tensor: True,
    "type": lambda tensor: tensor.type_name,
    "rank": lambda tensor: None if tensor.shape is None else len(tensor.shape),
    "shape": lambda tensor: None if tensor.shape is None else list(tensor.shape),
    "elements": lambda tensor: tensor.size,
    "bytes": lambda tensor: tensor.nbytes,
    "static": lambda tensor: tensor.is_static,
    "ranked": lambda tensor: tensor.shape is not None,
    "constant": lambda tensor: tensor.is_constant,
    "value": lambda tensor: tensor.array().reshape(-1).tolist(),
    "quantization": _quantization,
    "symmetric": _is_symmetric,
    "scale": lambda tensor: tensor.quantization and list(tensor.quantization.scales),
    "zero_point": lambda tensor: tensor.quantization and list(tensor.quantization.zero_points),
    "quantized_axis": _quantized_axis,
    "declared": lambda tensor: tensor.source is not None,
    "graph_input": lambda tensor: tensor.is_input,
    "graph_output": lambda tensor: tensor.is_output,
    "producer": lambda tensor: tensor.producer.op if tensor.producer else "none",
    "consumers": lambda tensor: [node.op for node in tensor.consumers],
}
