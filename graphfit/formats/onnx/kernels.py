"""NumPy forms of the operators that shape arithmetic and weight preparation use.

`onnx.reference` has them all, but takes longer to import than a lint takes to run.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphfit.formats.onnx.types import numpy_type
from graphfit.graph import Array, Node, Unknown

Kernel = Callable[[Node, list[Array]], Any]


def _elementwise(function: Callable[..., Any]) -> Kernel:
    return lambda _node, values: function(*values)


def _variadic(function: Callable[[Array, Array], Any]) -> Kernel:
    return lambda _node, values: reduce(function, values)


def _divide(node: Node, values: list[Array]) -> Any:
    dividend, divisor = values
    if dividend.dtype.kind == "f":
        return dividend / divisor
    _refuse_zero(node, divisor)
    return (dividend - np.fmod(dividend, divisor)) // divisor  # Toward zero, as in C.


def _modulo(node: Node, values: list[Array]) -> Any:
    if values[0].dtype.kind != "f":
        _refuse_zero(node, values[1])
    return np.fmod(*values) if node.attrs["fmod"] else np.mod(*values)


def _refuse_zero(node: Node, divisor: Array) -> None:
    if not divisor.all():
        raise Unknown(f"{node.name} divides by zero")


def _cast(node: Node, values: list[Array]) -> Any:
    dtype = numpy_type(node.attrs["to"])
    if dtype is None or dtype.kind not in "fiub" or dtype.name.startswith("float8"):
        raise NotImplementedError
    return values[0].astype(dtype)


def _reshape(node: Node, values: list[Array]) -> Any:
    copies = not node.attrs.get("allowzero")
    sizes = enumerate(node.arg("shape"))
    return values[0].reshape([values[0].shape[i] if size == 0 and copies else size for i, size in sizes])


def _squeeze(node: Node, values: list[Array]) -> Any:
    axes = node.arg("axes")
    return np.squeeze(values[0], None if axes is None else tuple(np.ravel(axes)))


def _slice(node: Node, values: list[Array]) -> Any:
    starts, ends = node.arg("starts"), node.arg("ends")
    axes, steps = node.arg("axes", range(len(starts))), node.arg("steps", [1] * len(starts))
    index = [slice(None)] * values[0].ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
        index[axis] = slice(max(start, -values[0].shape[axis]), end, step)
    return values[0][tuple(index)]


def _fill(node: Node, values: list[Array]) -> Any:
    return np.full(values[0].tolist(), node.attrs.get("value", np.zeros(1, np.float32)).reshape(()))


def _expand(_node: Node, values: list[Array]) -> Any:
    return np.broadcast_to(values[0], np.broadcast_shapes(values[0].shape, tuple(values[1].tolist())))


def _range(_node: Node, values: list[Array]) -> Any:
    if values[0].dtype.kind == "f":
        raise NotImplementedError  # Runtimes add the step up, and so round differently from NumPy.
    return np.arange(*(value.item() for value in values), dtype=values[0].dtype)


def _scatter(node: Node, values: list[Array]) -> Any:
    if node.attrs.get("reduction", "none") != "none":
        raise NotImplementedError
    result = values[0].copy()
    result[tuple(np.moveaxis(values[1], -1, 0))] = values[2]
    return result


def _quantize(node: Node, values: list[Array]) -> Any:
    data, scale, *rest = values
    dtype = rest[0].dtype if rest else numpy_type(node.attrs.get("output_dtype", 0)) or np.dtype(np.uint8)
    if node.attrs.get("block_size") or dtype.kind not in "iu" or data.dtype != np.float32:
        raise NotImplementedError
    along = [1] * data.ndim
    if scale.size > 1:
        along[node.attrs["axis"]] = -1
    zero_point = np.resize(rest[0] if rest else 0, scale.size).reshape(along)
    limits = np.iinfo(dtype)
    return np.clip(np.rint(data / scale.reshape(along)) + zero_point, limits.min, limits.max).astype(dtype)


UNARY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Exp": np.exp,
    "Floor": np.floor,
    "Log": np.log,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Identity": np.asarray,
}
BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}
# From small inputs these cannot make a huge result, so they may run before its shape is known.
BOUNDED: dict[str, Kernel] = {
    **{op: _elementwise(function) for op, function in (UNARY | BINARY).items()},
    "Cast": _cast,
    "Concat": lambda node, values: np.concatenate(values, node.attrs["axis"]),
    "Div": _divide,
    "Gather": lambda node, values: np.take(values[0], values[1], node.attrs["axis"]),
    "Mod": _modulo,
    "Pow": lambda _node, values: np.power(*values).astype(values[0].dtype),
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Transpose": lambda node, values: np.transpose(values[0], node.attrs.get("perm")),
    "Unsqueeze": lambda node, values: np.expand_dims(values[0], tuple(np.ravel(node.arg("axes")))),
}
KERNELS: dict[str, Kernel] = {
    **BOUNDED,
    "CastLike": lambda _node, values: values[0].astype(values[1].dtype),
    "ConstantOfShape": _fill,
    "Expand": _expand,
    "Flatten": lambda node, values: values[0].reshape(node.output.dims),
    "Max": _variadic(np.maximum),
    "Min": _variadic(np.minimum),
    "QuantizeLinear": _quantize,
    "Range": _range,
    "ScatterND": _scatter,
    "Tile": _elementwise(np.tile),
    "Where": _elementwise(np.where),
}
