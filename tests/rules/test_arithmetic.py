import numpy as np

from tests.rules.numerics import elementwise, shape, single
from tests.rules.sketch import Sketch, applied_once, declines, lacks
from tests.rules.table import for_each, generates


@for_each(
    [
        ("decompose-hyperbolic", "Cosh Sinh", 9),
        ("decompose-inverse-hyperbolic", "Acosh Asinh Atanh", 9),
        ("decompose-inverse-sine", "Acos Asin", 7),
        ("decompose-trigonometric", "Cos", 7),
        ("decompose-trigonometric", "Tan", 7),
        ("swap-div-and-reciprocal", "Reciprocal", 7),
        ("compute-numerator", "Reciprocal", 7),
        ("sub-to-add", "Neg", 7),
        ("sqrt-to-pow", "Sqrt", 7),
        ("decompose-abs", "Abs Sign", 9),
        ("mirror-operator", "Ceil", 7),
        ("mirror-operator", "Floor", 7),
    ]
)
def _functions_of_one_input(name, op, since):
    generates(name, elementwise(op, since), then=lacks(*op.split()))


@generates("split-variadic", then=lacks("Sum", "Mean"))
def variadic(s, ops=("Sum", "Mean", "Max", "Min")):
    s.vary(9)
    dims = shape(s)
    inputs = [s.input(*dims[s.randrange(len(dims)) :]) for _ in range(s.choice([1, 3, 4]))]
    return s.op(s.choice(ops), *inputs)


generates("mirror-operator", lambda s: variadic(s, ["Min"]), then=lacks("Min"))


def test_variadic():
    assert declines("mirror-operator", single("Min", [2], np.int32([1, 2]), dtype="int32"))


def with_constant(op, values, since=7, dtypes=("float32", "float16"), **settings):
    def draw(s):
        s.vary(since, dtypes)
        return s.op(op, s.input(*shape(s)), np.array(s.choice(values), s.dtype), **settings)

    return draw


def test_neutral_arithmetic_goes_unless_it_broadcasts():
    for op, number in (("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Pow", 1)):
        assert op not in applied_once("drop-neutral-arithmetic", single(op, [3], np.float32(number))).ops
        assert declines("drop-neutral-arithmetic", single(op, [3], np.full((2, 3), number, np.float32)))
        assert declines("drop-neutral-arithmetic", single(op, [3], np.float32(2)))
    s = Sketch()
    assert declines("drop-neutral-arithmetic", s.model(s.op("Sub", np.float32(0), s.input(3))))


generates("div-to-mul", with_constant("Div", [3, -0.7, 255]), then=lacks("Div"))


def test_division_becomes_a_product():
    assert declines("div-to-mul", single("Div", [3], np.int32(2), dtype="int32"))
    assert declines("div-to-mul", single("Div", [3], np.float32(1e-6)))
    s = Sketch()
    assert declines("div-to-mul", s.model(s.op("Floor", s.op("Div", s.input(3), np.float32(49)))))


generates(
    "sub-to-add", with_constant("Sub", [3, -7], dtypes=("float32", "int32", "int64")), then=lacks("Sub")
)


def test_subtraction_becomes_a_sum():
    assert declines("sub-to-add", single("Sub", [3], np.uint8(2), dtype="uint8"))


generates(
    "decompose-pow",
    with_constant("Pow", [2, 3, 5, 6, -1, -2, 0.5, -0.5], dtypes=["float32"]),
    then=lacks("Pow"),
)


def test_powers():
    assert declines("decompose-pow", single("Pow", [3], np.float32(2.5)))
    applied_once("match-pow-types", single("Pow", [3], np.int64([2, 3, 4])))
    assert declines("match-pow-types", single("Pow", [3], np.int64(2**24 + 1)))


for fmod in (0, 1):
    generates(
        "decompose-mod",
        with_constant("Mod", [3, -3, 7], 10, ["int32", "int64"], fmod=fmod),
        then=lacks("Mod"),
    )


def test_remainders_keep_their_sign():
    applied_once("decompose-mod", single("Mod", [40], np.float32(2), fmod=1))
    assert declines("decompose-mod", single("Mod", [3], np.float32(0.1), fmod=1))
