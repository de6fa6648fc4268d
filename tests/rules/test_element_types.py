import itertools

import numpy as np
import pytest
from onnx import helper

from graphfit.formats import load
from graphfit.numerics.ranges import Ranges
from tests.rules.numerics import single
from tests.rules.sketch import RULES, Sketch, applied_once, declines, lacks
from tests.rules.table import generates
from tests.support import apply_rule, assert_same, random_feeds, session

TYPES = ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")


def cast(s, x, dtype):
    return s.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def two_casts(first, middle, last):
    s = Sketch(dtype=first)
    return s.model(cast(s, cast(s, s.input(40), middle), last))


@pytest.mark.parametrize("first", TYPES)
def test_merged_casts_keep_every_value(first):
    fired = 0
    for middle, last in itertools.product(TYPES, ("bool", "int32", "float32")):
        model = two_casts(first, middle, last)
        applied = apply_rule(RULES["merge-casts"], model)
        if applied.count:
            fired += 1
            assert_same(model, applied.model, ranges=[(0, 3), (0, 60000)])
    assert fired >= 3


@pytest.mark.parametrize(
    "types",
    [
        ("float32", "int32", "float32"),
        ("float32", "float16", "float32"),
        ("int64", "float32", "int64"),
        ("int64", "int32", "int64"),
        ("int32", "bool", "int32"),
        ("int8", "uint8", "int32"),
    ],
)
def test_lossy_casts_stay(types):
    assert declines("merge-casts", two_casts(*types))


def test_known_values_let_casts_cancel():
    s = Sketch()
    index = s.op("ArgMax", s.input(3, 9), axis=1)
    assert applied_once("merge-casts", s.model(cast(s, cast(s, index, "uint8"), "int64"))).ops == ["ArgMax"]


@generates("cast-to-bool-as-comparison", then=lacks("Cast"))
def to_bool(s):
    s.vary(11, ["float32", "int32", "int64"])
    x = s.op("Sign", s.input(9))
    return cast(s, s.op("Abs", x) if s.random() < 0.5 else x, "bool")


def test_casts_by_other_routes():
    assert applied_once("cast-from-bool-as-where", single("Cast", [9], dtype="bool", to=1)).ops == ["Where"]
    assert applied_once("cast-in-two-steps", single("Cast", [9], dtype="uint8", to=7)).ops == ["Cast", "Cast"]
    assert declines("cast-in-two-steps", single("Cast", [9], dtype="int64", to=11))


def integer_arithmetic(
    s, largest=9, ops=("Add", "Sub", "Mul", "Div", "Mod", "Max", "Neg", "CumSum", "Where")
):
    s.vary(13, ["float32"])
    values = [
        s.op("ArgMax", s.input(7, 6), axis=0, keepdims=0),
        cast(s, s.op("Less", s.input(6), s.input(6)), "int64"),
    ]
    for _ in range(s.randint(1, 4)):
        op, number = s.choice(ops), np.array(s.choice([-1, 1]) * s.randint(1, largest))
        if op == "Where":
            values.append(s.op(op, s.op("Less", values[-1], number), values[0], number))
        elif op in ("Neg", "CumSum"):
            values.append(s.op(op, values[-1], *([np.array(0)] if op == "CumSum" else [])))
        else:
            values.append(
                s.op(op, values[-1], number if op in ("Div", "Mod") else s.choice([number, *values]))
            )
    return values[-1]


def test_ranges_hold_every_value():
    bounded = 0
    for seed in range(60):
        s = Sketch(seed)
        model = s.model(integer_arithmetic(s, s.choice([9, 2**40])))
        found = Ranges()(load(model).graph.outputs[0])
        bounded += found.high < 2**62
        for feed in random_feeds(model):
            (values,) = session(model).run(None, feed)
            assert found.low <= values.min() and values.max() <= found.high, seed
    assert bounded > 30


generates("narrow-int64", integer_arithmetic, share=0.7)
generates("narrow-int64", lambda s: integer_arithmetic(s, 2**31), share=0.1)
generates("integers-as-floats", integer_arithmetic, share=0.5)


def test_integers_narrow_where_they_fit():
    assert declines("narrow-int64", single("Add", [3], np.array(1), dtype="int64"))
    s = Sketch()
    assert declines("integers-as-floats", s.model(s.op("Mul", s.op("ArgMax", s.input(9)), np.array(1000))))


def test_float64_narrows_exactly_only_where_nothing_is_rounded():
    def through(op, constant):
        s = Sketch()
        wide = s.op("Transpose", cast(s, s.input(2, 3), "float64"))
        return s.model(cast(s, s.op(op, wide, np.float64(constant)), "float32"))

    def widest(model):
        return {node.output.type_name for node in load(model).walk() if node.op in ("Add", "Max")}

    assert widest(apply_rule(RULES["narrow-float64"], through("Max", 0.5)).model) == {"float32"}
    assert widest(apply_rule(RULES["narrow-float64"], through("Max", 0.1)).model) == {"float64"}
    assert widest(apply_rule(RULES["narrow-float64"], through("Add", 0.5)).model) == {"float64"}
    assert widest(applied_once("round-float64", through("Add", 0.1)).model) == {"float32"}
    applied_once("narrow-float64", through("Max", 0.5))
    assert declines("narrow-float64", single("Neg", [3], dtype="float64"))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_cast_like(dtype):
    s = Sketch(opset=21, dtype=dtype)
    model = s.model(s.op("CastLike", np.float32([1.5, -2]), s.input(3)))
    assert "CastLike" not in applied_once("cast-like-to-cast", model).ops


def a_float16_model_is_widened(s):
    s.vary(9, ["float32", "float16"])
    x, s.dtype = cast(s, s.input(2, 4), "float16"), "float16"
    y = s.op("Where", s.op("Less", x, s.weights()), s.op("Tanh", x), s.weights(4))
    return s.op("MatMul", y, s.weights(4, 3)), s.op("Sigmoid", y)


def is_wide(applied):
    return all(n.op == "Cast" or n.output.type_name != "float16" for n in load(applied.model).walk())


generates("widen-float16", a_float16_model_is_widened, lambda node: False, then=is_wide)


def test_a_float16_model_is_widened():
    s = Sketch()
    assert declines("widen-float16", s.model(*a_float16_model_is_widened(s)), lambda node: node.op != "Tanh")
