"""Between ONNX's type records and NumPy's types and shapes."""

from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from graphfit.formats.onnx.errors import Invalid
from graphfit.graph import Shape


@cache
def numpy_type(code: int) -> np.dtype[Any] | None:
    if code == TensorProto.UNDEFINED:
        return None
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise Invalid(f"{code} is not an element type") from None


@cache
def onnx_type(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def read_type(proto: TypeProto) -> tuple[np.dtype[Any] | None, Shape | None]:
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return numpy_type(tensor.elem_type), None
    # Some exporters write -1 for a size that they do not know.
    sizes = [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in tensor.shape.dim]
    return numpy_type(tensor.elem_type), tuple(sizes)


def is_container(proto: TypeProto) -> bool:
    """A sequence, map or optional."""
    return proto.WhichOneof("value") not in ("tensor_type", None)


def type_proto(dtype: np.dtype[Any], shape: Shape | None) -> TypeProto:
    return helper.make_tensor_type_proto(onnx_type(dtype), shape)


def common(shape: Shape | None, other: Shape | None) -> Shape | None:
    """What holds for a tensor that may have either shape."""
    if shape is None or other is None or len(shape) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(shape, other, strict=True))
