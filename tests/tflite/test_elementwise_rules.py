import numpy as np
import pytest

from graphfit.formats.tflite.builder import scaled
from graphfit.formats.tflite.operators import BINARY
from graphfit.rulebook.tflite.formulas import FORMULAS
from tests.rules.table import generates
from tests.tflite.litert import Case, check, leaves, seeded

OPTIONS = {
    "GELU": {"approximate": True},
    "SOFTMAX": {"beta": 0.5},
    "L2_POOL_2D": {"filter_height": 2, "filter_width": 3},
    "REDUCE_MIN": {"axis": [1]},
    "LEAKY_RELU": {"alpha": 0.2},
}
FLOATS = ("DEQUANTIZE",)


@pytest.mark.parametrize("op", sorted(FORMULAS.keys() - {"CAST", "FLOOR_MOD"}))
@seeded("spell-out-operator", examples=4)
def test_formulas(op, case):
    x = case.image("float32")
    x = case.op("ABS", x) if op == "RSQRT" else x
    others = [case.data(x.shape, "float32")] if op in BINARY or op == "ADD_N" else []
    y = case.op(op, x, *others, **OPTIONS.get(op, {}))
    check("spell-out-operator", case.to_bytes(y), () if op == "SOFTMAX" else (op,))


@seeded("gelu-by-logistic", examples=3)
def test_exact_gelu_is_approximated(case):
    model = case.to_bytes(case.op("GELU", case.data((case.number(400, 600),), "float32")))
    leaves("spell-out-operator", model)
    check("gelu-by-logistic", model, ("GELU",), within=5e-4)


@seeded("select-to-arithmetic")
def test_selects(case):
    x, other = case.data((40,), "float32"), case.op("ROUND", case.data((40,), "float32"))
    zero = np.float32(0)
    y = case.pick(
        lambda: case.op("SELECT_V2", case.op("EQUAL", other, zero), zero, case.op("DIV", x, other)),
        lambda: case.op("SELECT_V2", case.op("NOT_EQUAL", other, zero), case.op("DIV", x, other), zero),
        lambda: case.op(
            "SELECT",
            case.op(case.pick("LESS", "GREATER_EQUAL"), x, other),
            *case.pick((x, other), (other, x)),
        ),
    )()
    check("select-to-arithmetic", case.to_bytes(y), ("SELECT", "SELECT_V2", "EQUAL", "LESS"))


def test_a_select_that_guards_a_logarithm_stays():
    case = Case()
    x = case.data((9,), "float32")
    y = case.op("SELECT_V2", case.op("GREATER", x, np.float32(0)), case.op("LOG", x), np.float32(0))
    leaves("select-to-arithmetic", case.to_bytes(y))


def island(case, function, dtype="int8", result=None):
    floats = function(case.op("DEQUANTIZE", case.every_value(dtype)))
    return case.to_bytes(case.op("QUANTIZE", floats, dtype=dtype, quantization=result or case.grid(dtype)))


ISLANDS = {
    "rescale": lambda case, x: x,
    "relu6": lambda case, x: case.op("RELU6", x),
    "neg": lambda case, x: case.op("NEG", x),
    "sine": lambda case, x: case.op("SIN", x),
    "swish": lambda case, x: case.op("MUL", x, case.op("LOGISTIC", x)),
    "steps": lambda case, x: case.op(
        "FLOOR_MOD", case.op(case.pick("FLOOR", "ROUND", "SIGN"), x), np.float32(3)
    ),
    "cast": lambda case, x: case.op("CAST", case.op("CAST", x, dtype="int32"), dtype="float32"),
    "abs": lambda case, x: case.op("ABS", x),
    "square": lambda case, x: case.op("SQUARE", x),
    "shift": lambda case, x: case.op("ADD", x, case.floats()),
    "leaky": lambda case, x: case.op("LEAKY_RELU", case.op("MUL", x, abs(case.floats())), alpha=0.1),
    "prelu": lambda case, x: case.op("PRELU", x, case.floats(1)),
    "gelu": lambda case, x: case.op("GELU", x, approximate=case.pick(True, False)),
    "elu": lambda case, x: case.op("ELU", x),
}


@pytest.mark.parametrize("kind", ISLANDS)
@generates("tflite-float-island-to-integers", is_own_test=True)
def test_float_islands_keep_all_256_results(kind):
    fired = 0
    for seed in range(12):
        case = Case(seed)
        model = island(
            case,
            lambda x, case=case: ISLANDS[kind](case, x),
            "int8" if seed % 4 else "uint8",
        )
        refuse = case.pick((), ("PRELU", "LEAKY_RELU"), ("PRELU", "LEAKY_RELU", "MAXIMUM", "QUANTIZE"))
        fired += check("float-island-to-integers", model, (*FLOATS, *refuse), must=False) is not None
    assert fired >= 5


@seeded("float-island-within-a-step")
def test_float_islands_within_a_step(case):
    kind = case.pick("relu6", "leaky", "square")
    model = island(case, lambda x: ISLANDS[kind](case, x))
    check("float-island-within-a-step", model, FLOATS, within=1)


def test_ties_and_other_functions_are_no_exact_island():
    case = Case()
    halved = case.op("DEQUANTIZE", case.every_value("int8", scaled(0.25)))
    tied = case.op("QUANTIZE", halved, dtype="int8", quantization=scaled(0.5))
    mixed = case.op("MUL", halved, case.op("DEQUANTIZE", case.every_value()))
    of_two = case.op("QUANTIZE", mixed, dtype="int8", quantization=scaled(0.01))
    shifted = case.op("PAD", case.op("ADD", halved, np.float32(1)), paddings=[[0, 0], [1, 1], [0, 0], [0, 0]])
    padded = case.op("QUANTIZE", shifted, dtype="int8", quantization=scaled(0.3))
    assert "depends on the kernel" in leaves("float-island-to-integers", case.to_bytes(tied, of_two, padded))


def chooser(case, x):
    return case.pick(
        lambda: case.op("EXPAND_DIMS", x, axis=1),
        lambda: case.op("PAD", x, paddings=[[0, 0], [1, 2], [0, 0], [1, 0]]),
        lambda: case.op("REDUCE_MAX", x, axis=[1]),
        lambda: case.op("MAX_POOL_2D", x, filter_height=2, filter_width=2),
        lambda: case.op("CONCATENATION", x, x, axis=2),
    )()


@seeded("quantize-earlier")
def test_conversions_cancel_across_choosers(case):
    x = case.every_value()
    moved = chooser(case, case.op("DEQUANTIZE", x))
    moved = case.op("MAXIMUM", moved, case.floats()) if case.pick(True, False) else moved
    y = case.op("QUANTIZE", moved, dtype="int8", quantization=x.quantization)
    check("quantize-earlier", case.to_bytes(y), ("DEQUANTIZE", "QUANTIZE"))


@seeded("dequantize-later")
def test_dequantize_moves_down(case):
    y = chooser(case, case.op("DEQUANTIZE", case.every_value()))
    assert check("dequantize-later", case.to_bytes(y))[-1] == "DEQUANTIZE"


def test_conversions_do_not_cross_arithmetic_or_other_scales():
    case = Case()
    first, second = (case.op("DEQUANTIZE", case.every_value()) for _ in "ab")
    mean = case.op("QUANTIZE", case.op("MEAN", first, axis=[1]), dtype="int8", quantization=case.grid())
    model = case.to_bytes(mean, case.op("MAXIMUM", first, second))
    leaves("quantize-earlier", model)
    leaves("dequantize-later", model)


@seeded("quantize-operator", examples=40)
def test_float_operators_are_quantised(case):
    function = case.pick(
        lambda x: case.layer(case.pick("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), x, kernel=(1, 2)),
        lambda x: case.op("MUL", x, case.floats(4)),
        lambda x: case.op(case.pick("HARD_SWISH", "LOGISTIC", "SOFTMAX"), x),
        lambda x: case.op("AVERAGE_POOL_2D", x, filter_height=2, filter_width=2),
    )
    check("quantize-operator", island(case, function, result=scaled(0.5, 3)), FLOATS, within=2)


@seeded("activation-to-products", examples=80)
def test_integer_activations_become_products(case):
    op, dtype = (
        case.pick("PRELU", "LEAKY_RELU", "RELU", "RELU6", "RELU_N1_TO_1", "ABS"),
        case.pick("int8", "uint8"),
    )
    dtype = "int8" if op == "ABS" else dtype
    alpha = [
        case.constant(case.rng.integers(0, 256, 4).astype(dtype), dtype, scaled(0.004, case.number(0, 9)))
    ]
    options = {"alpha": case.pick(0.1, 0.3, 1.7)} if op == "LEAKY_RELU" else {}
    y = case.op(
        op, case.every_value(dtype), *alpha[: op == "PRELU"], quantization=case.grid(dtype), **options
    )
    check("activation-to-products", case.to_bytes(y), (op,))


@seeded("extreme-to-sums")
def test_integer_extremes_become_sums(case):
    x, op = case.every_value(case.pick("int8", "uint8")), case.pick("MAXIMUM", "MINIMUM")
    other = case.pick(
        case.data(x.shape, x.dtype.name, x.quantization),
        case.constant(case.number(0, 127), x.dtype, x.quantization),
    )
    check("extreme-to-sums", case.to_bytes(case.op(op, x, other)), (op,))


def test_extremes_of_different_scales_stay():
    case = Case()
    leaves("extreme-to-sums", case.to_bytes(case.op("MAXIMUM", case.every_value(), case.every_value())))


@pytest.mark.parametrize(
    ("op", "zero", "bound", "idle"),
    [
        ("RELU", -128, None, True),
        ("RELU", -127, None, False),
        ("RELU6", -128, None, False),
        ("MAXIMUM", 3, -128, True),
        ("MAXIMUM", 3, -127, False),
        ("MINIMUM", 3, 127, True),
        ("MINIMUM", 3, -128, False),
    ],
)
def test_idle_clamps(op, zero, bound, idle):
    case, grid = Case(), scaled(0.1, zero)
    others = [] if bound is None else [case.constant(bound, "int8", grid)]
    model = case.to_bytes(case.op(op, case.every_value("int8", grid), *others, quantization=grid))
    assert check("drop-idle-clamp", model, (op,)) if idle else leaves("drop-idle-clamp", model) == ""


@seeded("drop-vanishing-addend")
def test_vanishing_addends(case):
    x, share = case.every_value(), case.pick(1e-9, 0.1, 0.6)
    constant = case.constant(100, "int8", scaled(x.quantization.scales[0] * share / 100))
    model = case.to_bytes(case.op(case.pick("ADD", "SUB"), x, constant, quantization=x.quantization))
    assert (
        check("drop-vanishing-addend", model) if share < 0.5 else leaves("drop-vanishing-addend", model) == ""
    )


@seeded("merge-rescalings", "skip-rescaling")
def test_rescalings(case):
    x = case.every_value()
    (scale,), (zero,) = x.quantization.scales, x.quantization.zero_points
    unsigned = case.op("QUANTIZE", x, dtype="uint8", quantization=scaled(scale, zero + 128))
    lossless = case.op("QUANTIZE", unsigned, dtype="int8", quantization=scaled(scale * 0.7, 5))
    assert check("merge-rescalings", case.to_bytes(lossless)) == ["QUANTIZE"]
    coarse = case.op("QUANTIZE", x, quantization=scaled(scale * 1.9, zero // 2))
    case = Case(case.seed)
    coarse = case.op("QUANTIZE", case.every_value(), quantization=coarse.quantization)
    model = case.to_bytes(case.op("QUANTIZE", coarse, quantization=x.quantization))
    assert "rounds" in leaves("merge-rescalings", model)
    check("skip-rescaling", model, ("QUANTIZE",), within=1)


@pytest.mark.parametrize("op", ["EXP", "LOG", "ELU", "GELU", "LOGISTIC", "TANH"])
@generates("tflite-table-to-floats", is_own_test=True)
def test_tables_run_in_floats(op):
    fired = 0
    for seed in range(10):
        case = Case(seed)
        source = scaled(case.rng.uniform(0.01, 0.04), -128 if op == "LOG" else 9)
        result = {"LOGISTIC": scaled(1 / 256, -128), "TANH": scaled(1 / 128)}.get(op, scaled(0.031, 7))
        model = case.to_bytes(case.op(op, case.every_value("int8", source), quantization=result))
        fired += (
            check("table-to-floats", model, lambda n: n.op == op and not n.output.is_float, must=False)
            is not None
        )
    assert fired >= 5


@seeded("operator-to-floats")
def test_operators_run_in_floats(case):
    op = case.pick("HARD_SWISH", "SOFTMAX")
    y = case.op(
        op, case.every_value(), quantization=scaled(1 / 256, -128) if op == "SOFTMAX" else case.grid()
    )
    assert check("operator-to-floats", case.to_bytes(y), within=1) == ["DEQUANTIZE", op, "QUANTIZE"]


@seeded("average-to-depthwise", "even-average-to-depthwise")
def test_integer_averages(case):
    height, padding = case.pick(1, 2, 3, 5, 7), case.pick("VALID", "VALID", "SAME")
    y = case.op("AVERAGE_POOL_2D", case.every_value(), filter_height=height, filter_width=3, padding=padding)
    model = case.to_bytes(y)
    if padding == "SAME" or height == 2:
        leaves("average-to-depthwise", model)
    else:
        check("average-to-depthwise", model, ("AVERAGE_POOL_2D",))
    if padding == "VALID":
        check("even-average-to-depthwise", model, ("AVERAGE_POOL_2D",), within=1)


@seeded("average-to-floats", examples=40)
def test_integer_averages_in_floats(case):
    window = {
        "filter_height": case.number(1, 8),
        "filter_width": case.number(2, 4),
        "stride_w": case.pick(1, 2),
    }
    options = {"padding": case.pick("SAME", "VALID"), "fused_activation_function": case.pick("NONE", "RELU6")}
    model = case.to_bytes(case.op("AVERAGE_POOL_2D", case.every_value(), **window, **options))
    check("average-to-floats", model, lambda node: "POOL" in node.op and not node.output.is_float)


@seeded("select-to-arithmetic", "threshold-to-convolutions", examples=40)
def test_thresholds(case):
    x, op = (
        case.every_value(case.pick("int8", "float32")),
        case.pick("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
    )
    limit = case.constant(case.number(-3, 3), x.dtype, x.quantization and scaled(0.05, 1))
    other = case.constant(case.number(-128, 127), x.dtype, x.quantization)
    y = case.op(
        "SELECT_V2", case.op(op, *case.pick((x, limit), (limit, x))), *case.pick((x, other), (other, x))
    )
    check(
        "select-to-arithmetic" if x.is_float else "threshold-to-convolutions",
        case.to_bytes(y),
        (op, "SELECT_V2"),
    )


def test_a_large_tensor_gets_no_staircase():
    case = Case()
    sine = case.op("SIN", case.op("DEQUANTIZE", case.data((1, 256, 256, 8), "int8", scaled(0.031))))
    model = case.to_bytes(case.op("QUANTIZE", sine, dtype="int8", quantization=scaled(0.0079)))
    assert "no integer operators" in leaves("float-island-to-integers", model)


@pytest.mark.parametrize(("divisor", "fires"), [(4, True), (3, False)])
def test_remainders_and_truncation(divisor, fires):
    case = Case()
    whole = case.op("CAST", case.op("CAST", case.data((99,), "float32"), dtype="int32"), dtype="float32")
    model = case.to_bytes(case.op("FLOOR_MOD", whole, np.float32(divisor)))
    assert ("FLOOR_MOD" not in check("spell-out-operator", model, ("CAST",))) == fires


@pytest.mark.parametrize(
    ("name", "op", "operand"),
    [
        ("drop-neutral-arithmetic", "MUL", 1),
        ("div-to-mul", "DIV", 3),
        ("sub-to-add", "SUB", 3),
        ("decompose-pow", "POW", 3),
        ("decompose-abs", "ABS", None),
        ("mirror-operator", "CEIL", None),
        ("decompose-leaky-relu", "PRELU", 0.25),
        ("swap-leaky-relu-and-prelu", "PRELU", 0.25),
        ("min-max-to-clip", "MAXIMUM", 0),
    ],
)
def test_rules_shared_with_onnx(name, op, operand):
    case = Case()
    operands = [] if operand is None else [np.float32(operand)]
    check(name, case.to_bytes(case.op(op, case.image("float32"), *operands)), (op,))


@seeded("drop-idle-clamp", examples=5)
def test_a_relu_of_what_is_never_negative_goes(case):
    grid = scaled(case.rng.uniform(0.01, 0.2), -128)
    check(
        "drop-idle-clamp", case.to_bytes(case.op("RELU", case.every_value("int8", grid), quantization=grid))
    )


@seeded("distinct-operands", "on-four-axes", "scalars-to-vectors", examples=15)
def test_forms_for_a_gpu(case):
    x = case.data((case.number(1, 3), 4, 5), "float32")
    name, op, operands = case.pick(
        lambda: ("distinct-operands", case.pick("MUL", "SUB", "MAXIMUM"), [case.op("ABS", x)] * 2),
        lambda: ("on-four-axes", "CONCATENATION", [x, case.floats(*x.dims)]),
        lambda: ("scalars-to-vectors", "MUL", [x, case.op("REDUCE_MAX", x, axis=[0, 1, 2])]),
    )()
    check(name, case.to_bytes(case.op(op, *operands)))
