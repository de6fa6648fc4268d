"""Convolutions, pools and matrix products."""

import math
from dataclasses import replace
from typing import Any

from graphfit.formats.tflite.builder import scaled
from graphfit.formats.tflite.operators import POOLS
from graphfit.probing.choices import require
from graphfit.probing.tflite.sketch import (
    INPUT_SCALE,
    LARGEST_CONSTANT,
    LARGEST_SIZE,
    REALS,
    Call,
    Dims,
    Operand,
    Sketch,
    recipe,
    typed,
)

LARGEST_WINDOW = 300
LARGEST_STEP = 70
WEIGHT_SCALE = 1 / 64
# The multiplier of the accumulator is a 64th of each: from far below one to above it.
RATIOS = (0.5, 2.0, 63.0, 128.0, 255.0 * 64, 256.0 * 64)


def _pair(s: Sketch, name: str, *options: int, cap: int) -> tuple[int, int]:
    value = s.size(name, *options, cap=cap)
    where = s.pick(f"{name} on", "both", "height", "width") if value > 1 else "both"
    return (1 if where == "width" else value, 1 if where == "height" else value)


def _window(s: Sketch, dilates: bool) -> tuple[Dims, tuple[int, int], dict[str, Any]]:
    """An input shape, and the size and options of a window that fits in it."""
    batch, height, width, channels = s.shape(4)
    kernel = _pair(s, "kernel", 3, 1, 2, 5, 8, 9, cap=LARGEST_WINDOW)
    strides = _pair(s, "stride", 1, 2, 3, 4, 8, cap=LARGEST_STEP)
    options = {
        "stride_h": strides[0],
        "stride_w": strides[1],
        "padding": s.pick("padding", "VALID", "SAME", pivots=("SAME",)),
    }
    gaps = _pair(s, "dilation", 1, 2, 3, cap=LARGEST_STEP) if dilates else (1, 1)
    if dilates:
        options |= {"dilation_h_factor": gaps[0], "dilation_w_factor": gaps[1]}
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)]
    fit = s.pick("input against window", "any", "one window", "two windows", "whole strides")
    sizes = [
        {"one window": span, "two windows": span + step, "whole strides": 2 * step}.get(fit, max(size, span))
        for size, span, step in zip((height, width), spans, strides, strict=True)
    ]
    return (batch, *sizes, channels), kernel, options | s.activation()


def _weights(s: Sketch, shape: Dims, axis: int, usual: str = "stored") -> Operand:
    require(0 < math.prod(shape) <= LARGEST_CONSTANT)
    forms = {
        "float32": ("float32", "int8 per axis", "int8", "int4 per axis", "float16"),
        "int8": ("int8", "int8 per axis", "int8 with zero point", "int4 per axis"),
        "int16": ("int8", "int8 per axis", "int16"),
    }
    form = s.pick("weights", *forms.get(s.type, (s.type,)))
    dtype = form.split()[0]
    origins = ("stored", "fed", "float16") if dtype == "float32" else ("stored", "fed")
    weights = Operand(shape, dtype, origin=s.pick("filter origin", usual, *origins))
    if dtype.startswith("float"):
        return weights
    scales = [WEIGHT_SCALE] * (shape[axis] if "per axis" in form else 1)
    zero_point = 120 if dtype == "uint8" else 5 * ("zero point" in form)
    return replace(weights, quantization=scaled(scales, zero_point, axis % len(shape)))


def _bias(s: Sketch, weights: Operand, channels: int) -> list[Operand | None]:
    origins = ("stored", "fed", "absent", "left out", *(("float16",) if s.type == "float32" else ()))
    origin = s.pick("bias origin", *origins)
    if origin in ("absent", "left out"):
        return [None] if origin == "absent" else []
    if not s.is_quantized or weights.quantization is None:
        return [Operand((channels,), s.type, origin=origin)]
    dtype = s.pick("bias type", "int64", "int32") if s.type == "int16" else "int32"
    scales = [INPUT_SCALE * scale for scale in weights.quantization.scales]
    return [Operand((channels,), dtype, scaled(scales), origin)]


@recipe(*POOLS)
def pool(s: Sketch) -> Call:
    s.use_types(*REALS)
    shape, (height, width), options = _window(s, dilates=False)
    return s.call(s.data(shape), filter_height=height, filter_width=width, **options)


@recipe("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(s: Sketch) -> Call:
    s.use_types(*REALS)
    shape, kernel, options = _window(s, dilates=True)
    if s.op == "CONV_2D":
        groups = s.pick("groups", 1, 2, 4)
        features = s.size("features", 8, 1, 4, cap=LARGEST_SIZE)
        require(shape[3] % groups == 0 and features % groups == 0)
        weights = _weights(s, (features, *kernel, shape[3] // groups), 0)
    else:
        features = shape[3] * s.pick("multiplier", 1, 2, 8)
        weights = _weights(s, (1, *kernel, features), 3)
    return s.call(
        s.data(shape), weights, *_bias(s, weights, features), results=[s.result(*RATIOS)], **options
    )


@recipe("TRANSPOSE_CONV")
def transposed_convolution(s: Sketch) -> Call:
    s.use_types(*REALS)
    shape = s.shape(4)
    kernel = _pair(s, "kernel", 3, 1, 2, 4, 9, cap=LARGEST_STEP)
    strides = _pair(s, "stride", 2, 1, 3, 4, cap=16)
    padding, extra = s.pick("padding", "SAME", "VALID"), s.flag("output is one off")
    sizes = [
        size * step - (extra and step > 1)
        if padding == "SAME"
        else (size - 1) * step + taps + (extra and step > 1)
        for size, step, taps in zip(shape[1:3], strides, kernel, strict=True)
    ]
    features = s.size("features", 8, 1, cap=LARGEST_SIZE)
    weights = _weights(s, (features, *kernel, shape[3]), 0)
    wanted = s.setting("output_shape", (shape[0], *sizes, features))
    options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1], **s.activation()}
    inputs = (wanted, weights, s.data(shape), *_bias(s, weights, features))
    return s.call(*inputs, results=[s.result(*RATIOS)], **options)


@recipe("CONV_3D", "CONV_3D_TRANSPOSE")
def convolution_3d(s: Sketch) -> Call:
    s.use_types("float32")
    shape, taps, stride = s.shape(5), s.pick("kernel", 1, 3), s.pick("stride", 1, 2)
    gap, padding = s.pick("dilation", 1, 2), s.pick("padding", "SAME", "VALID")
    options: dict[str, Any] = {"padding": padding, **s.activation()}
    for axis in "dhw":
        options |= {f"stride_{axis}": stride, f"dilation_{axis}_factor": gap}
    if s.op == "CONV_3D":
        weights = _weights(s, (taps, taps, taps, shape[4], 8), 4)
        return s.call(s.data(shape), weights, *_bias(s, weights, 8), **options)
    weights = _weights(s, (taps, taps, taps, 8, shape[4]), 3)
    wanted = s.setting("output_shape", (shape[0], *(size * stride for size in shape[1:4]), 8))
    return s.call(wanted, weights, s.data(shape), *_bias(s, weights, 8), **options)


@recipe("FULLY_CONNECTED")
def fully_connected(s: Sketch) -> Call:
    s.use_types(*REALS)
    shape = s.shape(2, 1, 3, 4, 5)
    image = s.pick("image", "none", "one pixel", "flattened")
    shape = {"one pixel": (1, 1, 1, shape[-1]), "flattened": (1, 3, 3, shape[-1])}.get(image, shape)
    keeps = s.flag("keep_num_dims")
    flattens = len(shape) > 2 and not keeps and (image == "flattened" or s.flag("flattens"))
    depth = math.prod(shape[1:]) if flattens else shape[-1]
    features = s.size("features", 8, 1, cap=LARGEST_SIZE)
    weights = _weights(s, (features, depth), 0)
    options = {"keep_num_dims": keeps, "asymmetric_quantize_inputs": s.flag("asymmetric"), **s.activation()}
    return s.call(
        s.data(shape), weights, *_bias(s, weights, features), results=[s.result(*RATIOS)], **options
    )


@recipe("BATCH_MATMUL")
def batch_matmul(s: Sketch) -> Call:
    s.use_types(*REALS)
    shape = s.shape(3, 2, 4, 5)
    adj_x, adj_y = s.flag("adj_x"), s.flag("adj_y")
    batches = {"same": shape[:-2], "none": (), "ones": (1,) * (len(shape) - 2), "fewer": shape[1:-2]}
    matrix = (shape[-2 if adj_x else -1], s.size("features", 8, 1, cap=LARGEST_SIZE))
    other = (*batches[s.pick("second batches", *batches)], *(matrix[::-1] if adj_y else matrix))
    weights = _weights(s, other, -2 if adj_y else -1, usual="fed")
    if s.type == "int16" and weights.origin == "fed":
        weights = typed(other, "int16")
    return s.call(s.data(shape), weights, results=[s.result(*RATIOS)], adj_x=adj_x, adj_y=adj_y)
