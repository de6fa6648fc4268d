"""Operators that treat each element alike."""

from typing import Any

from graphfit.probing.onnx.sketch import PLAIN_TYPES, Call, Dims, Operand, Sketch, recipe, type_code

ATTRIBUTES: dict[str, dict[str, tuple[Any, ...]]] = {
    "Celu": {"alpha": (2.0,)},
    "Elu": {"alpha": (2.0, 0.5)},
    "Gelu": {"approximate": ("tanh",)},
    "HardSigmoid": {"alpha": (1 / 6, 0.5), "beta": (0.6,)},
    "IsInf": {"detect_negative": (0,), "detect_positive": (0,)},
    "LeakyRelu": {"alpha": (0.1, 2.0, -0.5)},
    "Selu": {"alpha": (2.0,), "gamma": (3.0,)},
    "Shrink": {"bias": (1.5,), "lambd": (1.5,)},
    "Swish": {"alpha": (1.702,)},
    "ThresholdedRelu": {"alpha": (2.0, 0.0)},
    "BitShift": {"direction": ("RIGHT",)},
    "Mod": {"fmod": (1,)},
    "GeGLU": {"approximate": ("tanh",)},
    "SwiGLU": {"alpha": (1.702,)},
}
BROADCASTS = ("same", "scalar", "one", "ones", "last", "channel", "channel-short", "plane", "row", "batch")


@recipe(
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Cos", "Cosh"),
    *(
        "Elu",
        "Erf",
        "Exp",
        "Expm1",
        "Floor",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "Identity",
        "IsInf",
        "IsNaN",
    ),
    *("LeakyRelu", "Log", "Log1p", "Mish", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink"),
    *("Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Swish", "Tan", "Tanh"),
    "ThresholdedRelu",
)
def unary(s: Sketch) -> Call:
    return s.call(s.data(s.shape()), **s.options(**ATTRIBUTES.get(s.op, {})))


def broadcast(s: Sketch, name: str, shape: Dims, usual: str = "same") -> Dims:
    """A shape that broadcasts to `shape`, in one of the ways that real models use."""
    rank = len(shape)

    def keeping(*axes: int) -> Dims:
        return tuple(size if axis in axes or axis - rank in axes else 1 for axis, size in enumerate(shape))

    return {
        "same": shape,
        "scalar": (),
        "one": (1,)[:rank],
        "ones": keeping(),
        "last": shape[-1:],
        "channel": keeping(1),
        "channel-short": keeping(1)[1:],
        "plane": keeping(-2, -1),
        "row": (*shape[:-1], 1)[:rank],
        "batch": keeping(0, -1),
    }[s.pick(name, usual, *BROADCASTS)]


def _pair(s: Sketch, second_type: str | None = None) -> list[Operand]:
    shape = s.shape()
    first = s.data(broadcast(s, "first shape", shape) if s.flag("both broadcast") else shape)
    second = s.operand("second", broadcast(s, "second shape", shape), second_type, constant=False)
    return [second, first] if second_type is None and s.flag("swapped") else [first, second]


@recipe(
    *("Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater", "GreaterOrEqual"),
    *("Less", "LessOrEqual", "Mod", "Mul", "Or", "Sub", "Xor", "BitShift", "GeGLU", "SwiGLU"),
)
def binary(s: Sketch) -> Call:
    settings: dict[str, Any] = {"direction": "LEFT"} if s.op == "BitShift" else {}
    settings |= s.options(**ATTRIBUTES.get(s.op, {}))
    return s.call(*_pair(s), **settings)


@recipe("Pow")
def power(s: Sketch) -> Call:
    others = ("float32", "int32", "int64") if s.version >= 12 else ()
    base, exponent = _pair(s, s.pick("exponent type", None, *others))
    if exponent.value is not None and (fill := s.pick("exponent", None, 2, 3, 0.5, -1)):
        exponent.value.fill(fill)
    return s.call(base, exponent)


@recipe("Max", "Mean", "Min", "Sum")
def variadic(s: Sketch) -> Call:
    pair = _pair(s)
    count = s.pick("inputs", 2, 1, 3, 4)
    extra = [s.operand("rest", pair[0].shape, constant=False) for _ in range(count - 2)]
    return s.call(*[*pair, *extra][:count])


@recipe("PRelu")
def prelu(s: Sketch) -> Call:
    shape = s.shape()
    return s.call(s.data(shape), s.operand("slope", broadcast(s, "slope shape", shape, "one")))


@recipe("Where")
def where(s: Sketch) -> Call:
    s.use_types(of_input=1)
    pair = _pair(s)
    shape = broadcast(s, "condition shape", max((operand.shape for operand in pair), key=len))
    return s.call(s.operand("condition", shape, "bool", constant=False, role="setting"), *pair)


@recipe("Clip")
def clip(s: Sketch) -> Call:
    data = s.data(s.shape())
    low, high = s.pick("bounds", (0, 6), (-1, 1), (1, 5), (0, None), (None, 6), (None, None))
    if s.version < 11:
        return s.call(
            data, min=None if low is None else float(low), max=None if high is None else float(high)
        )
    if low is not None and s.dtype.startswith("u"):
        low = abs(low)
    bounds = (None if v is None else s.setting(name, v, s.dtype) for name, v in (("min", low), ("max", high)))
    return s.call(data, *bounds)


@recipe("Cast", "CastLike", "BitCast")
def cast(s: Sketch) -> Call:
    source = s.pick("type", *PLAIN_TYPES, pivots=("int32", "int64", "bool", "float16", "uint8"))
    usual = "int32" if s.op == "BitCast" else "float16"
    target = s.pick("to", usual, *PLAIN_TYPES, pivots=("float32", "int32", "int64", "bool"))
    data = s.data(s.shape(), source)
    if s.op == "CastLike":
        return s.call(data, s.operand("like", (1,), target, role="setting"))
    return s.call(data, to=type_code(target))


@recipe("Dropout")
def dropout(s: Sketch) -> Call:
    data, outputs = s.data(s.shape()), s.pick("outputs", 1, 2)
    if s.version < 12 or not s.flag("has ratio"):
        return s.call(data, outputs=outputs)
    training = s.pick("training", None, False, True)
    mode = None if training is None else s.setting("training_mode", training, "bool")
    return s.call(data, s.setting("ratio", 0.25, "float32"), mode, outputs=outputs)
