"""Operators that work on each element by itself."""

from dataclasses import replace

from graphfit.formats.tflite.builder import scaled
from graphfit.formats.tflite.operators import BINARY, COMPARISONS
from graphfit.probing.choices import require
from graphfit.probing.tflite.sketch import (
    QUANTIZED,
    TYPES,
    ZERO_POINTS,
    Call,
    Dims,
    Operand,
    Sketch,
    recipe,
    resized,
    typed,
)

UNARY = (
    *(
        "ABS",
        "CEIL",
        "COS",
        "ELU",
        "EXP",
        "FLOOR",
        "HARD_SWISH",
        "LOG",
        "NEG",
        "RELU",
        "RELU6",
        "RELU_0_TO_1",
    ),
    *("RELU_N1_TO_1", "ROUND", "RSQRT", "SIGN", "SIN", "SQRT", "SQUARE", "ZEROS_LIKE"),
)
LOGICAL = ("LOGICAL_AND", "LOGICAL_OR")
# Both sides of the edges of fixed-point multipliers.
RATIOS = (0.5, 2.0, 2**-17, 2**-16, 0.99 * 2**-10, 2**-10, 0.99 * 2**-8, 2**-8, 127.0, 129.0, 255.0, 256.0)
# The range that the kernels demand of a quantised result, as its lowest value and its width.
FIXED_RANGES = {
    "LOGISTIC": (0, 1),
    "SOFTMAX": (0, 1),
    "TANH": (-1, 2),
    "L2_NORMALIZATION": (-1, 2),
    "LOG_SOFTMAX": (-255 / 16, 16),
}


def fixed_range(op: str, name: str) -> Operand:
    if name not in QUANTIZED:
        return typed(None, name)
    if name == "int16":
        return Operand(None, name, scaled(2**-15))
    lowest, width = FIXED_RANGES[op]
    return Operand(None, name, scaled(width / 256, round(-lowest * 256 / width) - 128 * (name == "int8")))


@recipe(*UNARY)
def unary(s: Sketch) -> Call:
    return s.call(s.data(s.shape()))


@recipe("LOGICAL_NOT")
def logical_not(s: Sketch) -> Call:
    s.use_types("bool")
    return s.call(s.data(s.shape()))


@recipe("GELU")
def gelu(s: Sketch) -> Call:
    return s.call(s.data(s.shape()), approximate=s.flag("approximate"))


@recipe("LEAKY_RELU")
def leaky_relu(s: Sketch) -> Call:
    alpha = s.pick("alpha", 0.25, 0.0, 2**-8, 0.99 * 2**-8, 1.0, 2.0, -0.5)
    return s.call(s.data(s.shape()), results=[s.result(*RATIOS)], alpha=alpha)


@recipe("LOGISTIC", "TANH")
def squashing(s: Sketch) -> Call:
    data = s.data(s.shape())
    if s.type == "int16":
        data = replace(data, quantization=scaled(2**-12))
    return s.call(data, results=[fixed_range(s.op, s.type)])


@recipe("QUANTIZE")
def quantize(s: Sketch) -> Call:
    s.use_types("float32", *QUANTIZED, "float16")
    target = s.pick("to", s.type if s.is_quantized else "int8", *QUANTIZED, "int32")
    result = Operand(None, target, scaled(1 / 16, ZERO_POINTS.get(target, 0)))
    return s.call(s.data(s.shape()), results=[s.rescaled(result, "output", *RATIOS)])


@recipe("DEQUANTIZE")
def dequantize(s: Sketch) -> Call:
    s.use_types(*QUANTIZED, "float16")
    shape = s.shape()
    data = s.data(shape)
    if s.type == "int8" and shape and s.flag("per axis"):
        data = replace(
            data, quantization=scaled([0.1 + n / 1000 for n in range(shape[-1])], 0, len(shape) - 1)
        )
    return s.call(data, results=[typed(None, "float32")])


@recipe("CAST")
def cast(s: Sketch) -> Call:
    others = [name for name in (*TYPES, "plain int16") if name not in QUANTIZED]
    target = s.pick("to", "int32" if s.type == "float32" else "float32", *others)
    return s.call(s.data(s.shape()), results=[typed(None, target)])


@recipe("BITCAST")
def bitcast(s: Sketch) -> Call:
    s.use_types("float32", "int32")
    shape = s.shape()
    return s.call(s.data(shape), results=[typed(shape, "int32" if s.type == "float32" else "float32")])


@recipe("FAKE_QUANT")
def fake_quant(s: Sketch) -> Call:
    s.use_types("float32")
    return s.call(s.data(s.shape()), min=-1.0, max=1.0, num_bits=8)


@recipe("BUCKETIZE")
def bucketize(s: Sketch) -> Call:
    s.use_types("float32", "int32")
    return s.call(s.data(s.shape()), results=[typed(None, "int32")], boundaries=(0.0, 1.0))


@recipe("REAL", "IMAG", "COMPLEX_ABS")
def of_complex(s: Sketch) -> Call:
    return s.call(typed(s.shape(), "complex64"), results=[typed(None, "float32")])


def operand_shapes(s: Sketch, usual: str = "same") -> tuple[Dims, Dims, bool]:
    """Two shapes that broadcast, and whether the second is as a rule a constant's."""
    shape = s.shape()
    if not shape:
        return shape, shape, False
    ones = (1,) * len(shape)
    forms = {
        "same": shape,
        "scalar": (),
        "one": (1,),
        "ones": ones,
        "channels": shape[-1:],
        "ranked channels": (*ones[1:], shape[-1]),
        "short ranked channels": (*ones[2:], shape[-1]),
        "no batch": shape[1:],
        "last two": shape[-2:],
        "one batch": resized(shape, 0, 1),
        "one channel": resized(shape, -1, 1),
        "one column": resized(shape, -2, 1),
        "both ways": resized(shape, -1, 1),
    }
    stored = ("scalar", "one", "ones", "channels", "ranked channels", "no batch")
    forms |= {f"stored {name}": forms[name] for name in stored}
    form = s.pick("second shape", usual, *forms)
    first = resized(shape, -2, 1) if form == "both ways" else shape
    left, right = (forms[form], first) if s.flag("swapped") else (first, forms[form])
    return left, right, form.startswith("stored")


@recipe(*sorted(BINARY))
def binary(s: Sketch) -> Call:
    if s.op in LOGICAL:
        s.use_types("bool")
    elif s.op in ("BITWISE_XOR", "RIGHT_SHIFT"):
        s.use_types("int32", "plain int8", "plain uint8")
    is_slope = s.op == "PRELU"
    left, right, is_stored = operand_shapes(s, "channels" if is_slope else "same")
    first = s.data(left)
    second = s.rescaled(s.data(right, "second", "stored" if is_slope or is_stored else "fed"), "second")
    if s.op in COMPARISONS:
        return s.call(first, second, results=[typed(None, "bool")])
    result = s.result()
    if s.op == "MUL":  # Its multiplier has both inputs' scales.
        result = s.result(*(16 * ratio for ratio in RATIOS))
    elif s.op in ("ADD", "SUB"):
        result = s.result(*RATIOS)
    options = s.activation() if s.op in ("ADD", "SUB", "MUL", "DIV") else {}
    general = {"pot_scale_int16": False} if s.op in ("ADD", "SUB") else {}
    return s.call(first, second, results=[result], **options, **general)


@recipe("ADD_N")
def add_n(s: Sketch) -> Call:
    shape = s.shape()
    return s.call(s.data(shape), *[s.data(shape, "second")] * s.pick("others", 2, 1, 5))


@recipe("SELECT", "SELECT_V2")
def select(s: Sketch) -> Call:
    left, right, is_stored = operand_shapes(s)
    require(s.op == "SELECT_V2" or left == right)
    mask = {"same": left, "scalar": (), "vector": left[:1] if s.op == "SELECT" else left[-1:]}
    condition = typed(mask[s.pick("condition shape", *mask)], "bool")
    condition = replace(condition, origin=s.pick("condition origin", "fed", "stored"))
    return s.call(condition, s.data(left), s.data(right, "second", "stored" if is_stored else "fed"))
