"""Operators that convert to and from integers, or compute on them."""

import numpy as np

from graphfit.probing.choices import require
from graphfit.probing.onnx.recipes.convolution import filters, window
from graphfit.probing.onnx.sketch import Call, Dims, Operand, Sketch, recipe

MS = "com.microsoft."


def _parameters(s: Sketch, dtype: str, shape: Dims = (), name: str = "") -> list[Operand | None]:
    """A scale and a zero point. With a `name`, some cases feed them."""
    scale, zero = np.full(shape, 0.05), np.full(shape, 0 if shape or dtype.startswith("int") else 128)
    if name:
        return [s.setting(name, scale, "float32"), s.setting(name, zero, dtype)]
    return [s.fixed(scale, "float32"), s.fixed(zero, dtype)]


@recipe("QuantizeLinear", "DequantizeLinear", MS + "QuantizeLinear", MS + "DequantizeLinear")
def convert(s: Sketch) -> Call:
    quantizes, is_contrib = "Dequantize" not in s.op, s.op.startswith(MS)
    wide = ("uint16", "int16") if s.version >= 21 or is_contrib else ()
    stored = s.pick("type", "uint8", "int8", *wide, *([] if quantizes else ["int32"]))
    real = s.pick("real type", "float32", "float16") if s.version >= 19 else "float32"
    shape = s.shape()
    settings, each = {}, list[int]()
    grain = s.pick("grain", "tensor", "list of one", "channel", "block") if s.has("axis") else "tensor"
    if grain in ("channel", "block"):
        require(len(shape) > 1)
        settings["axis"], each = 1, [shape[1]]
    if grain == "block":
        require(not is_contrib)
        settings["block_size"], each = 2, [shape[0], (shape[1] + 1) // 2, *shape[2:]]
    each = [1] if grain == "list of one" else each
    scale = s.setting("scale", np.full(each, 0.05), real)
    has_zero = (quantizes and stored != "uint8") or s.flag("has zero point", True)
    zero = s.setting("zero point", np.zeros(each), stored) if has_zero else None
    data = s.data(shape, real) if quantizes else s.operand("data", shape, stored, constant=False)
    return s.call(data, scale, zero, results=[Operand(shape, stored if quantizes else real)], **settings)


@recipe("DynamicQuantizeLinear")
def dynamic_quantize(s: Sketch) -> Call:
    return s.call(s.data(s.shape(), "float32"), outputs=3)


def _types(s: Sketch) -> tuple[str, str]:
    return s.pick("type", "uint8", "int8"), s.pick("weight type", "int8", "uint8")


@recipe("QLinearConv", "ConvInteger")
def integer_convolution(s: Sketch) -> Call:
    data_type, weight_type = _types(s)
    shape, settings = window(s)
    kernel, features = filters(s, shape, settings)
    data, weights = s.data(shape, data_type), s.operand("weights", kernel, weight_type)
    of_data = _parameters(s, data_type, name="data scale")
    if s.op == "ConvInteger":
        return s.call(data, weights, of_data[1], s.fixed(0, weight_type), **settings)
    of_weights = _parameters(s, weight_type, (features,) if s.flag("per channel") else ())
    bias = s.operand("bias", (features,), "int32") if s.flag("has bias", True) else None
    return s.call(data, *of_data, weights, *of_weights, *_parameters(s, data_type), bias, **settings)


@recipe("QLinearMatMul", "MatMulInteger")
def integer_matmul(s: Sketch) -> Call:
    data_type, weight_type = _types(s)
    left = s.data((1, 2, 2, 3, 8)[-s.pick("left rank", 3, 1, 2, 4, 5) :], data_type)
    right = s.operand("right", (2, 2, 8, 4)[-s.pick("right rank", 2, 3, 4) :], weight_type)
    of_left = _parameters(s, data_type, name="left scale")
    of_right = _parameters(s, weight_type, (4,) if s.flag("per channel") else ())
    if s.op == "MatMulInteger":
        return s.call(left, right, of_left[1], of_right[1])
    return s.call(left, *of_left, right, *of_right, *_parameters(s, data_type))


@recipe(*(MS + "QLinear" + name for name in ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "Concat")))
@recipe(MS + "QLinearAveragePool", MS + "QLinearGlobalAveragePool")
def integer_activation(s: Sketch) -> Call:
    dtype, name = s.pick("type", "uint8", "int8"), s.op.removeprefix(MS + "QLinear")
    shape = (1, 4, 6, 8)
    count = 2 if name in ("Add", "Mul", "Concat") else 1
    inputs = [operand for _ in range(count) for operand in (s.data(shape, dtype), *_parameters(s, dtype))]
    of_output = _parameters(s, dtype)
    result = {"Concat": (1, 8, 6, 8), "AveragePool": (1, 4, 5, 7), "GlobalAveragePool": (1, 4, 1, 1)}
    call = s.call(*(of_output + inputs if name == "Concat" else inputs + of_output))
    call.results = [Operand(result.get(name, shape), dtype)]
    call.attributes = {
        "Concat": {"axis": 1},
        "Softmax": {"axis": 3, "opset": 13},
        "AveragePool": {"kernel_shape": [2, 2]},
    }.get(name, {})  # type: ignore[assignment]
    return call


@recipe(MS + "QGemm", MS + "DynamicQuantizeMatMul", MS + "MatMulIntegerToFloat")
def fused_integer_matmul(s: Sketch) -> Call:
    weights, results = s.operand("weights", (8, 4), "int8"), [Operand((3, 4), "float32")]
    of_data, of_weights = _parameters(s, "uint8"), _parameters(s, "int8")
    if s.op.endswith("DynamicQuantizeMatMul"):
        return s.call(s.data((3, 8), "float32"), weights, *of_weights, results=results)
    if s.op.endswith("QGemm"):
        return s.call(s.data((3, 8), "uint8"), *of_data, weights, *of_weights, results=results)
    return s.call(s.data((3, 8), "uint8"), weights, of_data[0], of_weights[0], results=results)


@recipe(MS + "MatMulNBits")
def packed_matmul(s: Sketch) -> Call:
    bits, block = s.pick("bits", 4, 2, 8), s.pick("block_size", 32, 16, 64, 128)
    depth, columns = s.pick("depth", 128, 136), s.pick("columns", 32, 4)
    leading, blocks = (1, 1, 3)[1 - s.pick("rank", 3, 2, 4) :], -(-depth // block)
    weights = s.fixed(np.ones((columns, blocks, block * bits // 8)), "uint8")
    scales = s.fixed(np.full(columns * blocks if s.flag("flat scales") else (columns, blocks), 0.05), s.dtype)
    zeros = (
        s.fixed(np.full((columns, -(-blocks * bits // 8)), 0x88), "uint8") if s.flag("has zeros") else None
    )
    bias = s.fixed(np.ones(columns), s.dtype) if s.flag("has bias") else None
    inputs = (s.data((*leading, depth)), weights, scales, zeros, None, bias)
    return s.call(
        *inputs, results=[s.data((*leading, columns))], K=depth, N=columns, bits=bits, block_size=block
    )
