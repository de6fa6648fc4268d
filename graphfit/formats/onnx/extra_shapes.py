"""What ONNX's own inference leaves out: ONNX Runtime's operators, retired ones, and some size checks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from graphfit.formats.onnx.errors import Misfit
from graphfit.graph import Node, Shape, Tensor, Unknown

MICROSOFT = "com.microsoft."
RUNTIME_RMS_NORM = "SimplifiedLayerNormalization"  # ONNX Runtime's own, though in the standard domain.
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
            for total in node.outputs[3:] if op.startswith("Skip") else ():
                total.dtype, total.shape = first.dtype, first.shape
        elif op in ATTENTION:
            for result, found in zip(node.outputs, ATTENTION[op](node), strict=False):
                result.dtype, result.shape = first.dtype, found
        elif op == "DynamicQuantizeLSTM":
            steps, batch, _ = _sizes(first)
            state = (1 + (node.attrs.get("direction") == "bidirectional"), batch, node.attrs["hidden_size"])
            for result, found in zip(node.outputs, ((steps, *state), state, state), strict=False):
                result.dtype, result.shape = first.dtype, found
        elif op == "GatherBlockQuantized":
            output.dtype = node.inputs[2].dtype
            output.shape = _gathered_shape(node, first)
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
            return (*_sizes(first)[:-1], int(node.attrs["N"]))
        case "DynamicQuantizeMatMul" if node.inputs[1].rank == 2:
            return (*_sizes(first)[:-1], node.inputs[1].dim(1))
        case "QGemm" if node.input(8):
            rows = first.dim(node.attrs.get("transA", 0))
            return rows, node.inputs[3].dim(1 - node.attrs.get("transB", 0))
        case "Upsample":
            return tuple(
                int(size * scale) for size, scale in zip(first.dims, node.arg("scales"), strict=True)
            )
    return None


def _sizes(tensor: Tensor) -> Shape:
    return (tensor.shape or ())[: tensor.rank]


def _gathered_shape(node: Node, table: Tensor) -> Shape:
    sizes, axis = list(table.dims), node.attrs.get("gather_axis", 0) % table.rank
    if table.type_name == "uint8":
        sizes[-1] *= 8 // node.attrs.get("bits", 4)
    return (*sizes[:axis], *_sizes(node.inputs[1]), *sizes[axis + 1 :])


def _with_past(length: int | None, past: Tensor | None) -> int | None:
    before = _sizes(past)[-2] if past else 0
    return None if length is None or before is None else length + before


def _group_query_shapes(node: Node) -> list[Shape]:
    query, heads, groups = node.inputs[0], node.attrs["num_heads"], node.attrs["kv_num_heads"]
    batch, count, _ = _sizes(query)
    width = query.dim(2) // (heads if node.input(1) else heads + 2 * groups)
    # A cache that has room for the new keys keeps its length.
    total, room = node.inputs[6].scalar(), _with_past(0, node.input(3))
    length = None if total is None or room is None else max(total, room)
    cache = (batch, groups, room if node.attrs.get("sliding_window_cache") else length, width)
    is_quantized = node.input(12) is not None
    return [(batch, count, heads * width), *([] if is_quantized else [cache, cache])]


def _multi_head_shapes(node: Node) -> list[Shape]:
    (batch, count, _), heads = _sizes(node.inputs[0]), node.attrs["num_heads"]
    kept: list[Shape] = []
    for new, past in ((node.inputs[1], node.input(6)), (node.inputs[2], node.input(7))):
        length = None if node.input(8) else _with_past(_sizes(new)[-2], past)
        kept.append((batch, heads, length, new.dim(-1) // (heads if new.rank == 3 else 1)))
    return [(batch, count, heads * (kept[1][3] or 0)), *kept]


def _projecting_shapes(node: Node) -> list[Shape]:
    (batch, count, _), heads = _sizes(node.inputs[0]), node.attrs["num_heads"]
    width = (node.attrs.get("qkv_hidden_sizes") or [node.inputs[1].dim(1) // 3])[-1]
    length = None if node.input(6) else _with_past(count, node.input(4))
    return [(batch, count, width), (2, batch, heads, length, width // heads)]


ATTENTION = {
    "GroupQueryAttention": _group_query_shapes,
    "MultiHeadAttention": _multi_head_shapes,
    "Attention": _projecting_shapes,
}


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


def complete_comparison(node: Node) -> None:
    """Before opset 16 these two are functions, for which ONNX gives a type and no shape."""
    if node.op in ("GreaterOrEqual", "LessOrEqual") and all(tensor.is_static for tensor in node.inputs):
        with suppress(ValueError):
            node.output.shape = np.broadcast_shapes(*(tensor.dims for tensor in node.inputs))


def check_sizes(node: Node) -> None:
    """Catch the commonest results of a wrong `--shape`, which ONNX lets pass."""
    output = node.output
    perm = node.attrs.get("perm") if node.op == "Transpose" else None
    if perm and (shape := node.inputs[0].shape) and len(perm) != len(shape):
        raise Misfit(f"Transpose node '{node.name}' orders {len(perm)} axes and gets {len(shape)}")
    if node.op not in ("Conv", "Reshape") or not output.is_static or not node.inputs[0].is_static:
        return
    data = node.inputs[0]
    if node.op == "Reshape" and math.prod(output.dims) != data.size:
        raise Misfit(f"Reshape node '{node.name}' cannot make {list(output.dims)} from {list(data.dims)}")
    if node.op == "Conv" and node.inputs[1].is_static:
        channels = node.inputs[1].dim(1) * node.attrs["group"]
        if channels != data.dim(1):
            raise Misfit(f"Conv node '{node.name}' takes {channels} channels and gets {data.dim(1)}")
        if (bias := node.input(2)) and bias.is_static and bias.size != output.dim(1):
            raise Misfit(f"Conv node '{node.name}' has {output.dim(1)} filters and {bias.size} biases")
