"""No rule may be right only in algebra."""

import numpy as np
import onnx
import pytest

from graphfit.formats import load
from graphfit.numerics.arithmetic import Arithmetic, Assumption
from graphfit.numerics.ranges import Range
from graphfit.profiles import load_profile
from graphfit.rewrite import Skip
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.editor import Editor
from graphfit.validation.emulation import closeness_db
from tests.numerics.cases import F32, decibels, expected, model, normal
from tests.rules.numerics import single
from tests.rules.sketch import RULES, declines, refusing
from tests.support import apply_rule, assert_same, written

ROWS = "(float[4,8] x) => (float[4,8] y)"


def tried(name, original, seen=None, accepts=lambda node: True, target="qnn-htp"):
    """The outcome at the last node that the rule roots at, and the editor."""
    loaded = load(original)
    editor = Editor(loaded, Arithmetic.of([load_profile(target, "onnx")], lambda: seen or {}))
    *_, node = (node for node in loaded.walk() if node.op in RULES[name].roots)
    return attempt(RULES[name], node, editor, accepts), editor


@pytest.mark.parametrize(
    ("name", "body", "constants", "reason"),
    [
        ("merge-affine-steps", "h = Mul(x, a) y = Mul(h, b)", {"a": 1000.0, "b": 100.0}, "beyond float16"),
        ("merge-affine-steps", "h = Mul(x, a) y = Mul(h, b)", {"a": 1e-4, "b": 1e-3}, "too small"),
        ("fold-input-normalization", "h = Div(x, a) y = MatMul(h, w)", {"a": 32768.0}, "too small"),
        (
            "fold-input-normalization",
            "h = Div(x, a) y = MatMul(h, w)",
            {"a": F32([1] * 7 + [3e4])},
            "too small",
        ),
        ("fold-output-normalization", "h = MatMul(x, w) y = Mul(h, a)", {"a": 1e-4}, "too small"),
    ],
)
def test_no_constant_is_moved_out_of_the_targets_range(name, body, constants, reason):
    original = model(ROWS, body, w=normal(8, 8, scale=1e-3), **constants)
    assert reason in tried(name, original)[0].reason
    assert not isinstance(tried(name, original, target="nnapi")[0], Skip | None)


@pytest.mark.parametrize("step", ["y = Floor(m)", "f = GreaterOrEqual(m, one) y = Cast<to=1>(f)"])
def test_round_numbers_are_not_rounded_anew_ahead_of_a_threshold(step):
    def pooled(first):
        body = f"h = {first}(x) m = AveragePool<kernel_shape=[5,5]>(h) {step}"
        return model("(float[1,1,8,8] x) => (float[1,1,4,4] y)", body, one=1.0)

    assert "whole unit" in apply_rule(RULES["average-pool-to-conv"], pooled("Relu")).skips[0]
    assert not declines("average-pool-to-conv", pooled("Tanh"))


def test_steps_ahead_of_a_cast_to_pixels_are_not_merged():
    body = "a = Sub(x, c) b = Div(a, c) d = Add(b, one) e = Mul(d, c) y = Cast<to=2>(e)"
    original = model("(float[256] x) => (uint8[256] y)", body, c=127.5, one=1.0)
    assert_same(
        original, apply_rule(RULES["merge-affine-steps"], original).model, [{"x": np.arange(256, dtype=F32)}]
    )


@pytest.mark.parametrize("tiny", [float(np.finfo(F32).tiny), 1e-6])
def test_an_overflowing_quotient_that_is_not_chosen_stays_out(tiny):
    body = "a = Abs(d) t = Add(a, tiny) q = Div(x, t) z = Equal(d, zero) y = Where(z, zero, q)"
    original = model("(float[2] x, float[2] d) => (float[2] y)", body, tiny=tiny, zero=0.0)
    fixed = apply_rule(RULES["where-to-arithmetic"], original).model
    assert_same(original, fixed, [{"x": F32([1e35, 1]), "d": F32([0, 2])}])


@pytest.mark.parametrize("reader", ["Log(s)", "Div(x, s)", "Sqrt(s)"])
def test_a_sigmoid_whose_smallest_values_matter_is_not_fused(reader):
    body = "n = Neg(x) e = Exp(n) t = Add(e, one) s = Div(one, t) y = "
    assert declines("fuse-sigmoid", model(ROWS, body + reader, one=1.0))
    assert not declines("fuse-sigmoid", model(ROWS, body + "Mul(x, s)", one=1.0))


LARGE = np.abs(normal(1, 4, 16, 16))
SAFE_FORMS = {
    "decompose-softsign": (single("Softsign", (4,)), F32([6e4, -6e4, 2e4, 1])),
    "decompose-lp-norm": (single("LpNormalization", (4, 256), p=1), LARGE.reshape(4, 256) * 5000),
    "global-lp-pool-to-average": (single("GlobalLpPool", LARGE.shape, opset=17, p=2), LARGE * 600),
    "lp-pool-to-average": (single("LpPool", LARGE.shape, opset=18, p=3, kernel_shape=[2, 2]), LARGE * 100),
    "decompose-softplus": (single("Softplus", (4,), opset=17), F32([-200, -95, 1, 95])),
    "decompose-elu": (single("Elu", (4,), opset=17), F32([-200, -95, -1, 1])),
    "decompose-mish": (single("Mish", (4,), opset=18), F32([-200, -95, -1, 1])),
    "decompose-softmax": (single("Softmax", (1, 4)), F32([[-200, -95, 0, 1]])),
    "decompose-layer-norm": (
        single("LayerNormalization", (1, 4), np.ones(4, F32)),
        F32([[4e4, -4e4, 2e4, 1]]),
    ),
}


@pytest.mark.parametrize("name", SAFE_FORMS)
def test_a_safe_form_assumes_nothing_and_holds_for_large_values(cpu, name):
    original, values = SAFE_FORMS[name]
    _, editor = tried(name, original)
    fixed = onnx.load_from_string(written(editor.model))
    assert not editor.assumptions and len(fixed.graph.node) > 1
    assert decibels(cpu, original, fixed, {"x0": values}) > 50


@pytest.mark.parametrize("name", SAFE_FORMS)
def test_a_safe_form_is_right_on_the_emulator(htp, name):
    original, values = SAFE_FORMS[name]
    (trial,) = htp.run(written(tried(name, original)[1].model), [{"x0": values}]).trials
    assert closeness_db(expected(original, {"x0": values}), trial.outputs) > (35 if "mish" in name else 40)


def test_a_range_is_proved_or_seen_or_assumed():
    def determinant(first):
        return model("(float[1,2,2] x) => (float[1] y)", f"h = {first}(x) y = Det(h)")

    name = "expand-determinant"
    assert tried(name, determinant("Tanh"))[1].assumptions == ()
    assert tried(name, determinant("Neg"), {"h": Range(-9, 100)})[1].assumptions == ()
    assert "within 180" in tried(name, determinant("Neg"), {"h": Range(-9, 400)})[0].reason
    assert tried(name, determinant("Neg"), target="nnapi")[1].assumptions == ()
    _, editor = tried(name, determinant("Neg"))
    assert editor.assumptions == (Assumption(name, "h", "|x| <= 180"),)
    editor.journal.seek(0)
    assert editor.assumptions == ()


def test_an_unguarded_norm_names_the_users_tensor():
    original = single("LayerNormalization", (2, 4), np.ones(4, F32))
    _, editor = tried("decompose-layer-norm", original, accepts=refusing("ReduceMax"))
    assert [each.tensor for each in editor.assumptions] == ["x0"]
    *_, variance = (node for node in editor.model.walk() if node.op == "ReduceMean")
    attempt(RULES["fuse-layer-norm"], variance, editor)
    assert not editor.assumptions
