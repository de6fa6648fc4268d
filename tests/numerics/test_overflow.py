"""Overflow in the user's own model: found by `lint`, cured by `fix`, and failed by `validate`."""

import json

import numpy as np
import pytest

import graphfit
from graphfit.formats.tflite.builder import ModelBuilder
from graphfit.rewrite import rule
from graphfit.validation.emulation import closeness_db
from tests.numerics.cases import (
    F32,
    decibels,
    expected,
    feed_forward,
    flat_index,
    model,
    normal,
    rms_norm,
    saved,
)
from tests.runtimes.models import graphfit as run_graphfit
from tests.support import assert_same

ROWS = "(float[1,8,32] x) => (float[1,8,32] y)"
X = {"x": np.tanh(normal(1, 8, 32, seed=7))}
PLACES = {
    name: np.random.default_rng(seed).integers(30, 99, (1, 64)) + F32(0.5) for seed, name in enumerate("xv")
}
PLACES = {name: values.astype(F32) for name, values in PLACES.items()}
W = {"w": normal(32, 32), "v": normal(32, 32, seed=2), "big": 3000.0, "small": 1e-4, "ones": np.ones(32, F32)}
CURED = {
    "norm": (rms_norm(3e4), X, "guard-norm"),
    "norm that can be fused": (rms_norm(3e4, opset=23), X, "fuse-rms-norm"),
    "feed-forward": (feed_forward(), X, "scale-into-range"),
    "two branches": (
        model(
            ROWS,
            "h = Mul(x, big) a = MatMul(h, w) b = MatMul(h, v) s = Sigmoid(a) g = Mul(a, s) p = Mul(g, b) "
            "y = LayerNormalization(p, ones)",
            **W | {"big": 2e4},
        ),
        X,
        "scale-into-range",
    ),
    "square and root": (
        model(ROWS, "a = Mul(x, big) s = Mul(a, a) r = Sqrt(s) y = Div(r, big)", **W),
        X,
        "scale-into-range",
    ),
    "large divisor": (
        model(ROWS, "a = Abs(x) b = Add(a, ones) c = Mul(b, k) d = Mul(x, k) y = Div(d, c)", k=2e4, **W),
        X,
        "scale-into-range",
    ),
    "tiny values": (
        model(ROWS, "a = Mul(x, small) b = Mul(a, a) y = LayerNormalization<epsilon=1e-20>(b, ones)", **W),
        X,
        "scale-into-range",
    ),
    "index": (flat_index(), PLACES, "index-in-integers"),
    "softplus": (model(ROWS, "h = Mul(x, k) y = Softplus(h)", k=300.0), X, "clip-before-decay"),
}


@pytest.fixture(scope="module", params=CURED)
def cured(request):
    original, feed, name = CURED[request.param]
    return original, feed, name, graphfit.fix(original, "qnn-htp", config=False)


def test_fix_cures_a_model_that_is_all_on_the_npu(cpu, cured):
    original, feed, name, result = cured
    assert name in [each.rule for each in result.applied]
    assert result.verified and result.ok
    assert_same(original, result.model, [feed])
    assert decibels(cpu, original, original, feed) < 20 < 45 < decibels(cpu, original, result.model, feed)
    assert not graphfit.fix(result.model, "qnn-htp", config=False).applied


def test_the_cure_holds_on_the_emulator(htp, cured):
    original, feed, _, result = cured
    before, after = (
        htp.run(m.SerializeToString(), [feed]).trials[0].outputs for m in (original, result.model)
    )
    assert (
        closeness_db(expected(original, feed), before)
        < 25
        < 40
        < closeness_db(expected(original, feed), after)
    )


def test_a_model_that_fits_is_left_alone():
    result = graphfit.fix(rms_norm(3), "qnn-htp", config=False)
    assert not result.applied and result.verified and 50 < result.target_db < 90


def test_a_norm_that_comes_near_to_overflow_is_guarded():
    assert [each.rule for each in graphfit.fix(rms_norm(100), "qnn-htp", config=False).applied] == [
        "guard-norm"
    ]


def test_a_factor_chosen_on_made_up_inputs_is_an_assumption(tmp_path):
    path = saved(tmp_path, "m", feed_forward())
    command = ["fix", path, "--target", "qnn-htp", "--dry-run"]
    (assumed,) = json.loads(run_graphfit(*command, "--format", "json").stdout)["assumes"]
    assert (assumed["rule"], assumed["tensor"]) == ("scale-into-range", "wide")
    assert f"needs {assumed['condition']} for wide" in run_graphfit(*command).stdout
    assert not graphfit.fix(path, "qnn-htp", data=saved(tmp_path, "d", X), config=False).assumes


def test_what_cannot_be_cured_is_not_verified(tmp_path):
    original = feed_forward("y = Sin(sum)")
    result = graphfit.fix(original, "qnn-htp", data=saved(tmp_path, "d", X), config=False)
    assert not (result.verified or result.ok or result.applied)
    assert "wide reaches" in result.notes[-1]


def test_a_rule_that_is_worse_in_float16_is_left_out():
    @rule("through-large-numbers", root="Softsign", cures_only=True)
    def through_large_numbers(node, build):
        x = build.op("Mul", node.inputs[0], 30000.0)
        return build.op("Div", x, build.op("Add", build.op("Abs", x), 30000.0))

    original = model(ROWS, "h = Relu(x) s = Softsign(h) y = Tanh(s)")
    options = {"rules": [through_large_numbers], "select": ["through-large-numbers"], "config": False}
    result = graphfit.fix(original, "qnn-htp", **options)
    (entry,) = result.left_out
    assert not result.applied and not entry.is_fault and "beyond float16" in entry.reason


def test_a_rule_that_overflows_only_on_extreme_inputs_assumes():
    original = model("(float[8,32] x) => (float[8,1] y)", "y = ReduceSumSquare<axes=[1]>(x)")
    result = graphfit.fix(original, "qnn-htp", config=False)
    assert result.verified and [each.condition for each in result.assumes] == ["|x| <= 65504"]


def findings(original, **options):
    (result,) = graphfit.lint(original, "qnn-htp", config=False, **options).results
    return {each.code: each for each in result.findings if "GF404" <= each.code <= "GF406"}


def test_lint_names_the_first_tensor_that_overflows_on_the_data(tmp_path):
    data = saved(tmp_path, "d", X)
    assert not findings(feed_forward()) and not findings(rms_norm(), data=data)
    found = findings(feed_forward(), data=data)["GF404"]
    assert found.message.startswith("wide reaches") and (found.severity, found.fix) == (
        "error",
        "scale-into-range",
    )
    done = run_graphfit("lint", saved(tmp_path, "m", rms_norm(3e4)), "--target", "qnn-htp", "--data", data)
    assert done.returncode == 1 and "s reaches" in done.stdout


def test_an_overflow_that_the_outputs_survive_is_a_warning(tmp_path):
    found = findings(feed_forward("y = Tanh(sum)"), data=saved(tmp_path, "d", X))
    assert found["GF404"].severity == "warning"


def test_an_attention_mask_is_no_overflow(tmp_path):
    mask = np.where(np.arange(32) > 20, np.finfo(F32).min, 0).astype(F32)
    original = model(ROWS, "s = Add(x, mask) y = Softmax(s)", mask=mask)
    assert not findings(original, data=saved(tmp_path, "d", X))


def test_lint_needs_no_data_for_an_index_or_a_kernels_range(tmp_path):
    assert "flat counts up to 9999" in findings(flat_index())["GF405"].message
    assert findings(model(ROWS, "y = Softplus(x)"))["GF406"].fix == "clip-before-decay"
    assert not findings(model(ROWS, "y = Softplus(x)"), data=saved(tmp_path, "d", X))
    assert not findings(model(ROWS, "h = Tanh(x) y = Softplus(h)"))


@pytest.mark.parametrize("ending", ["y = LayerNormalization(sum, ones)", "i = ArgMax<axis=2>(sum)"])
def test_validate_fails_a_model_that_is_as_wrong_as_its_original(htp, tmp_path, ending):
    original = feed_forward(ending)
    if ending.startswith("i"):
        original.graph.output[0].CopyFrom(
            model("(float[1] x) => (int64[1,8,1] i)", "i = Identity(x)").graph.output[0]
        )
    path = saved(tmp_path, "m", original)
    result = graphfit.validate(path, path, "qnn-htp")
    assert not result.passed and (result.diagnosis.kind, result.diagnosis.op) == ("range", "MatMul")
    assert "wide reaches" in result.failures[-1]


def test_validate_tells_rounding_from_overflow(htp, tmp_path):
    original = model(ROWS, "a = Tanh(x) b = Add(a, big) c = Relu(b) y = Sub(c, big)", **W)
    path = saved(tmp_path, "m", original)
    result = graphfit.validate(path, path, "qnn-htp")
    assert not result.passed and (result.diagnosis.kind, result.diagnosis.op) == ("rounding", "Sub")


def test_a_tflite_model_is_held_to_float16_too(tmp_path):
    pytest.importorskip("ai_edge_litert")
    build = ModelBuilder()
    x = build.input("x", (1, 32))
    squares = build.op("MUL", x, x)
    original = build.to_bytes(build.op("SQRT", squares))
    small, large = (saved(tmp_path, str(scale), {"x": normal(1, 32, scale=scale)}) for scale in (1, 1000))
    result = graphfit.fix(original, "qnn-htp", data=small, config=False)
    assert result.verified and 50 < result.target_db < 90
    assert not graphfit.fix(original, "qnn-htp", data=large, config=False).verified
    assert findings(original, data=large)["GF404"].message.startswith(f"{squares.name} reaches")


@pytest.mark.parametrize(("fill", "survives"), [(float(np.finfo(F32).min), True), (-1e9, False)])
def test_rockchip_overflows_to_infinity_but_for_the_largest_constants(cpu, fill, survives):
    body = "r = Relu(x) m = Mul(r, fill) s = Add(x, m) y = Sigmoid(s)"
    original = model("(float[1,4,8,8] x) => (float[1,4,8,8] y)", body, fill=fill)
    feed = {"x": np.round(normal(1, 4, 8, 8))}
    assert (decibels(cpu, original, original, feed, "rk3588") > 40) == survives
