"""What ONNX's own inference leaves out: ONNX Runtime's operators, retired ones, and some size checks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from graphfit.formats.onnx.errors import Misfit
from graphfit.graph import Node, Shape, Tensor, Unknown

MICROSOFT = "com.microsoft."
LIKE_FIRST_INPUT = frozenset(
    {
        *("Gelu", "BiasGelu", "FastGelu", "QuickGelu", "GroupNorm", "GroupNormalization", "Scatter"),
        *("LayerNormalization", "SimplifiedLayerNormalization", "SkipLayerNormalization", "RotaryEmbedding"),
        *("SkipSimplifiedLayerNormalization", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"),
        *("Inverse", "Trilu", "ThresholdedRelu", "Affine", "ImageScaler", "ScaledTanh"),
    }
)


def infer_without_schema(node: Node) -> None:
    op, first, output = node.op.removeprefix(MICROSOFT), node.input(0), node.output
    if first is None:
        return
    try:
        if op in LIKE_FIRST_INPUT:
            output.dtype, output.shape = first.dtype, first.shape
        elif op in ("QuantizeLinear", "DequantizeLinear"):
            typed = node.input(2 if op == "QuantizeLinear" else 1)
            output.dtype, output.shape = typed.dtype if typed else np.dtype(np.uint8), first.shape
        elif op == "QLinearConcat":
            parts, axis = node.inputs[2::3], node.attrs["axis"]
            output.dtype, sizes = parts[0].dtype, list(parts[0].dims)
            sizes[axis] = sum(part.dim(axis) for part in parts)
            output.shape = tuple(sizes)
        elif op == "QLinearWhere":
            output.dtype = node.inputs[1].dtype
            output.shape = np.broadcast_shapes(*(node.inputs[index].dims for index in (0, 1, 4)))
        else:
            output.dtype = first.dtype if op.startswith(("QLinear", "Fused", "Upsample")) else None
            if (shape := _shape_of(op, node, first)) is not None:
                output.dtype, output.shape = first.dtype, shape
    except (Unknown, IndexError, KeyError, TypeError, ValueError, ArithmeticError, AttributeError):
        return  # With no schema to check the node against, its declared type is all there is.


def _shape_of(op: str, node: Node, first: Tensor) -> Shape | None:
    match op:
        case "QLinearAdd" | "QLinearMul":
            return np.broadcast_shapes(first.dims, node.inputs[3].dims)
        case "QLinearGlobalAveragePool" if not node.attrs.get("channels_last"):
            return (*first.dims[:2], *[1] * (first.rank - 2))
        case "QLinearAveragePool" if not node.attrs.get("channels_last"):
            return (*first.dims[:2], *_window_counts(node, node.attrs["kernel_shape"]))
        case "FusedConv":
            filters, _, *kernel = node.inputs[1].dims
            return (first.dim(0), filters, *_window_counts(node, kernel))
        case "MatMulNBits" | "MatMulBnb4":
            return (*first.dims[:-1], int(node.attrs["N"]))
        case "QGemm" if node.input(8):
            rows = first.dim(node.attrs.get("transA", 0))
            return rows, node.inputs[3].dim(1 - node.attrs.get("transB", 0))
        case "Upsample":
            return tuple(
                int(size * scale) for size, scale in zip(first.dims, node.arg("scales"), strict=True)
            )
    return None


def _window_counts(node: Node, kernel: Sequence[int]) -> Iterator[int]:
    count, attrs = len(kernel), node.attrs
    strides, dilations = (attrs.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = attrs.get("pads") or [0] * 2 * count
    for axis, size in enumerate(node.inputs[0].dims[2:]):
        room = size + pads[axis] + pads[count + axis] - (kernel[axis] - 1) * dilations[axis] - 1
        if attrs.get("auto_pad", "").startswith("SAME"):
            yield -(-size // strides[axis])
        else:
            yield 1 + (-(-room // strides[axis]) if attrs.get("ceil_mode") else room // strides[axis])


def check_sizes(node: Node) -> None:
    """Catch the commonest results of a wrong `--shape`, which ONNX lets pass."""
    output = node.output
    if node.op not in ("Conv", "Reshape") or not output.is_static or not node.inputs[0].is_static:
        return
    data = node.inputs[0]
    if node.op == "Reshape" and math.prod(output.dims) != data.size:
        raise Misfit(f"Reshape node '{node.name}' cannot make {list(output.dims)} from {list(data.dims)}")
    if node.op == "Conv" and node.inputs[1].is_static:
        channels = node.inputs[1].dim(1) * node.attrs["group"]
        if channels != data.dim(1):
            raise Misfit(f"Conv node '{node.name}' takes {channels} channels and gets {data.dim(1)}")
