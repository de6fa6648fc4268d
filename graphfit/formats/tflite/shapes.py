"""The output shapes of each operator, as LiteRT's kernels prepare them. None is a dynamic size."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from types import EllipsisType
from typing import Any

import numpy as np

from graphfit.formats.tflite.operators import BINARY, POOLS, REDUCERS, RESIZES, data_index
from graphfit.formats.tflite.sizes import known_sizes
from graphfit.graph import Node, Shape, Tensor, Unknown

Size = int | None
Sizes = Sequence[Size]
MAX_SETTING = 4096  # Elements of an input that holds a shape, axes or the like.
# What a node with the wrong inputs or options raises. Its runtime refuses it too; here its shape is unknown.
MALFORMED = (ArithmeticError, IndexError, KeyError, TypeError, ValueError)
PER_AXIS = {
    **{op: {"paddings": 2} for op in ("PAD", "PADV2", "MIRROR_PAD")},
    "SLICE": {"begin": 1, "size": 1},
    "TILE": {"multiples": 1},
    "TRANSPOSE": {"perm": 1},
}
UNARY = """
    ABS CAST CEIL COS CUMSUM DENSIFY DEQUANTIZE ELU EXP FAKE_QUANT FLOOR GELU HARD_SWISH
    L2_NORMALIZATION LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_NOT LOGISTIC LOG_SOFTMAX NEG
    QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_V2 REVERSE_SEQUENCE ROUND RSQRT SIGN SIN
    SOFTMAX SQRT SQUARE TANH ZEROS_LIKE REAL IMAG COMPLEX_ABS BUCKETIZE DYNAMIC_UPDATE_SLICE
    MATRIX_SET_DIAG
""".split()  # noqa: SIM905


def output_shapes(node: Node) -> list[Shape] | None:
    """One shape for each output, or None where they cannot be worked out."""
    try:
        if node.op in _SEVERAL:
            shapes = [tuple(shape) for shape in _SEVERAL[node.op](node)]
        else:
            shapes = [tuple(_SINGLE[node.op](node))]
    except (Unknown, *MALFORMED):
        return None
    valid = all(size is None or 0 <= size < 2**31 for shape in shapes for size in shape)
    return shapes if valid and len(shapes) == len(node.outputs) else None


def misfit(node: Node) -> str | None:
    """Why a kernel would refuse the node: a setting with more or fewer values than its data has axes."""
    for name, each in PER_AXIS.get(node.op, {}).items():
        given, shape = node.input(name), node.inputs[0].shape
        if given and given.is_stored and shape and given.size != each * len(shape):
            needs = f"its input has {len(shape)} axes and needs {each * len(shape)}"
            return f"{node.op} node '{node.name}' has {given.size} values in its {name}, but {needs}"
    return None


def setting(node: Node, name: str) -> list[int]:
    """A small constant input, as a flat list."""
    tensor = node.input(name)
    if tensor is None or tensor.size > MAX_SETTING:
        raise Unknown(f"{node.name} has no usable {name}")
    return [int(value) for value in tensor.array().reshape(-1)]


def window_size(size: Size, kernel: int, stride: int, padding: str) -> Size:
    if size is None:
        return None
    return (size + stride - (1 if padding == "SAME" else kernel)) // stride


def slice_key(node: Node) -> tuple[slice | int | EllipsisType | None, ...]:
    """What STRIDED_SLICE does, as a NumPy index."""
    key: list[slice | int | EllipsisType | None] = []
    parts = zip(setting(node, "begin"), setting(node, "end"), setting(node, "strides"), strict=True)
    for place, (begin, end, stride) in enumerate(parts):
        masked = {name for name, mask in node.attrs.items() if name.endswith("_mask") and mask >> place & 1}
        if "ellipsis_mask" in masked:
            key.append(...)
        elif "new_axis_mask" in masked:
            key.append(None)
        elif "shrink_axis_mask" in masked:
            key.append(0 if "begin_mask" in masked else begin)
        else:
            stop = begin + end if node.attrs["offset"] else end
            key.append(
                slice(
                    None if "begin_mask" in masked else begin, None if "end_mask" in masked else stop, stride
                )
            )
    return tuple(key)


def _of(tensor: Tensor) -> list[Size]:
    if tensor.shape is None:
        raise Unknown(f"the rank of {tensor.name} is not known")
    return list(tensor.shape)


def _data(node: Node) -> list[Size]:
    return _of(node.inputs[data_index(node.op)])


def product(sizes: Sizes) -> Size:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _total(sizes: Sizes) -> Size:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _over(size: Size, divisor: Size) -> Size:
    return None if size is None or divisor is None else size // divisor


def _with(sizes: Sizes, axis: int, *replacement: Size) -> list[Size]:
    axis = range(len(sizes))[axis]
    return [*sizes[:axis], *replacement, *sizes[axis + 1 :]]


def _inserted(sizes: Sizes, axis: int, size: Size) -> list[Size]:
    axis = range(len(sizes) + 1)[axis]
    return [*sizes[:axis], size, *sizes[axis:]]


def _broadcast(*shapes: Sizes) -> list[Size]:
    result: list[Size] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        known = set(sizes) - {1, None}
        if len(known) > 1:
            raise ValueError(sizes)
        result.append(known.pop() if known else None if None in sizes else 1)
    return result[::-1]


def _windowed(node: Node, kernel: Sequence[int], channels: Size) -> Sizes:
    batch, *extent, _ = _data(node)
    sizes = []
    for letter, size, taps in zip("dhw"[-len(kernel) :], extent, kernel, strict=True):
        reach = (taps - 1) * node.attrs.get(f"dilation_{letter}_factor", 1) + 1
        sizes.append(window_size(size, reach, node.attrs[f"stride_{letter}"], node.attrs["padding"]))
    return [batch, *sizes, channels]


def _fully_connected(node: Node) -> Sizes:
    units, depth = node.inputs[1].dims
    data = _data(node)
    return [*data[:-1], units] if node.attrs["keep_num_dims"] else [_over(product(data), depth), units]


def _matmul(node: Node) -> Sizes:
    left, right = _of(node.inputs[0]), _of(node.inputs[1])
    rows, columns = left[-1 if node.attrs["adj_x"] else -2], right[-2 if node.attrs["adj_y"] else -1]
    return [*_broadcast(left[:-2], right[:-2]), rows, columns]


def _reshape(node: Node) -> Sizes:
    wanted = node.attrs["shape"] if "shape" in node.attrs else known_sizes(node.inputs[1])
    rest = product([size for size in wanted if size != -1])
    total = None if node.inputs[0].shape is None else product(_data(node))
    return [_over(total, rest) if size == -1 else size for size in wanted]


def _squeeze(node: Node) -> Sizes:
    data = _data(node)
    axes = [axis % len(data) for axis in node.attrs.get("squeeze_dims", ())]
    if not axes:
        return [size for size in node.inputs[0].dims if size != 1]
    return [size for axis, size in enumerate(data) if axis not in axes]


def _reduce(node: Node) -> Sizes:
    data = _data(node)
    axes = {axis % len(data) for axis in setting(node, "axis")} if data else set()
    return [
        1 if axis in axes else size
        for axis, size in enumerate(data)
        if node.attrs["keep_dims"] or axis not in axes
    ]


def _pad(node: Node) -> Sizes:
    pads = setting(node, "paddings")
    return [_total(sizes) for sizes in zip(_data(node), pads[::2], pads[1::2], strict=True)]


def _slice(node: Node) -> Sizes:
    parts = zip(_data(node), setting(node, "begin"), setting(node, "size"), strict=True)
    return [_total([whole, -begin]) if size == -1 else size for whole, begin, size in parts]


def _strided_slice(node: Node) -> Sizes:
    data, key = _data(node), slice_key(node)
    untouched = len(data) - sum(isinstance(part, slice | int) for part in key)
    result: list[Size] = []
    for part in key:
        if part is None:
            result.append(1)
        elif part is ...:
            result += [data.pop(0) for _ in range(untouched)]
        elif (size := data.pop(0)) is None and isinstance(part, slice):
            result.append(None)
        elif size is not None and isinstance(part, slice):
            result.append(len(range(size)[part]))
    return result + data


def _concatenation(node: Node) -> Sizes:
    columns = list(zip(*map(_of, node.inputs), strict=True))
    merged = [next((size for size in sizes if size is not None), None) for sizes in columns]
    return _with(merged, node.attrs["axis"], _total(columns[node.attrs["axis"]]))


def _gather(node: Node) -> Sizes:
    indices = _of(node.inputs[1])
    return _with(_data(node), node.attrs["axis"], *indices[node.attrs["batch_dims"] :])


def _space_to_depth(node: Node) -> Sizes:
    (batch, height, width, depth), block = _data(node), node.attrs["block_size"]
    if node.op == "SPACE_TO_DEPTH":
        return [batch, _over(height, block), _over(width, block), product([depth, block, block])]
    return [batch, product([height, block]), product([width, block]), _over(depth, block * block)]


def _space_to_batch(node: Node) -> Sizes:
    (batch, *rest), block = _data(node), setting(node, "block_shape")
    splits = node.op == "SPACE_TO_BATCH_ND"
    edges = setting(node, "paddings" if splits else "crops")
    for axis, step in enumerate(block):
        edge = edges[2 * axis] + edges[2 * axis + 1]
        size = rest[axis]
        rest[axis] = _over(_total([size, edge]), step) if splits else _total([product([size, step]), -edge])
    return [product([batch, *block]) if splits else _over(batch, math.prod(block)), *rest]


def _range(node: Node) -> Sizes:
    if any(tensor.size != 1 for tensor in node.inputs):
        raise ValueError(node)
    start, limit, delta = (tensor.array().reshape(-1)[0] for tensor in node.inputs)
    with np.errstate(all="ignore"):
        return [math.ceil(abs((limit - start) / delta))]


def _split(node: Node) -> list[Sizes]:
    data, (axis,), count = _data(node), setting(node, "axis"), len(node.outputs)
    if node.op == "SPLIT":
        return [_with(data, axis, _over(data[axis], count))] * count
    sizes = setting(node, "size_splits")
    return [
        _with(data, axis, _total([data[axis], -sum(sizes) - 1]) if size == -1 else size) for size in sizes
    ]


def _sequence(node: Node) -> Sizes:
    return [*_data(node)[:-1], node.inputs[1].dim(0)]


def _each(ops: Sequence[str], function: Callable[[Node], Any]) -> dict[str, Callable[[Node], Any]]:
    return dict.fromkeys(ops, function)


_SINGLE: dict[str, Callable[[Node], Sizes]] = {
    **_each(UNARY, _data),
    **_each((*BINARY, "SELECT_V2", "ADD_N"), lambda n: _broadcast(*map(_of, n.inputs))),
    **_each(POOLS, lambda n: _windowed(n, (n.attrs["filter_height"], n.attrs["filter_width"]), _data(n)[3])),
    **_each(REDUCERS, _reduce),
    **_each(RESIZES, lambda n: [_data(n)[0], *setting(n, "size"), _data(n)[3]]),
    **_each(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **_each(("ARG_MAX", "ARG_MIN"), lambda n: _with(_data(n), setting(n, "axis")[0])),
    **_each(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), _space_to_depth),
    **_each(("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), _space_to_batch),
    **_each(("BROADCAST_TO", "SCATTER_ND"), lambda n: setting(n, "shape")),
    **_each(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), lambda n: setting(n, "output_shape")),
    "CONV_2D": lambda n: _windowed(n, n.inputs[1].dims[1:3], n.inputs[1].dim(0)),
    "DEPTHWISE_CONV_2D": lambda n: _windowed(n, n.inputs[1].dims[1:3], n.inputs[1].dim(3)),
    "CONV_3D": lambda n: _windowed(n, n.inputs[1].dims[:3], n.inputs[1].dim(4)),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matmul,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda n: [*_data(n)[:-1], n.inputs[8].dim(1)],
    "UNIDIRECTIONAL_SEQUENCE_RNN": _sequence,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda n: _inserted(_data(n), setting(n, "axis")[0], 1),
    "TRANSPOSE": lambda n: [_data(n)[axis] for axis in setting(n, "perm")],
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "CONCATENATION": _concatenation,
    "PACK": lambda n: _inserted(_broadcast(*map(_of, n.inputs)), n.attrs["axis"], len(n.inputs)),
    "GATHER": _gather,
    "GATHER_ND": lambda n: _of(n.inputs[1])[:-1] + _data(n)[n.inputs[1].dim(-1) :],
    "EMBEDDING_LOOKUP": lambda n: _of(n.inputs[0]) + _data(n)[1:],
    "TILE": lambda n: [product(pair) for pair in zip(_data(n), setting(n, "multiples"), strict=True)],
    "SELECT": lambda n: _of(n.inputs[1]),
    "ONE_HOT": lambda n: _inserted(_data(n), n.attrs["axis"], setting(n, "depth")[0]),
    "SHAPE": lambda n: [n.inputs[0].rank],
    "RANK": lambda _: [],
    "FILL": lambda n: setting(n, "dims"),
    "RANGE": _range,
    "WHERE": lambda n: [None, n.inputs[0].rank],
    "BROADCAST_ARGS": lambda n: [max(tensor.dim(0) for tensor in n.inputs)],
    "RFFT2D": lambda n: [*_data(n)[:-2], setting(n, "fft_length")[0], setting(n, "fft_length")[1] // 2 + 1],
}
_SEVERAL: dict[str, Callable[[Node], Sequence[Sizes]]] = {
    "SPLIT": _split,
    "SPLIT_V": _split,
    "UNPACK": lambda n: [_with(_data(n), n.attrs["axis"])] * len(n.outputs),
    "TOPK_V2": lambda n: [_with(_data(n), -1, setting(n, "k")[0])] * 2,
}
