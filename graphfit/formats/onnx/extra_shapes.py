"""What ONNX's own inference leaves out: ONNX Runtime's operators, retired ones, and some size checks."""

import math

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
        elif (shape := _shape_of(op, node, first)) is not None:
            output.dtype, output.shape = first.dtype, shape
    except (Unknown, IndexError, KeyError, TypeError, ValueError, OverflowError):
        return  # With no schema to check the node against, its declared type is all there is.


def _shape_of(op: str, node: Node, first: Tensor) -> Shape | None:
    match op:
        case "QLinearAdd" | "QLinearMul":
            return np.broadcast_shapes(first.dims, node.inputs[3].dims)
        case "QLinearGlobalAveragePool" if not node.attrs.get("channels_last"):
            return (*first.dims[:2], *[1] * (first.rank - 2))
        case "MatMulNBits":
            return (*first.dims[:-1], int(node.attrs["N"]))
        case "QGemm" if node.input(8):
            rows = first.dim(node.attrs.get("transA", 0))
            return rows, node.inputs[3].dim(1 - node.attrs.get("transB", 0))
        case "Upsample":
            return tuple(
                int(size * scale) for size, scale in zip(first.dims, node.arg("scales"), strict=True)
            )
    return None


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
