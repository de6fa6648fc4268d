"""The steps of a random TFLite graph. Each takes a tensor and gives another of the same type."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from benchmarks.tflite_draft import Draft
from graphfit.graph import Tensor
from graphfit.probing.choices import require

Step = Callable[[Draft, Tensor], Tensor]
MOST_ELEMENTS = 6000


def _window(d: Draft, x: Tensor, sizes: list[int], strides: list[int]) -> tuple[int, dict[str, int | str]]:
    require(x.rank == 4)
    size, stride = d.rng.choice(sizes), d.rng.choice(strides)
    fits = min(x.dims[1:3]) >= size + stride
    padding = d.rng.choice(["SAME", "SAME", "VALID"]) if fits else "SAME"
    return size, {"stride_h": stride, "stride_w": stride, "padding": padding}


def convolution(d: Draft, x: Tensor) -> Tensor:
    size, options = _window(d, x, [1, 1, 3, 3, 5], [1, 1, 1, 2])
    weights = d.weights(x, (d.rng.choice([4, 8, 8, 16]), size, size, x.dim(3)), 0)
    return d.compute("CONV_2D", x, *weights, **options, **d.activation())


def depthwise(d: Draft, x: Tensor) -> Tensor:
    size, options = _window(d, x, [3, 3, 5], [1, 1, 2])
    weights = d.weights(x, (1, size, size, x.dim(3)), 3)
    return d.compute("DEPTHWISE_CONV_2D", x, *weights, **options, **d.activation())


def dense(d: Draft, x: Tensor) -> Tensor:
    require(x.rank != 4 or d.rng.random() < 0.2)
    weights = d.weights(x, (d.rng.choice([8, 16, 24]), x.dim(-1)), 0)
    return d.compute("FULLY_CONNECTED", x, *weights, keep_num_dims=x.rank > 2, **d.activation())


def pool(d: Draft, x: Tensor, sizes: tuple[int, ...] = (2, 3), strides: tuple[int, ...] = (1, 2)) -> Tensor:
    size, options = _window(d, x, list(sizes), list(strides))
    op = d.rng.choice(["MAX_POOL_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"])
    return d.move(op, x, filter_height=size, filter_width=size, **options)


def skip_connection(d: Draft, x: Tensor) -> Tensor:
    return d.compute(d.rng.choice(["ADD", "ADD", "MUL", "SUB"]), x, d.partner(x), **d.activation())


def affine(d: Draft, x: Tensor) -> Tensor:
    shape = d.rng.choice([(), x.dims[-1:], (*[1] * (x.rank - 1), x.dim(-1))])
    return d.compute(d.rng.choice(["ADD", "MUL", "SUB"]), x, d.constant(x, shape))


def activation(d: Draft, x: Tensor) -> Tensor:
    op = d.rng.choice(["RELU", "RELU6", "LOGISTIC", "LOGISTIC", "TANH", "LEAKY_RELU"])
    y = d.compute(op, x, **({"alpha": 0.1} if op == "LEAKY_RELU" else {}))
    return d.compute("MUL", x, y) if op == "LOGISTIC" and d.rng.random() < 0.5 else y


def concatenate(d: Draft, x: Tensor) -> Tensor:
    other = d.partner(x)
    if other.quantization != x.quantization:
        other = d.quantize(other, x.quantization)
    return d.move("CONCATENATION", x, other, axis=d.rng.choice([-1, x.rank - 1, 1]))


def pad(d: Draft, x: Tensor) -> Tensor:
    require(x.rank > 2)
    edge = d.rng.choice([(1, 1), (0, 1)])
    return d.move("PAD", x, paddings=[(0, 0), *[edge] * (x.rank - 2), (0, 0)])


def reshape(d: Draft, x: Tensor) -> Tensor:
    require(x.rank != 4 or d.rng.random() < 0.3)
    batch, rows, depth = x.dim(0), x.size // x.dim(0) // x.dim(-1), x.dim(-1)
    height = next(size for size in (4, 3, 2, 1) if rows % size == 0)
    shape = (batch, rows, depth) if x.rank == 4 else (batch, height, rows // height, depth)
    return d.move("RESHAPE", x, shape=shape)


def odd_convolution(d: Draft, x: Tensor) -> Tensor:
    """Dilated, grouped, widely strided, or with a depth multiplier."""
    size, options = _window(d, x, [1, 3, 4, 7], [1, 1, 3, 4])
    depth, form = x.dim(3), d.rng.choice(["plain", "dilated", "grouped", "multiplier"])
    if form == "dilated":
        gap = d.rng.choice([2, 3, 4])
        options = {"padding": "SAME", "dilation_h_factor": gap, "dilation_w_factor": gap}
    if form == "multiplier":
        return d.compute("DEPTHWISE_CONV_2D", x, *d.weights(x, (1, size, size, 2 * depth), 3), **options)
    groups = 2 if form == "grouped" and depth % 2 == 0 else 1
    weights = d.weights(x, (8, size, size, depth // groups), 0, hybrid=groups == 1)
    return d.compute("CONV_2D", x, *weights, **options)


def odd_pool(d: Draft, x: Tensor) -> Tensor:
    return pool(d, x, (1, 2, 4, 5, 9), (1, 2, 3, 4))


def transposed_convolution(d: Draft, x: Tensor) -> Tensor:
    require(x.rank == 4)
    size, stride = d.rng.choice([2, 3, 4]), d.rng.choice([1, 2, 2, 3])
    shape = d.builder.constant([x.dim(0), x.dim(1) * stride, x.dim(2) * stride, 4], "int32")
    stored, bias = d.weights(x, (4, size, size, x.dim(3)), 0, hybrid=False)
    return d.compute(
        "TRANSPOSE_CONV", shape, stored, x, bias, padding="SAME", stride_h=stride, stride_w=stride
    )


def resize(d: Draft, x: Tensor) -> Tensor:
    require(x.rank == 4)
    factor = d.rng.choice([2, 2, 2, 3, 4, 1.5, 0.5])
    mode = d.rng.choice([{}, {"half_pixel_centers": True}, {"align_corners": True}])
    size = [max(int(each * factor), 2) for each in x.dims[1:3]]
    return d.move(d.rng.choice(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]), x, size=size, **mode)


def rare_activation(d: Draft, x: Tensor) -> Tensor:
    op = d.rng.choice(["HARD_SWISH", "GELU", "ELU", "ABS", "RELU_N1_TO_1", "RELU_0_TO_1", "PRELU"])
    slope = [d.constant(x, (*[1] * (x.rank - 2), x.dim(-1)), 0.05, 0.3)] if op == "PRELU" else []
    return d.compute(op, x, *slope)


def normalize(d: Draft, x: Tensor) -> Tensor:
    return d.compute(d.rng.choice(["SOFTMAX", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"]), x)


def in_float(d: Draft, x: Tensor) -> Tensor:
    """Work that a quantiser leaves in float."""
    y = d.builder.op("DEQUANTIZE", x) if x.quantization else x
    op = d.rng.choice(["SIN", "COS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "SQUARE", "EXP", "LOG", "SQRT"])
    if op in ("EXP", "LOG", "SQRT"):
        y = d.compute("ADD", d.compute("LOGISTIC", y), d.constant(y, (), 0.5, 1))
    y = d.compute(op, y)
    other = d.rng.choice(["", "", "", "DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "ATAN2", "CUMSUM", "CAST"])
    if other == "CUMSUM":
        y = d.move(other, y, axis=d.rng.randrange(y.rank))
    elif other == "CAST":
        y = d.move(other, d.move(other, y, dtype="int32"), dtype="float32")
    elif other:
        y = d.compute(other, y, d.builder.constant(np.full(y.dims if other == "ATAN2" else (), 2), "float32"))
    return d.quantize(y) if x.quantization else y


def extreme(d: Draft, x: Tensor) -> Tensor:
    op, other = d.rng.choice(["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"]), d.partner(x)
    if op == "SQUARED_DIFFERENCE":
        return d.compute(op, x, other)
    if other.quantization != x.quantization and d.rng.random() < 0.7:
        other = d.quantize(other, x.quantization)
    return d.move(op, x, other)


def select(d: Draft, x: Tensor) -> Tensor:
    mask = d.move(d.rng.choice(["GREATER", "LESS_EQUAL"]), x, d.constant(x, ()))
    other = d.builder.constant(np.ones(x.dims), x.dtype, x.quantization)
    return d.move(d.rng.choice(["SELECT", "SELECT_V2"]), mask, x, other)


def reduce_and_apply(d: Draft, x: Tensor) -> Tensor:
    axes = d.rng.choice([[x.rank - 1], [1], list(range(1, x.rank - 1)) or [1]])
    op = d.rng.choice(["MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
    summary = (d.compute if op in ("MEAN", "SUM") else d.move)(op, x, axis=axes, keep_dims=True)
    return d.compute(d.rng.choice(["SUB", "MUL"]), x, summary)


def attention(d: Draft, x: Tensor) -> Tensor:
    require(x.rank in (3, 4) and x.dim(-2) <= 32)
    scores = d.compute("SOFTMAX", d.compute("BATCH_MATMUL", x, x, adj_y=True))
    return d.compute("BATCH_MATMUL", scores, x)


def transpose(d: Draft, x: Tensor) -> Tensor:
    return d.move("TRANSPOSE", x, perm=[0, *d.rng.sample(range(1, x.rank), x.rank - 1)])


def shuffle_channels(d: Draft, x: Tensor) -> Tensor:
    require(x.dim(-1) % 2 == 0)
    grouped = d.move("RESHAPE", x, shape=(*x.dims[:-1], 2, x.dim(-1) // 2))
    swapped = d.move("TRANSPOSE", grouped, perm=[*range(x.rank - 1), x.rank, x.rank - 1])
    return d.move("RESHAPE", swapped, shape=x.dims)


def crop(d: Draft, x: Tensor) -> Tensor:
    forms: list[str | int] = ["sized", "to the end", 1, 2, -1]
    axis, form = d.rng.randrange(1, x.rank), d.rng.choice(forms)
    require(x.dim(axis) > 3)
    begin = [int(index == axis) for index in range(x.rank)]
    if isinstance(form, str):
        sizes = [size - start if form == "sized" else -1 for size, start in zip(x.dims, begin, strict=True)]
        return d.move("SLICE", x, begin=begin, size=sizes)
    strides, every = [form if start else 1 for start in begin], 2**x.rank - 1
    masks = {"begin_mask": every * (form < 0), "end_mask": every}
    return d.move("STRIDED_SLICE", x, begin=begin, end=[0] * x.rank, strides=strides, **masks)


def split_and_gate(d: Draft, x: Tensor) -> Tensor:
    axis = d.rng.choice([1, x.rank - 1])
    half, odd = divmod(x.dim(axis), 2)
    require(not odd)
    if d.rng.choice(["SPLIT", "SPLIT_V"]) == "SPLIT":
        first, second = d.builder.multi("SPLIT", 2, None, x, axis=axis)
    else:
        first, second = d.builder.multi("SPLIT_V", 2, x, axis=axis, size_splits=[half, half])
    return d.compute("MUL", first, d.compute("LOGISTIC", second))


def stack(d: Draft, x: Tensor) -> Tensor:
    axis = d.rng.randint(1, x.rank)
    if d.rng.random() < 0.5:
        return d.move("SQUEEZE", activation(d, d.move("EXPAND_DIMS", x, axis=axis)), squeeze_dims=[axis])
    return d.compute("ADD", *d.builder.multi("UNPACK", 2, d.move("PACK", x, x, axis=axis), axis=axis))


def rearrange(d: Draft, x: Tensor) -> Tensor:
    axis, op = (
        d.rng.randrange(1, x.rank),
        d.rng.choice(["GATHER", "TILE", "REVERSE_V2", "MIRROR_PAD", "PADV2"]),
    )
    require(x.dim(axis) > 2)
    marks = [int(index == axis) for index in range(x.rank)]
    if op == "GATHER":
        return d.move(op, x, indices=d.rng.sample(range(x.dim(axis)), x.dim(axis) - 1), axis=axis)
    if op == "TILE":
        return d.move(op, x, multiples=[1 + mark for mark in marks])
    if op == "REVERSE_V2":
        return d.move(op, x, axis=[axis])
    value = d.builder.constant(1, x.dtype, x.quantization)
    extra = {"constant_values": value} if op == "PADV2" else {"mode": d.rng.choice(["REFLECT", "SYMMETRIC"])}
    return d.move(op, x, paddings=[(mark, mark) for mark in marks], **extra)


def blocks(d: Draft, x: Tensor) -> Tensor:
    require(x.rank == 4)
    op = d.rng.choice(["DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND"])
    require(x.dim(3) % 4 == 0 if op == "DEPTH_TO_SPACE" else x.dim(1) % 2 == x.dim(2) % 2 == 0)
    if op != "SPACE_TO_BATCH_ND":
        return d.move(op, x, block_size=2)
    # The old way to write a dilated convolution.
    spread = d.move(op, x, block_shape=[2, 2], paddings=[(2, 2)] * 2)
    y = d.compute("DEPTHWISE_CONV_2D", spread, *d.weights(x, (1, 3, 3, x.dim(3)), 3), padding="VALID")
    return d.move("BATCH_TO_SPACE_ND", y, block_shape=[2, 2], crops=[(0, 0)] * 2)


def computed_reshape(d: Draft, x: Tensor) -> Tensor:
    """What Keras writes for a reshape that keeps the batch."""
    batch = d.move("STRIDED_SLICE", d.move("SHAPE", x), begin=[0], end=[1], strides=[1], shrink_axis_mask=1)
    rest = [np.asarray(size, np.int32) for size in (x.size // x.dim(0) // x.dim(-1), x.dim(-1))]
    return d.move("RESHAPE", x, d.move("PACK", batch, *rest, axis=0))


EVERYDAY: list[Step] = [
    *[convolution] * 4,
    *[dense, depthwise, skip_connection, activation] * 2,
    *(pool, affine, concatenate, pad, reshape),
]
RARE: list[Step] = [
    *[in_float, rearrange] * 3,
    *[rare_activation, resize, normalize, crop] * 2,
    *(odd_convolution, odd_pool, transposed_convolution, extreme, select, reduce_and_apply, attention),
    *(transpose, shuffle_channels, split_and_gate, stack, blocks, computed_reshape),
]
