import math

import numpy as np
import pytest

from graphfit.formats import load
from tests.rules.numerics import EXTREMES, axis_of, elementwise, rewritten, run, run_in_float16, shape, single
from tests.rules.sketch import Sketch, applied_once, declines, lacks, refusing
from tests.rules.table import for_each, generates

SLOPES = [0.1, 1.0, 2.5]


@for_each(
    [
        ("decompose-softsign", "Softsign", 7, {}),
        ("decompose-softplus", "Softplus", 7, {}),
        ("decompose-mish", "Mish", 18, {}),
        ("decompose-swish", "Swish", 24, {"alpha": SLOPES}),
        ("decompose-gelu", "Gelu", 20, {"approximate": ["none", "tanh"]}),
        ("decompose-elu", "Elu", 7, {"alpha": [-1.0, *SLOPES]}),
        ("decompose-elu", "Selu", 7, {"alpha": [None, 2.0], "gamma": [None, 0.5]}),
        ("erf-to-tanh", "Erf", 9, {}),
        ("decompose-hard-swish", "HardSwish", 14, {}),
        ("decompose-hard-sigmoid", "HardSigmoid", 7, {"alpha": [-0.1, 0.2], "beta": [0.5, 0.9]}),
        ("decompose-leaky-relu", "LeakyRelu", 7, {"alpha": [-1.0, *SLOPES]}),
        ("swap-leaky-relu-and-prelu", "LeakyRelu", 7, {"alpha": SLOPES}),
        ("decompose-thresholded-relu", "ThresholdedRelu", 10, {"alpha": [-2.0, 0.0, 1.0]}),
        ("decompose-shrink", "Shrink", 9, {"bias": [0.0, 0.5, 2.0], "lambd": [0.5, 2.0]}),
        ("clip-to-min-max", "Relu", 9, {}),
    ]
)
def _decompositions(name, op, since, choices):
    generates(name, elementwise(op, since, **choices), then=lacks(op))


generates("decompose-elu", elementwise("Celu", 13, ["float32"], alpha=SLOPES), then=lacks("Celu"))


def test_celu():
    assert declines("decompose-elu", single("Celu", [3], alpha=-1.0))


generates("decompose-mish", elementwise("Mish", 18), refusing("Softplus"), then=lacks("Softplus"))
generates("decompose-hard-sigmoid", elementwise("HardSigmoid"), refusing("Clip"))
generates("swap-sigmoid-and-tanh", lambda s: s.op(s.choice(["Sigmoid", "Tanh"]), s.op("Sin", s.input(9))))


def softplus(x):
    return np.logaddexp(x, 0)


FORMULAS = [
    ("Softplus", ["decompose-softplus"], softplus),
    ("Softsign", ["decompose-softsign"], lambda x: x / (1 + abs(x))),
    ("Mish", ["decompose-mish", "decompose-softplus"], lambda x: x * np.tanh(softplus(x))),
    ("Erf", ["erf-to-tanh"], np.vectorize(math.erf)),
    ("Cosh", ["decompose-hyperbolic"], np.cosh),
    ("Sinh", ["decompose-hyperbolic"], np.sinh),
    ("Asinh", ["decompose-inverse-hyperbolic"], np.arcsinh),
    ("Acosh", ["decompose-inverse-hyperbolic"], np.arccosh),
    ("Atanh", ["decompose-inverse-hyperbolic"], np.arctanh),
    ("Asin", ["decompose-inverse-sine"], np.arcsin),
    ("Acos", ["decompose-inverse-sine"], np.arccos),
]


@pytest.mark.parametrize(("op", "names", "truth"), FORMULAS)
def test_relative_precision_from_tiny_to_huge(op, names, truth):
    with np.errstate(all="ignore"):
        wanted = truth(EXTREMES.astype(np.float64)).astype(np.float32)
    got = run(rewritten(single(op, EXTREMES.shape), *names), EXTREMES)
    np.testing.assert_allclose(got, wanted, 2e-5, 1e-7 if op == "Acosh" else 1e-30)


@pytest.mark.parametrize(("op", "names", "truth"), FORMULAS)
def test_float16_does_not_overflow_before_the_result(op, names, truth):
    values = EXTREMES[abs(EXTREMES) < 65504].astype(np.float16)
    with np.errstate(all="ignore"):
        wanted = truth(values.astype(np.float64)).astype(np.float16)
    got = run_in_float16(rewritten(single(op, values.shape, dtype="float16"), *names), values)
    np.testing.assert_allclose(got, wanted, 1e-2, 1e-6)


def test_erf_polynomial_is_as_good_as_float32():
    values = np.linspace(-5, 5, 20001, dtype=np.float32)
    got = run(rewritten(single("Erf", values.shape), "erf-to-tanh"), values)
    assert abs(got - np.vectorize(math.erf)(values.astype(np.float64))).max() < 5e-7
    assert declines("erf-to-tanh", single("Erf", [3], dtype="float64"))


@pytest.mark.parametrize(
    ("name", "op"),
    [("decompose-thresholded-relu", "ThresholdedRelu"), ("decompose-shrink", "Shrink")],
)
def test_masks_keep_infinities(name, op):
    values, model = np.array([-np.inf, np.inf, 0], np.float32), single(op, [3])
    np.testing.assert_array_equal(run(rewritten(model, name), values), run(model, values))


@generates("decompose-leaky-relu", then=lacks("PRelu"))
@generates("swap-leaky-relu-and-prelu", share=0.1, then=lacks("PRelu"))
def prelu(s):
    s.vary()
    return s.op("PRelu", s.input(2, 3, 4), s.weights(*s.choice([(4,), (3, 1), (1,)])))


def test_prelu():
    assert declines("swap-leaky-relu-and-prelu", single("PRelu", [2], np.float32([1, 2])))


@generates("clip-to-min-max", then=lacks("Clip"))
def clip_with_computed_bounds(s):
    s.vary(11)
    low, high = s.choice([s.input(), "", s.weights()]), s.choice([s.input(), s.weights()])
    return s.op("Clip", s.input(*shape(s, 0)), low, high)


def test_clip_with_computed_bounds():
    applied_once("clip-to-min-max", single("Clip", [9], opset=9, min=-0.5))


def clip(s, x, low, high):
    number = float if s.opset < 11 else np.dtype(s.dtype).type
    return s.op("Clip", x, min=number(low), max=number(high))


@generates("merge-clips", then=lambda applied: len(applied.ops) == 1)
def two_clips(s):
    s.vary()
    x = s.input(20)
    for _ in range(2):
        x = s.op("Relu", x) if s.random() < 0.3 else clip(s, x, *sorted(s.sample(range(-4, 7), 2)))
    return x


@generates("min-max-to-clip", then=lacks("Max", "Min"))
def extreme(s):
    s.vary(9)
    return s.op(s.choice(["Max", "Min"]), *s.sample([s.input(2, 9), s.weights(1)], 2))


def test_clips_merge_and_replace_min_and_max():
    assert declines("min-max-to-clip", single("Max", [3], np.zeros((1, 1), np.float32)))


def apply(s, op, *operands):
    operands = [value if isinstance(value, str) else np.array(value, s.dtype) for value in operands]
    return s.op(op, *(s.sample(operands, 2) if op in ("Add", "Mul") else operands))


def gelu(s, half=0.5, cubic=0.044715, root=2**0.5):
    x = s.op("Add", s.input(2, 6), s.weights(6))
    if s.random() < 0.5:
        gate = s.op("Erf", apply(s, "Div", x, root) if s.random() < 0.5 else apply(s, "Mul", x, 1 / root))
    else:
        cube = apply(s, "Pow", x, 3) if s.random() < 0.5 else apply(s, "Mul", x, apply(s, "Mul", x, x))
        inner = apply(s, "Add", x, apply(s, "Mul", cube, cubic))
        gate = s.op("Tanh", apply(s, "Mul", inner, math.sqrt(2 / math.pi)))
    a, b, c = s.sample([x, half, apply(s, "Add", gate, 1)], 3)
    return apply(s, "Mul", apply(s, "Mul", a, b), c)


generates("fuse-gelu", lambda s: s.vary(20) or gelu(s), then=lambda applied: applied.ops == ["Add", "Gelu"])


@pytest.mark.parametrize("wrong", [{"half": 0.501}, {"cubic": 0.045, "root": 1.414}, {"half": [[[0.5]]]}])
def test_other_constants_are_not_gelu(wrong):
    for seed in range(4):
        s = Sketch(seed, 20)
        assert declines("fuse-gelu", s.model(gelu(s, **wrong)))


def hard_gate(s, divisor=6):
    x = s.input(3, 9)
    clipped = clip(s, apply(s, "Add", x, 3), 0, 6)
    if s.random() < 0.5:
        return apply(s, "Div", apply(s, "Mul", x, clipped), divisor)
    return apply(s, "Mul", x, apply(s, "Mul", clipped, 1 / divisor))


def is_gate_first(applied):
    products = [node for node in load(applied.model).walk() if node.op == "Mul"]
    return all(node.inputs[0].made_by("HardSigmoid") for node in products)


@generates("gate-first", then=is_gate_first)
def gated(s):
    x = s.input(*shape(s))
    return s.op("Mul", x, s.op("HardSigmoid", x))


@generates("fuse-hard-sigmoid", then=is_gate_first)
def spelled_out(s):
    x = s.input(9)
    return apply(s, "Div", apply(s, "Mul", x, clip(s, apply(s, "Add", x, 3), 0, 6)), 6)


def test_a_hard_gate_is_always_the_first_factor():
    assert is_gate_first(applied_once("decompose-hard-swish", single("HardSwish", [9])))
    assert declines("gate-first", rewritten(single("HardSwish", [9]), "decompose-hard-swish"))


@generates("fuse-hard-swish", then=lambda applied: applied.ops == ["HardSwish"])
def hard_swish(s, alpha=1 / 6):
    s.vary(14)
    x = s.input(*shape(s))
    return apply(s, "Mul", x, s.op("HardSigmoid", x, alpha=alpha))


generates("fuse-hard-sigmoid", lambda s: s.vary() or hard_gate(s), then=lacks("Clip"))


def test_hard_activations_fuse():
    s, t = Sketch(), Sketch()
    assert declines("fuse-hard-sigmoid", s.model(hard_gate(s, 5)))
    assert declines("fuse-hard-swish", t.model(hard_swish(t, 0.2)))


def gated_by(s, *gates, own=True):
    s.vary(24)
    gate = x = s.input(2, 5)
    for op in gates:
        gate = s.op(op, gate)
    return apply(s, "Mul", x if own else s.input(2, 5), gate)


generates("fuse-swish", lambda s: gated_by(s, "Sigmoid"), then=lambda applied: len(applied.ops) == 1)
generates("fuse-mish", lambda s: gated_by(s, "Softplus", "Tanh"), then=lambda applied: len(applied.ops) == 1)


def test_gated_activations_fuse_only_on_their_own_input():
    s, t = Sketch(), Sketch()
    assert declines("fuse-swish", s.model(gated_by(s, "Sigmoid", own=False)))
    assert declines("fuse-mish", t.model(gated_by(t, "Softplus", "Tanh", own=False)))


@generates("fuse-sigmoid", then=lacks("Exp"))
def sigmoid(s, one=1):
    s.vary(dtypes=["float32"])
    x = s.input(2, 5)
    return apply(s, "Div", s.choice([1, x, 3]), apply(s, "Add", s.op("Exp", s.op("Neg", x)), one))


@generates("fuse-leaky-relu", then=lambda applied: applied.ops == ["LeakyRelu"])
def leaky(s, slope=0.1, threshold=0):
    s.vary(9)
    x = s.input(2, 5)
    scaled, test = apply(s, "Mul", x, slope), s.choice(["Greater", "Less", None][: 2 if threshold else 3])
    if test is None:
        return s.op("Max", *s.sample([x, scaled], 2))
    return s.op("Where", apply(s, test, x, threshold), *[x, scaled][:: 1 if test == "Greater" else -1])


def test_spelled_out_sigmoid_and_leaky_relu_fuse():
    s, t, u = Sketch(), Sketch(), Sketch()
    assert declines("fuse-sigmoid", s.model(sigmoid(s, 2)))
    assert declines("fuse-leaky-relu", t.model(leaky(t, threshold=1)))
    x = u.input(3)
    assert declines("fuse-leaky-relu", u.model(u.op("Max", x, apply(u, "Mul", x, 2))))


APPROXIMATIONS = [
    ("approximate-gelu", "Gelu", 0.0005),
    ("approximate-erf", "Erf", 0.0004),
    ("approximate-sigmoid", "Sigmoid", 0.07),
    ("approximate-sigmoid", "Tanh", 0.14),
    ("approximate-mish", "Mish", 0.05),
    ("approximate-softplus", "Softplus", 0.025),
]
for name, op, limit in APPROXIMATIONS:
    generates(name, elementwise(op, 20, ["float32"]), within=limit, cases=5)


@pytest.mark.parametrize(("name", "op", "limit"), APPROXIMATIONS)
def test_approximations_keep_the_error_that_their_manual_states(name, op, limit):
    values = np.linspace(-30, 30, 6001, dtype=np.float32)
    model = single(op, values.shape)
    assert 0 < abs(run(rewritten(model, name), values) - run(model, values)).max() < limit


def along_an_axis(ops, since=7):
    def draw(s):
        s.vary(since)
        dims = shape(s, 2)
        x = s.input(*dims)
        return s.op(s.choice(ops), s.op("Floor", x), axis=axis_of(s, dims))

    return draw


generates("softmax-on-last-axis", along_an_axis(["Softmax", "LogSoftmax", "Hardmax"]), share=0.5)
generates("decompose-softmax", along_an_axis(["Softmax", "LogSoftmax"]), then=lacks("Softmax", "LogSoftmax"))
generates("decompose-softmax", along_an_axis(["LogSoftmax"]), refusing("Exp"), then=lacks("Exp"))
generates("decompose-hardmax", along_an_axis(["Hardmax"], 13), then=lacks("Hardmax"))


def test_softmax_family():
    assert "ArgMax" in applied_once("decompose-hardmax", single("Hardmax", [2, 3000])).ops


@generates("fuse-softmax", then=lambda applied: applied.ops == ["Softmax"])
def softmax_fuses(s, opset=13, axis=None):
    s.vary(opset, ["float32"])
    s.opset, x, axes = opset, s.input(2, 3, 4), [s.randrange(-3, 3) if axis is None else axis]
    powers = s.op("Exp", s.op("Sub", x, s.op("ReduceMax", x, axes=axes)))
    return s.op("Div", powers, s.op("ReduceSum", powers, axes=axes))


def test_softmax_fuses():
    s = Sketch()
    assert declines("fuse-softmax", s.model(softmax_fuses(s, 11, 1)))
