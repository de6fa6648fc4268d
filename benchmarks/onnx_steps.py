"""The steps of a random graph. Each turns one float tensor into another, and keeps values finite."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from benchmarks.onnx_draft import Draft
from graphfit.probing.choices import require

Step = Callable[[Draft, str], str]


def _axis(draft: Draft, x: str) -> int:
    return draft.rng.randrange(1, len(draft.shape(x)))


def _spatial(draft: Draft, x: str) -> int:
    require(3 <= len(draft.shape(x)) <= 5)
    return len(draft.shape(x)) - 2


def _positive(draft: Draft, x: str) -> str:
    return draft.op("Add", draft.op("Abs", x), draft.constant(0.5))


def convolution(draft: Draft, x: str) -> str:
    rng, rank, channels = draft.rng, _spatial(draft, x), draft.shape(x)[1]
    size, group = rng.choice([1, 3, 3, 5]), rng.choice([1, 1, 1, channels])
    filters = channels if group > 1 else rng.choice([4, 8, 12, 16])
    dilation = rng.choice([1, 1, 1, 2])
    weights = draft.weights([filters, channels // group] + [size] * rank, channels // group * size**rank)
    bias = [draft.uniform([filters])] if rng.random() < 0.7 else []
    pads, strides = [size // 2 * dilation] * 2 * rank, [rng.choice([1, 1, 2])] * rank
    return draft.op(
        "Conv", x, weights, *bias, pads=pads, strides=strides, dilations=[dilation] * rank, group=group
    )


def transposed_convolution(draft: Draft, x: str) -> str:
    rank, channels, size = _spatial(draft, x), draft.shape(x)[1], draft.rng.choice([2, 3, 4])
    weights = draft.weights([channels, 4] + [size] * rank, channels * size)
    dilations = [draft.rng.choice([1, 1, 2])] * rank
    return draft.op("ConvTranspose", x, weights, strides=[2] * rank, dilations=dilations)


def batch_norm(draft: Draft, x: str) -> str:
    channels = draft.shape(x)[1:2]
    return draft.op("BatchNormalization", x, *(draft.uniform(channels, 0.5, 1.5) for _ in range(4)))


def activation(draft: Draft, x: str) -> str:
    op = draft.rng.choice(
        ["Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu", "Clip", "SiLU"]
    )
    if op == "Clip":
        return draft.op(op, x, draft.constant(0), draft.constant(6))
    return draft.op("Mul", x, draft.op("Sigmoid", x)) if op == "SiLU" else draft.op(op, x)


def arithmetic(draft: Draft, x: str) -> str:
    shape = draft.shape(x)
    operand = draft.rng.choice([[], shape[-1:], shape[1:2] + [1] * (len(shape) - 2)])
    return draft.op(draft.rng.choice(["Add", "Mul", "Sub", "Div"]), x, draft.uniform(operand, 0.5, 1.5))


def join(draft: Draft, x: str) -> str:
    twins = [each for each in draft.features if each != x and draft.shape(each) == draft.shape(x)]
    other = draft.rng.choice(twins) if twins else draft.feature(draft.shape(x))
    op = draft.rng.choice(["Add", "Add", "Mul", "Sub", "Max", "Min", "Concat", "Concat", "Sum", "Mean"])
    return draft.op(op, x, other, axis=_axis(draft, x)) if op == "Concat" else draft.op(op, x, other)


def pool(draft: Draft, x: str) -> str:
    rank, size = _spatial(draft, x), draft.rng.choice([2, 3])
    op = draft.rng.choice(["MaxPool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"])
    if op.startswith("Global"):
        return draft.op("Mul", x, draft.op("Sigmoid", draft.op(op, x)))
    require(min(draft.shape(x)[2:]) >= size)
    pads, strides = [draft.rng.choice([0, size // 3])] * 2 * rank, [draft.rng.choice([1, 2])] * rank
    return draft.op(op, x, kernel_shape=[size] * rank, strides=strides, pads=pads)


def dense(draft: Draft, x: str) -> str:
    width, units = draft.shape(x)[-1], draft.rng.choice([8, 12, 16])
    if len(draft.shape(x)) == 2 and draft.rng.random() < 0.5:
        return draft.op("Gemm", x, draft.weights([units, width], width), draft.uniform([units]), transB=1)
    product = draft.op("MatMul", x, draft.weights([width, units], width))
    return draft.op("Add", product, draft.uniform([units])) if draft.rng.random() < 0.6 else product


def attention(draft: Draft, x: str) -> str:
    shape = draft.shape(x)
    require(len(shape) >= 3)
    keys = draft.op("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
    scores = draft.op("Mul", draft.op("MatMul", draft.op("Tanh", x), keys), draft.constant(shape[-1] ** -0.5))
    return draft.op("MatMul", draft.op("Softmax", scores, axis=-1), x)


def transpose(draft: Draft, x: str) -> str:
    rank = len(draft.shape(x))
    return draft.op("Transpose", x, perm=[0, *draft.rng.sample(range(1, rank), rank - 1)])


def reshape(draft: Draft, x: str) -> str:
    shape, rng = draft.shape(x), draft.rng
    if len(shape) == 2 or (len(shape) == 3 and rng.random() < 0.7):
        factor = next(each for each in (4, 3, 2, 1) if shape[-1] % each == 0)
        return draft.op("Reshape", x, draft.ints([*shape[:-1], factor, -1]))
    if rng.random() < 0.2:
        return draft.op("Flatten", x)
    if rng.random() < 0.5:
        return draft.op("Reshape", x, draft.ints([*shape[:-2], -1]))
    kept = draft.op("Slice", draft.op("Shape", x), draft.ints([0]), draft.ints([-2]))
    target = draft.op("Concat", kept, draft.ints([-1]), axis=0)
    return draft.op("Reshape", x, target, declared=[*shape[:-2], shape[-2] * shape[-1]])


def cut(draft: Draft, x: str) -> str:
    axis = _axis(draft, x)
    size = draft.shape(x)[axis]
    require(size >= 4)
    if size % 2 == 0 and draft.rng.random() < 0.4:
        first, second = draft.multi("Split", 2, x, axis=axis, split=[size // 2] * 2)
        return draft.op("Mul", first, draft.op("Sigmoid", second))
    start, end, step = draft.rng.choice([(0, size - 1, 1), (1, size, 1), (0, size, 2), (-1, -size - 1, -1)])
    return draft.op("Slice", x, starts=[start], ends=[end], axes=[axis], steps=[step])


def pad(draft: Draft, x: str) -> str:
    rank = _spatial(draft, x)
    require(min(draft.shape(x)[2:]) > 1)
    mode = draft.rng.choice(["constant", "constant", "reflect", "edge"])
    return draft.op("Pad", x, pads=([0, 0] + [1] * rank) * 2, mode=mode)


def resize(draft: Draft, x: str, modes: tuple[str, ...] = ("nearest", "linear")) -> str:
    rng, shape = draft.rng, draft.shape(x)
    require(len(shape) == 4 and min(shape[2:]) > 1)
    factor, mode = rng.choice([2, 2, 1.5, 0.5]), rng.choice(modes)
    sizes = draft.ints(shape[:2] + [max(2, int(size * factor)) for size in shape[2:]])
    how = ["", draft.constant([1, 1, 2, 2])] if factor == 2 else ["", "", sizes]
    coordinates = rng.choice(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
    rounding = rng.choice(["floor", "round_prefer_floor", "ceil"]) if mode == "nearest" else "floor"
    return draft.op(
        "Resize", x, *how, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding
    )


def normalize(draft: Draft, x: str) -> str:
    shape, kind = draft.shape(x), draft.rng.choice(["layer", "instance", "spelled out", "softmax"])
    require(shape[-1] >= 4)
    if kind == "softmax":
        return draft.op(draft.rng.choice(["Softmax", "LogSoftmax"]), x, axis=_axis(draft, x))
    if kind == "instance":
        _spatial(draft, x)
        return draft.op("InstanceNormalization", x, *(draft.uniform(shape[1:2]) for _ in "sb"), epsilon=1e-2)
    scale, bias = draft.uniform(shape[-1:]), draft.uniform(shape[-1:])
    if kind == "layer":
        return draft.op("LayerNormalization", x, scale, bias, epsilon=1e-2)
    centred = draft.op("Sub", x, draft.op("ReduceMean", x, axes=[-1]))
    variance = draft.op("ReduceMean", draft.op("Pow", centred, draft.constant(2)), axes=[-1])
    unit = draft.op("Div", centred, draft.op("Sqrt", draft.op("Add", variance, draft.constant(1e-2))))
    return draft.op("Add", draft.op("Mul", unit, scale), bias)


def gelu(draft: Draft, x: str) -> str:
    erf = draft.op("Erf", draft.op("Div", x, draft.constant(math.sqrt(2))))
    return draft.op("Mul", draft.op("Mul", x, draft.op("Add", erf, draft.constant(1))), draft.constant(0.5))


def reduce(draft: Draft, x: str, ops: tuple[str, ...] = ("Mean", "Max", "Min", "Sum")) -> str:
    reduced = draft.op(f"Reduce{draft.rng.choice(ops)}", draft.op("Sigmoid", x), axes=[_axis(draft, x)])
    return draft.op("Add", x, draft.op("Tanh", reduced))


def no_op(draft: Draft, x: str) -> str:
    op = draft.rng.choice(["Identity", "Dropout", "Cast"])
    return draft.op(op, x, to=TensorProto.FLOAT) if op == "Cast" else draft.op(op, x)


def rare_activation(draft: Draft, x: str) -> str:
    ops = "Softsign Softplus Selu Celu Mish HardSwish Gelu Erf Atan Asinh Sin Cos Neg"
    return draft.op(draft.rng.choice(ops.split()), x)


def rare_function(draft: Draft, x: str) -> str:
    op = draft.rng.choice(
        ["Sinh", "Cosh", "Tan", "Asin", "Acos", "Atanh", "Exp", "Log", "Sqrt", "Reciprocal", "Acosh"]
    )
    if op in ("Log", "Sqrt", "Reciprocal", "Acosh"):
        return draft.op(op, draft.op("Add", draft.op("Abs", x), draft.constant(1.5)))
    return draft.op(op, draft.op("Mul", draft.op("Tanh", x), draft.constant(0.9)))


def rare_reduction(draft: Draft, x: str) -> str:
    return reduce(draft, x, ("L1", "L2", "LogSum", "LogSumExp", "Prod", "SumSquare"))


def rare_resize(draft: Draft, x: str) -> str:
    return resize(draft, x, ("cubic",))


def rare_pool(draft: Draft, x: str) -> str:
    rank, op = _spatial(draft, x), draft.rng.choice(["LpPool", "GlobalLpPool", "MaxPool", "LRN"])
    require(min(draft.shape(x)[2:]) >= 3)
    if op == "LRN":
        require(rank == 2)
        return draft.op(op, x, size=3)
    if op == "GlobalLpPool":
        return draft.op("Add", x, draft.op("Tanh", draft.op(op, x)))
    dilated = {"dilations": [2] * rank} if op == "MaxPool" else {}
    return draft.op(op, x, kernel_shape=[2] * rank, **dilated)


def shuffle(draft: Draft, x: str) -> str:
    require(len(draft.shape(x)) == 4)
    batch, channels, height, width = draft.shape(x)
    kind = draft.rng.choice(["pixels", "channels", "windows", "DepthToSpace", "SpaceToDepth"])
    is_even = height % 2 == 0 and width % 2 == 0
    require(is_even if kind in ("windows", "SpaceToDepth") else channels % 4 == 0)
    if kind[0].isupper():
        return draft.op(kind, x, blocksize=2)
    split, perm, merged = {
        "pixels": ([channels // 4, 2, 2, height, width], [0, 1, 4, 2, 5, 3], [-1, 2 * height, 2 * width]),
        "channels": ([2, channels // 2, height, width], [0, 2, 1, 3, 4], [channels, height, width]),
        "windows": ([channels, height // 2, 2, width // 2, 2], [0, 2, 4, 1, 3, 5], [-1, channels, 4]),
    }[kind]
    moved = draft.op("Transpose", draft.op("Reshape", x, draft.ints([batch, *split])), perm=perm)
    return draft.op("Reshape", moved, draft.ints([batch, *merged]))


def high_rank(draft: Draft, x: str) -> str:
    axes = list(range(1, 1 + draft.rng.choice([5, 6]) - len(draft.shape(x))))
    require(axes)
    return draft.op("Squeeze", activation(draft, draft.op("Unsqueeze", x, axes=axes)), axes=axes)


def select(draft: Draft, x: str) -> str:
    mask = draft.op(draft.rng.choice(["Greater", "Less", "GreaterOrEqual"]), x, draft.constant(0))
    if draft.rng.random() < 0.5:
        within = draft.op("Less", x, draft.constant(1e4))
        mask = draft.op(draft.rng.choice(["And", "Xor"]), mask, within)
    if draft.rng.random() < 0.5:
        return draft.op("Mul", x, draft.op("Cast", mask, to=TensorProto.FLOAT))
    return draft.op("Where", mask, x, draft.op("Mul", x, draft.constant(0.1)))


def index(draft: Draft, x: str) -> str:
    axis, shape = _axis(draft, x), draft.shape(x)
    op = draft.rng.choice(["Gather", "Tile", "CumSum", "Trilu", "TopK", "GatherElements"])
    if op == "Gather":
        return draft.op(op, x, draft.ints(draft.rng.choices(range(shape[axis]), k=4)), axis=axis)
    if op == "GatherElements":
        return draft.op(op, x, draft.ints(np.indices(shape)[axis] // 2), axis=axis)
    if op == "Tile":
        return draft.op(op, x, repeats=[1 + (each == axis) for each in range(len(shape))])
    if op == "TopK":
        return draft.multi(op, 2, x, K=[(shape[-1] + 1) // 2])[0]
    return draft.op(op, x) if op == "Trilu" else draft.op(op, x, axis=axis, reverse=draft.rng.randrange(2))


def rare_normalization(draft: Draft, x: str) -> str:
    shape, op = draft.shape(x), draft.rng.choice(["LpNormalization", "GroupNormalization", "PRelu", "Einsum"])
    if op == "LpNormalization":
        return draft.op(op, _positive(draft, x), axis=_axis(draft, x), p=draft.rng.choice([1, 2]))
    if op == "PRelu":
        return draft.op(op, x, draft.uniform(shape[1:2] + [1] * (len(shape) - 2)))
    if op == "Einsum":
        others = "abcd"[: len(shape) - 2]
        equation = f"nk{others},km->nm{others}"
        return draft.op(op, x, draft.weights([shape[1], 8], shape[1]), equation=equation)
    require(_spatial(draft, x) and shape[1] % 2 == 0 and shape[-1] >= 4)
    scale, bias = draft.uniform(shape[1:2]), draft.uniform(shape[1:2])
    return draft.op(op, x, scale, bias, num_groups=2, epsilon=1e-2, declared=shape)


def other_type(draft: Draft, x: str) -> str:
    doubled = draft.op("Cast", x, to=TensorProto.DOUBLE)
    return draft.op("Cast", draft.op("Mul", doubled, draft.constant(0.7, np.float64)), to=TensorProto.FLOAT)


EVERYDAY: list[Step] = [
    *[convolution] * 6,
    *[activation] * 4,
    *[join] * 3,
    *(arithmetic, arithmetic, batch_norm, batch_norm, pool, pool, dense, dense, transposed_convolution),
    *(attention, transpose, reshape, cut, pad, resize, normalize, gelu, reduce, no_op),
]
RARE: list[Step] = [
    *(rare_activation, rare_activation, rare_function, rare_function, rare_reduction, rare_reduction),
    *(rare_resize, rare_pool, rare_normalization, shuffle, high_rank, select, index, other_type),
]
