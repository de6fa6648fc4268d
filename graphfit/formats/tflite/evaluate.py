"""Compute operators on constants as LiteRT's built-in kernels do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphfit.formats.tflite.operators import MOVERS, data_index
from graphfit.formats.tflite.shapes import MALFORMED, output_shapes, setting, slice_key
from graphfit.formats.tflite.source import is_block_quantized
from graphfit.graph import Array, Node, Quantization, Tensor, Unknown

MAX_GROWTH = 1 << 24  # Elements that a result may have beyond those of its inputs.
ACTIVATION_RANGES = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0.0, np.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def can_evaluate(node: Node) -> bool:
    """Whether the outputs are known before the model runs."""
    if node.op in ("SHAPE", "RANK"):
        return node.inputs[0].is_static
    if node.op not in _FUNCTIONS or not all(tensor.is_constant for tensor in node.inputs if tensor):
        return False
    if not node.inputs or any(map(is_block_quantized, node.inputs)):
        return False
    if node.op in MOVERS:
        moved = node.inputs if node.op in ("CONCATENATION", "PACK") else [node.inputs[data_index(node.op)]]
        return len({tensor.quantization for tensor in (*moved, *node.outputs)}) == 1
    if node.op in ("DEQUANTIZE", "QUANTIZE"):
        return node.op == "DEQUANTIZE" or node.inputs[0].is_float
    return not any(tensor.quantization for tensor in (*node.inputs, *node.outputs))


def evaluate(node: Node) -> Sequence[Array]:
    shapes = output_shapes(node)
    if not can_evaluate(node) or shapes != [output.dims for output in node.outputs]:
        raise Unknown(f"{node.name} cannot be computed before the model runs")
    if node.op in ("SHAPE", "RANK"):
        data = node.inputs[0]
        return [np.array(data.dims if node.op == "SHAPE" else data.rank, node.output.dtype)]
    if sum(output.size for output in node.outputs) > MAX_GROWTH + sum(t.size for t in node.inputs if t):
        raise Unknown(f"{node.name} is too large to compute")
    try:
        with np.errstate(all="ignore"):
            result = _FUNCTIONS[node.op](node, *(tensor.array() for tensor in node.inputs if tensor))
            activation = node.attrs.get("fused_activation_function", "NONE")
            if activation != "NONE":
                result = np.clip(result, *ACTIVATION_RANGES[activation])
            parts = zip(result if isinstance(result, list) else [result], node.outputs, strict=True)
            return [np.asarray(part).astype(out.dtype, copy=False).reshape(out.dims) for part, out in parts]
    except MALFORMED as error:
        raise Unknown(f"{node.name} is malformed") from error


def _along_axis(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    shape = [-1 if axis == quantization.axis else 1 for axis in range(rank)]
    scales, zero_points = (
        np.array(quantization.scales, np.float32),
        np.array(quantization.zero_points, np.int32),
    )
    return scales.reshape(shape), zero_points.reshape(shape)


def real_values(tensor: Tensor) -> Array:
    """What a constant stands for, whether it is stored as floats or quantised."""
    values = tensor.array()
    if tensor.quantization is None:
        return values
    scales, zero_points = _along_axis(tensor.quantization, values.ndim)
    return np.asarray((values.astype(np.int64) - zero_points).astype(np.float32) * scales)


def round_half_away(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values).astype(np.float64)))


def quantized(values: Array, quantization: Quantization, dtype: Any) -> Array:
    scales, zero_points = _along_axis(quantization, values.ndim)
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(round_half_away(values / scales) + zero_points, limits.min, limits.max), dtype)


def _quantize(node: Node, values: Array) -> Array:
    if node.output.quantization is None:
        raise Unknown(f"{node.name} has no scale")
    return quantized(values, node.output.quantization, node.output.dtype)


def _divide(_: Node, left: Array, right: Array) -> Any:
    if left.dtype.kind == "f":
        return left / right
    if not right.all():
        raise ZeroDivisionError
    return (left - np.fmod(left, right)) // right


def _pad(node: Node, data: Array, pads: Array, value: Array | None = None) -> Array:
    if node.op == "MIRROR_PAD":
        return np.pad(data, pads, "reflect" if node.attrs["mode"] == "REFLECT" else "symmetric")
    zero = node.output.quantization.zero_points[0] if node.output.quantization else 0
    return np.pad(data, pads, constant_values=zero if value is None else value.item())


def _split(node: Node, *_: Array) -> list[Array]:
    (axis,) = setting(node, "axis")
    ends = np.cumsum([output.dim(axis) for output in node.outputs])
    return list(np.split(node.inputs[data_index(node.op)].array(), ends[:-1], axis))


def _gather(node: Node, data: Array, indices: Array) -> Any:
    if node.attrs["batch_dims"] or (indices < 0).any():
        raise Unknown(f"{node.name} cannot be computed before the model runs")
    return np.take(data, indices, node.attrs["axis"])


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *arrays: function(*arrays)


def _reducer(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, data, _: function(data, tuple({axis % data.ndim for axis in setting(node, "axis")}))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "NEG": np.negative,
    "ABS": np.abs,
    "SQUARE": np.square,
    "SQRT": np.sqrt,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "EXP": np.exp,
    "LOG": np.log,
    "SIN": np.sin,
    "COS": np.cos,
    "POW": np.power,
    "ROUND": np.rint,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "FLOOR_MOD": np.mod,
    "ZEROS_LIKE": np.zeros_like,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "LOGICAL_NOT": np.logical_not,
    "SELECT_V2": np.where,
    "TRANSPOSE": np.transpose,
    "TILE": np.tile,
    "BROADCAST_TO": np.broadcast_to,
    "RSQRT": lambda data: 1 / np.sqrt(data),
    "FLOOR_DIV": lambda left, right: np.floor(left / right) if left.dtype.kind == "f" else left // right,
    "FILL": np.full,
    "BROADCAST_ARGS": lambda left, right: np.array(np.broadcast_shapes(tuple(left), tuple(right))),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: _plain(function) for op, function in _ELEMENTWISE.items()},
    # The result is given the output's type and shape, which is all that these do.
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "DENSIFY", "CAST"), lambda _, data, *_rest: data),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), _split),
    "SUM": _reducer(np.sum),
    "REDUCE_PROD": _reducer(np.prod),
    "REDUCE_MAX": _reducer(np.max),
    "REDUCE_MIN": _reducer(np.min),
    "REDUCE_ANY": _reducer(np.any),
    "REDUCE_ALL": _reducer(np.all),
    "DEQUANTIZE": lambda node, _: real_values(node.inputs[0]),
    "QUANTIZE": _quantize,
    "DIV": _divide,
    "GATHER": _gather,
    "CONCATENATION": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "PACK": lambda node, *parts: np.stack(parts, node.attrs["axis"]),
    "UNPACK": lambda node, data: list(np.moveaxis(data, node.attrs["axis"], 0)),
    "STRIDED_SLICE": lambda node, data, *_: data[slice_key(node)],
    "SLICE": lambda node, data, begin, _: data[tuple(map(slice, begin, begin + node.output.dims))],
    "REVERSE_V2": lambda node, data, _: np.flip(data, tuple(setting(node, "axis"))),
    "RANGE": lambda node, start, _, delta: start + np.arange(node.output.size, dtype=start.dtype) * delta,
}
