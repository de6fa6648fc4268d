"""The parameters of ONNX's QuantizeLinear and DequantizeLinear, and of quantised TFLite tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfit.graph import Array, Node, Tensor, Unknown

QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True)
class Linear:
    """real = (stored - zero_point) * scale."""

    scale: Array
    zero_point: Array  # In the stored type.

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.zero_point.dtype

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.size == 1

    def is_same(self, other: "Linear") -> bool:
        return (
            self.dtype == other.dtype
            and np.array_equal(self.scale.ravel(), other.scale.ravel())
            and np.array_equal(self.zero_point.ravel(), other.zero_point.ravel())
        )


def parameters(node: Node) -> Linear:
    """Of a QuantizeLinear or DequantizeLinear. Raises `Unknown` if they are computed at run time."""
    stored = node.output if node.op in QUANTIZE else node.inputs[0]
    if stored.dtype is None:
        raise Unknown(f"the type of {stored.name} is not known")
    scale, zero_point = node.inputs[1].array(), node.input(2)
    return Linear(scale, np.zeros(scale.shape, stored.dtype) if zero_point is None else zero_point.array())


def of_tensor(tensor: Tensor) -> Linear | None:
    """Of a TFLite tensor."""
    quantization = tensor.quantization
    if quantization is None or tensor.dtype is None or tensor.is_float:
        return None
    return Linear(
        np.array(quantization.scales, np.float32), np.array(quantization.zero_points).astype(tensor.dtype)
    )


def is_weight(dequantize: Node) -> bool:
    """Whether this is the constant second operand of a convolution or a matrix product."""
    output = dequantize.output
    is_operand = any(node.op in WEIGHTED and node.input(1) is output for node in output.consumers)
    return is_operand and dequantize.inputs[0].is_constant


def along_axis(values: Array, node: Node) -> Array:
    """A node's scales or zero points, shaped to broadcast against its first input."""
    if values.size == 1:
        return values.reshape(())
    if node.attrs.get("block_size"):
        raise Unknown(f"{node.name} is quantised in blocks")
    rank = node.inputs[0].rank
    return values.reshape([-1 if axis == node.attrs.get("axis", 1) % rank else 1 for axis in range(rank)])
