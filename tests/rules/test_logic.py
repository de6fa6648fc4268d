import numpy as np
import pytest

from tests.rules.numerics import axis_of, rewritten, run, shape, single
from tests.rules.sketch import Sketch, applied_once, declines, lacks
from tests.rules.table import generates
from tests.support import assert_same, parse

NUMBERS = ("float32", "int32", "int64")
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, 1, -1])


def comparison(ops, dtypes=NUMBERS):
    def draw(s):
        s.vary(13, dtypes)
        return s.op(s.choice(ops.split()), s.op("Sign", s.input(3, 4)), s.op("Sign", s.input(4)))

    return draw


generates("mirror-comparison", comparison("Less LessOrEqual"), then=lacks("Less", "LessOrEqual"))
generates(
    "decompose-comparison",
    comparison("Equal LessOrEqual GreaterOrEqual"),
    then=lacks("Equal", "LessOrEqual"),
)
generates("compare-as-floats", comparison("Equal Less GreaterOrEqual", ["int32", "int64"]))


def test_comparisons():
    assert declines("compare-as-floats", single("Equal", [3], np.array(2**24 + 1), dtype="int64"))


def test_not_less_is_not_greater_or_equal_for_nan():
    s = Sketch()
    applied_once(
        "decompose-comparison", s.model(s.op("GreaterOrEqual", s.op("Log", s.input(9)), np.float32(0)))
    )


@generates("logic-as-floats", then=lacks("And", "Or", "Xor", "Not"))
def boolean_operators(s, ops=("And", "Or", "Xor", "Not")):
    s.vary(9, ["bool"])
    op = s.choice(ops)
    return s.op(op, s.input(3, 4), *([] if op == "Not" else [s.input(4)]))


generates("decompose-xor", lambda s: boolean_operators(s, ["Xor"]), then=lacks("Xor"))
generates("drop-negation", lambda s: s.op("Not", boolean_operators(s, ["Not"])), then=lacks("Not"))
generates(
    "drop-negation",
    lambda s: s.op("Where", boolean_operators(s, ["Not"]), np.float32(1), np.float32(2)),
    then=lacks("Not"),
)


def test_is_nan():
    model = single("IsNaN", [6])
    assert_same(model, rewritten(model, "is-nan-to-equal"), [{"x0": SPECIAL}])


def test_binarizer():
    applied_once(
        "decompose-binarizer",
        parse("(float[9] x) => (float[9] y) { y = ai.onnx.ml.Binarizer<threshold=0.5>(x) }"),
    )


@generates("where-to-arithmetic", then=lacks("Where"))
def where_becomes_arithmetic(s):
    s.vary(9, NUMBERS)
    fills = [0, 3] + ([-np.inf, np.finfo(np.float32).min] if s.dtype == "float32" else [])
    branches = [
        s.input(*s.choice([(3, 4), (4,)])),
        s.choice([s.input(3, 1), np.array(s.choice(fills), s.dtype)]),
    ]
    return s.op("Where", s.op("Greater", s.input(2, 1, 4), np.zeros((), s.dtype)), *s.sample(branches, 2))


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
def test_a_mask_fill_is_never_multiplied(fill):
    s = Sketch()
    model = s.model(s.op("Where", s.op("Greater", x := s.input(9), np.float32(0)), x, np.float32(fill)))
    assert {"Min", "Max"} <= set(applied_once("where-to-arithmetic", model).ops)


def test_an_overflowing_branch_stays_hidden():
    s = Sketch()
    model = s.model(s.op("Where", s.op("Greater", x := s.input(9), np.float32(0)), x, s.op("Exp", x)))
    applied_once("where-to-arithmetic", model)


def test_a_square_that_overflows_stays_hidden():
    s = Sketch()
    x = s.input(2)
    huber = s.model(s.op("Where", s.op("Less", x, np.float32(1)), s.op("Mul", x, x), x))
    values = np.float32([0.5, 2.0**100])
    assert run(rewritten(huber, "where-to-arithmetic"), values).tolist() == [0.25, 2.0**100]


@pytest.mark.parametrize("hazard", ["Log", "Sqrt", "Reciprocal", "IsNaN"])
def test_a_where_that_guards_against_nan_stays(hazard):
    s = Sketch()
    x, zero = s.input(9), np.float32(0)
    inputs = (
        (s.op(hazard, x), zero, x) if hazard == "IsNaN" else (s.op("Greater", x, zero), s.op(hazard, x), zero)
    )
    assert declines("where-to-arithmetic", s.model(s.op("Where", *inputs)))


def test_a_settled_where_keeps_its_shape():
    s, t = Sketch(), Sketch()
    model = s.model(s.op("Where", np.zeros((2, 1), bool), s.input(3), s.input(3)))
    assert applied_once("drop-settled-where", model).ops == ["Expand"]
    assert declines(
        "drop-settled-where", t.model(t.op("Where", np.array([True, False]), t.input(2), t.input(2)))
    )


@generates("trilu-to-where", then=lacks("Trilu"))
def trilu(s):
    s.vary(14, ["float32", "int64", "bool"])
    return s.op("Trilu", s.input(*shape(s, 2)), np.array(s.randint(-2, 2)), upper=s.randint(0, 1))


@generates("decompose-one-hot", then=lacks("OneHot"))
def one_hot(s):
    s.vary(11, ["int64"])
    dims, values = shape(s, 1, 3), np.float32(s.choice([[0, 1], [-1, 3]]))
    return s.op("OneHot", s.input(*dims), np.array(s.choice([3, 2500])), values, axis=axis_of(s, [0, *dims]))


def test_trilu_and_one_hot():
    kept = run(rewritten(single("Trilu", [2, 2]), "trilu-to-where"), np.full((2, 2), np.inf, np.float32))
    assert kept.tolist() == [[np.inf, np.inf], [0, np.inf]]


def guarded_attention(s, hidden=-np.inf):
    s.vary(13, ["float32"])
    fills = s.sample([np.float32(0), np.float32(hidden)], 2)
    if s.random() < 0.3:
        mask = np.where(s.weights(4, 3) > 0, *fills)
    else:
        mask = s.op("Where", s.op("Greater", s.input(*s.choice([(4, 3), (2, 1, 3)])), np.float32(0)), *fills)
    scores = s.op("MatMul", s.op("Sin", s.input(2, 4, 5)), s.weights(5, 3))
    weights = s.op("Softmax", s.op("Add", *s.sample([scores, mask], 2)), axis=-1)
    return s.op("Where", s.op("IsNaN", weights), np.float32(0), weights)


generates("unguard-softmax", guarded_attention, then=lacks("IsNaN", "Where"))


def test_rows_that_a_mask_hides_whole_stay_zero():
    s = Sketch()
    assert declines("unguard-softmax", s.model(guarded_attention(s, np.inf)))
