"""What the HTP emulator computes wrongly: `lint` says so, and `fix` rewrites it away."""

import numpy as np
import pytest

import graphfit
from graphfit.validation.emulation import closeness_db
from tests.numerics.cases import decibels, expected, model, normal

IMAGE = "float[1,4,8,8] x"
W = {"w": normal(4, 4, 3, 3), "square": normal(32, 32), "one": normal(1, 1, 3, 3)}


def case(given, body, rank=4, **constants):
    arrays = {
        name: np.array(value) if isinstance(value, list) else value for name, value in constants.items()
    }
    used = {name: value for name, value in W.items() if f" {name})" in body}
    return model(f"({given}) => (float[{','.join('?' * rank)}] y)", body, 19, **used, **arrays)


def pool(settings):
    return case(IMAGE, f"y = AveragePool<{settings}>(x)")


def reshaped(rows, result):
    body = "t = Tanh(x) r = Reshape(t, rows) p = MatMul(r, square) y = Reshape(p, result)"
    return case(IMAGE, body, rows=rows, result=result)


def padded(mode, pads, first="Tanh(x)"):
    return case(IMAGE, f't = {first} y = Pad<mode="{mode}">(t, pads)', pads=pads)


# Each with a near miss that the emulator gets right.
CASES = {
    "reshaped product": (reshaped([1, 8, 32], [1, 4, 8, 8]), reshaped([1, 8, 32], [1, 8, 4, 8])),
    "counted padding": (
        pool("kernel_shape=[7,7], pads=[3,3,3,3], count_include_pad=1"),
        pool("kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1"),
    ),
    "large image": tuple(
        case(f"float[1,4,{n},{n}] x", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)")
        for n in (24, 20)
    ),
    "dilated row": tuple(
        case(f"float[1,4,{n}] x", "y = Conv<dilations=[2], pads=[2,2]>(x, taps)", 3, taps=normal(4, 4, 3))
        for n in (8, 9)
    ),
    "long padded row": tuple(
        case(f"float[1,4,{n}] x", "y = Conv<dilations=[2], pads=[4,4]>(x, taps)", 3, taps=normal(4, 4, 5))
        for n in (24, 32)
    ),
    "softplus on tiles": tuple(
        case(f"float[1,4,{n},{n}] x", "c = Conv<pads=[1,1,1,1]>(x, w) s = Softplus(c) y = Add(s, k)", k=9.0)
        for n in (12, 16)
    ),
    "mish of another tensor": tuple(
        case(
            "float[1,4,12,12] x",
            f"c = Conv<pads=[1,1,1,1]>(x, w) s = Softplus(c) t = Tanh(s) m = Mul({other}, t) y = Add(m, k)",
            k=9.0,
        )
        for other in "xc"
    ),
    "hard sigmoid on tiles": tuple(
        case(f"float[1,{n},6,3] x", "t = Tanh(x) m = Min(x, t) h = HardSigmoid(m) y = LeakyRelu(h)")
        for n in (12, 8)
    ),
    "negative softmax": tuple(case(IMAGE, "s = Mul(x, k) y = Softmax(s)", k=k) for k in (-2.0, 2.0)),
    "ceil mode": (
        pool("kernel_shape=[3,3], strides=[3,3], pads=[0,0,0,0], ceil_mode=1"),
        pool("kernel_shape=[2,2], strides=[2,2], ceil_mode=1"),
    ),
    "edge padding": (
        padded("edge", [0, 0, 1, 1, 0, 0, 1, 1]),
        padded("edge", [0, 0, 1, 1, 0, 0, 1, 1], "Conv(x, w)"),
    ),
    "padding at the ends": (padded("constant", [0] * 6 + [1, 1]), padded("constant", [0, 0, 1, 1] * 2)),
    **{
        f"narrow {op}": tuple(
            case(f"float[1,4,16,{n}] x", f"y = {op}<kernel_shape=[2,2]>(x)") for n in (8, 16)
        )
        for op in ("AveragePool", "LpPool")
    },
    "padded pool": tuple(
        case(
            f"float[1,{channels},8,8] x",
            "t = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) p = Pad(t, pads) y = Tanh(p)",
            pads=[0, 0, 1, 1] * 2,
        )
        for channels in (16, 32)
    ),
    "padded deconvolution": tuple(
        case(IMAGE, "g = GlobalMaxPool(x) t = Mul(x, g) p = Pad(t, pads) y = ConvTranspose(p, w)", pads=pads)
        for pads in ([0, 0, 1, 1] * 2, [0] * 6 + [1, 1])
    ),
    "wide padding": (
        case(IMAGE, "y = Conv<pads=[3,1,3,0]>(x, w)"),
        case(IMAGE, "y = Conv<pads=[2,2,2,2]>(x, w)"),
    ),
    "one channel": tuple(case("float[1,1,16,16] x", f"y = Conv<strides=[{n},{n}]>(x, one)") for n in (3, 2)),
    "bytes": tuple(case(f"{kind}[1,4,8,8] x", "c = Cast<to=1>(x) y = Relu(c)") for kind in ("uint8", "int8")),
    "scaled shift": tuple(
        case(IMAGE, "f = Sign(x) s = Add(f, a) m = Mul(s, b) t = Add(m, x) y = Softmax(t)", a=-1.0, b=b)
        for b in (1e9, 3.0)
    ),
}


def rms_norm(last):
    body = "s = Pow(x, two) m = ReduceMean(s, axes) e = Add(m, eps) r = Sqrt(e) i = Reciprocal(r) "
    body += "n = Mul(x, i) y = "
    return case(IMAGE, body + last, two=2.0, axes=[-1], eps=1e-6, gains=normal(8))


def wrong_results(original):
    (result,) = graphfit.lint(original, "qnn-htp", config=False).results
    return [each for each in result.findings if each.code == "GF403"]


@pytest.fixture(scope="module", params=CASES)
def models(request):
    wrong, near_miss = CASES[request.param]
    return wrong, near_miss, graphfit.fix(wrong, "qnn-htp", config=False)


def test_lint_reports_it_and_fix_rewrites_it_away(models):
    wrong, near_miss, result = models
    assert "emulator" in wrong_results(wrong)[0].message and not wrong_results(near_miss)
    assert result.verified and result.ok and not wrong_results(result.model)


def test_the_emulator_agrees(htp, models):
    def on_emulator(original, form):
        kind = original.graph.input[0].type.tensor_type
        values = normal(*(size.dim_value for size in kind.shape.dim))
        feed = {
            "x": {1: values, 2: (abs(values) * 50).astype(np.uint8), 3: (values * 30).astype(np.int8)}[
                kind.elem_type
            ]
        }
        outputs = htp.run(form.SerializeToString(), [feed], place=False).trials[0].outputs
        return closeness_db(expected(original, feed), outputs) if outputs else 0

    wrong, near_miss, result = models
    assert min(on_emulator(near_miss, near_miss), on_emulator(wrong, result.model)) > 50
    # The others read memory that they have not written, and so can be right by chance.
    if any(wrong is CASES[name][0] for name in ("bytes", "scaled shift")):
        assert on_emulator(wrong, wrong) < 25


def test_an_rms_norm_is_given_the_order_that_the_compiler_fuses():
    result = graphfit.fix(rms_norm("Mul(gains, n)"), "qnn-htp", config=False)
    assert not result.before.loads and result.ok
    assert not graphfit.fix(result.model, "qnn-htp", config=False).applied


def test_a_fused_norm_holds_large_values_there_and_in_the_forecast(cpu, htp):
    original, feed = rms_norm("Mul(n, gains)"), {"x": normal(1, 4, 8, 8, scale=600)}
    outputs = htp.run(original.SerializeToString(), [feed]).trials[0].outputs
    assert min(closeness_db(expected(original, feed), outputs), decibels(cpu, original, original, feed)) > 50


def test_a_scaled_softmax_along_an_inner_axis_is_made_to_compile(htp):
    original, feed = case(IMAGE, "s = Mul(x, k) y = Softmax<axis=2>(s)", k=3.0), {"x": normal(1, 4, 8, 8)}
    result = graphfit.fix(original, "qnn-htp", config=False)
    assert not result.before.loads and result.ok
    outputs = htp.run(result.model.SerializeToString(), [feed]).trials[0].outputs
    assert closeness_db(expected(original, feed), outputs) > 50
