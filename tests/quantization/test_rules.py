import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.rulebook.quantization import signedness
from graphfit.rulebook.quantization.per_tensor import per_channel_to_per_tensor
from graphfit.rulebook.quantization.qoperator_to_qdq import qoperator_to_qdq, qoperator_to_qdq_rounded
from graphfit.rulebook.quantization.requantization import drop_requantization, match_scales
from tests.preprocessing.pictures import run
from tests.rules.sketch import Sketch, declines
from tests.rules.table import for_each, generates, written
from tests.support import apply_rule, assert_same, parse, random_feeds, session

seeds = st.integers(0, 10_000)


def integers(rng, dtype, shape=()):
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape), dtype)


def conv_group(rng, activations, weights, per_channel=False, **replaced):
    shape = (4,) if per_channel else ()
    text = """(float[1,3,5,5] x) => (float[1,4,5,5] y) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        w = DequantizeLinear<axis=0>(wq, ws, wz)  c = Conv<pads=[1,1,1,1]>(d, w)
        cq = QuantizeLinear(c, t, u)  y = DequantizeLinear(cq, t, u) }"""
    constants = {"s": np.float32(0.05), "t": np.float32(0.3), "wq": integers(rng, weights, (4, 3, 3, 3))}
    constants |= {"z": integers(rng, activations), "u": integers(rng, activations)}
    constants |= {
        "ws": np.asarray(rng.uniform(0.001, 0.01, shape), np.float32),
        "wz": integers(rng, weights, shape),
    }
    return parse(text, constants | replaced, opset=21)


def stored_types(model):
    return [node.inputs[0].type_name for node in load(model).walk() if node.op == "DequantizeLinear"]


@for_each(
    [
        (signedness.signed_to_unsigned, ("int8", "int8"), ("uint8", "uint8")),
        (signedness.signed_to_unsigned, ("int16", "int8"), ("uint16", "uint8")),
        (signedness.unsigned_to_signed, ("uint8", "uint8"), ("int8", "int8")),
        (signedness.activations_to_unsigned, ("int8", "int8"), ("uint8", "int8")),
        (signedness.activations_to_signed, ("uint8", "uint8"), ("int8", "uint8")),
        (signedness.flip_weight_signedness, ("uint8", "uint8"), ("uint8", "int8")),
    ]
)
def _signedness(rule, before, after):
    def is_flipped(applied):
        return sorted(stored_types(applied.model)) == sorted([after[0], *after])

    generates(
        rule.name, lambda s: conv_group(s.numbers, *before, s.random() < 0.5), lambda _: False, 1, is_flipped
    )


def test_a_missing_zero_point_is_zero():
    text = "(float[9] x) => (float[9] y) { q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s) }"
    model = parse(text, {"s": np.float32(0.1)})
    applied = apply_rule(signedness.unsigned_to_signed, model, accepts=lambda node: False)
    assert stored_types(applied.model) == ["int8"]
    assert_same(model, applied.model)


def test_a_scheme_that_the_target_takes_is_left_alone():
    model = conv_group(np.random.default_rng(0), "int8", "int8")
    assert apply_rule(signedness.signed_to_unsigned, model).count == 0


def test_a_quantised_input_keeps_its_type():
    model = parse("(int8[9] x) => (float[9] y) { y = DequantizeLinear(x, s) }", {"s": np.float32(0.1)})
    assert apply_rule(signedness.signed_to_unsigned, model, accepts=lambda node: False).count == 0


def is_centred(applied):
    (conv,) = (node for node in load(applied.model).walk() if node.op == "Conv")
    return conv.inputs[1].producer.inputs[2].array() == np.int8(0)


@generates("center-weights", then=is_centred)
def weights_that_fit(s):
    zero_point = s.randint(70, 190)
    weights = s.numbers.integers(zero_point - 60, zero_point + 60, (4, 3, 3, 3)).astype(np.uint8)
    return conv_group(s.numbers, "uint8", "uint8", wq=weights, wz=np.uint8(zero_point))


def test_weights_that_would_clip_are_not_centred():
    model = conv_group(np.random.default_rng(0), "uint8", "uint8", wz=np.uint8(20))
    assert "spans more than int8" in apply_rule(signedness.center_weights, model).skips[0]


@generates("per-channel-to-per-tensor", then=lambda applied: applied.count == 1)
def equal_channels(s, **scales):
    weights, scales = s.choice(["int8", "uint8"]), scales or {"ws": np.full(4, 0.004, np.float32)}
    return conv_group(
        s.numbers, "uint8", weights, True, wz=np.full(4, integers(s.numbers, weights)), **scales
    )


def test_unequal_scales_stay():
    assert declines("per-channel-to-per-tensor", equal_channels(Sketch(), ws=np.float32([1, 1, 1, 2])))


@pytest.mark.parametrize(("scales", "count"), [([0.01] * 2, 1), ([0.01, 0.02], 0)])
def test_equal_tflite_scales_become_one(scales, count):
    rng, b = np.random.default_rng(0), ModelBuilder()
    x = b.input("x", (1, 4, 4, 3), "int8", scaled(0.5))
    weights = b.constant(integers(rng, "int8", (2, 1, 1, 3)), "int8", scaled(scales))
    bias = b.constant([40, -70], "int32", scaled(np.multiply(scales, 0.5)))
    model = b.to_bytes(b.op("CONV_2D", x, weights, bias, padding="VALID", quantization=scaled(1.0)))
    applied, feed = apply_rule(per_channel_to_per_tensor, model), integers(rng, "int8", (1, 4, 4, 3))
    assert applied.count == count
    np.testing.assert_array_equal(run(applied.model, feed), run(model, feed))


@given(
    seeds,
    st.sampled_from(["int8", "uint8", "int16", "uint16"]),
    st.floats(1e-6, 100),
    st.sampled_from(["", "s", "z"]),
)
def test_only_a_requantisation_that_changes_nothing_is_dropped(seed, dtype, scale, differs):
    rng = np.random.default_rng(seed)
    text = f"""({dtype}[999] x) => (float[999] y) {{
        d = DequantizeLinear(x, s, z)  q = QuantizeLinear(d, t, u)  y = DequantizeLinear(q, t, u) }}"""
    zero_point = integers(rng, dtype)
    constants = {"s": np.float32(scale), "t": np.float32(scale * (2 if differs == "s" else 1))}
    model = parse(text, constants | {"z": zero_point, "u": zero_point ^ (differs == "z")}, opset=21)
    applied = apply_rule(drop_requantization, model)
    assert applied.count == (not differs)
    assert_same(model, applied.model, [{"x": integers(rng, dtype, 999)}])


def selecting(rng, line, **replaced):
    text = f"""(float[1,2,4,4] x, float[1,2,4,4] k) => (float[A,B,C,D] y) {{
        xq = QuantizeLinear(x, s, z)  a = DequantizeLinear(xq, s, z)
        kq = QuantizeLinear(k, t, u)  b = DequantizeLinear(kq, t, u)
        c = {line}  cq = QuantizeLinear(c, t, u)  y = DequantizeLinear(cq, t, u) }}"""
    constants = {name: np.float32(rng.uniform(0.01, 0.2)) for name in "st"}
    return parse(text, constants | {name: integers(rng, "uint8") for name in "zu"} | replaced)


@generates(
    "match-scales", then=lambda applied: applied.count == 1 and declines("match-scales", applied.model)
)
def selection(s):
    lines = ["Concat<axis=1>(a, b)", "Max(a, b)", "MaxPool<kernel_shape=[2,2]>(a)", "Transpose(a)"]
    return selecting(s.numbers, s.choice(lines))


@pytest.mark.parametrize("line", ["AveragePool<kernel_shape=[2,2]>(a)", "Add(a, b)", "Concat<axis=1>(a, k)"])
def test_scales_are_not_matched_across_arithmetic_or_floats(line):
    assert apply_rule(match_scales, selecting(np.random.default_rng(0), line)).count == 0


QOPERATORS = {
    "conv": ("1,3,5,5", "QLinearConv<pads=[1,1,1,1]>(x, s, z, filters, each, zeros, t, u, bias)"),
    "matmul": ("2,6", "QLinearMatMul(x, s, z, matrix, each, zeros, t, u)"),
    "gemm": ("2,6", "com.microsoft.QGemm<alpha=0.5>(x, s, z, matrix, each, zeros, bias, t, u)"),
    "add": ("2,6", "com.microsoft.QLinearAdd(x, s, z, x, t, u, t, z)"),
    "mul": ("2,6", "com.microsoft.QLinearMul(x, s, z, x, s, u, t, z)"),
    "sigmoid": ("2,6", "com.microsoft.QLinearSigmoid(x, s, z, s, u)"),
    "leaky": ("2,6", "com.microsoft.QLinearLeakyRelu<alpha=0.2>(x, s, z, t, u)"),
    "pool": ("1,3,5,5", "com.microsoft.QLinearGlobalAveragePool(x, s, z, s, u)"),
    "window": ("1,3,5,5", "com.microsoft.QLinearAveragePool<kernel_shape=[3,3]>(x, s, z, s, u)"),
    "concat": ("2,6", "com.microsoft.QLinearConcat<axis=1>(t, u, x, s, z, x, t, z)"),
}


def qoperator(rng, shape, line):
    constants = {"s": np.float32(rng.uniform(0.01, 0.03)), "t": np.float32(rng.uniform(0.04, 0.1))}
    constants |= {"z": integers(rng, "uint8"), "u": np.uint8(120), "zeros": np.zeros(4, np.int8)}
    constants |= {
        "each": rng.uniform(0.002, 0.01, 4).astype("f"),
        "bias": rng.integers(-9999, 9999, 4, np.int32),
    }
    # Halved, since some x86 kernels saturate on the full range.
    constants |= {
        "filters": integers(rng, "int8", (4, 3, 3, 3)) // 2,
        "matrix": integers(rng, "int8", (6, 4)) // 2,
    }
    free = ",".join("ABCD"[: shape.count(",") + 1])
    return parse(f"(uint8[{shape}] x) => (uint8[{free}] y) {{ y = {line} }}", constants)


for name in ("qoperator-to-qdq", "qoperator-to-qdq-rounded"):
    generates(name, lambda s: qoperator(s.numbers, *s.choice([*QOPERATORS.values()])), within=1)
REQUANTIZED = "d = DequantizeLinear(x, s, z)  q = QuantizeLinear(d, s, z)  y = DequantizeLinear(q, s, z)"
generates(
    "drop-requantization", written(f"(int8[N,M] x) => (y) {{ {REQUANTIZED} }}", s="", z=np.int8(3)), share=0.2
)


@given(seeds)
def test_qoperators_become_qdq_groups(seed):
    for shape, line in QOPERATORS.values():
        model = qoperator(np.random.default_rng(seed), shape, line)
        applied = apply_rule(qoperator_to_qdq, model)
        assert applied.ops[-1] == "QuantizeLinear", (line, applied.skips)
        (feed,) = random_feeds(model, [(0, 256)])
        want, got = (session(each).run(None, feed)[0].astype(int) for each in (model, applied.model))
        # Only a value within float rounding of a tie may differ.
        assert np.abs(want - got).max() <= 1
        assert np.count_nonzero(want - got) <= 1


def test_a_runtime_that_merges_the_group_again_gives_the_same_bytes():
    model = qoperator(np.random.default_rng(0), *QOPERATORS["conv"])
    applied, (feed,) = apply_rule(qoperator_to_qdq_rounded, model), random_feeds(model, [(0, 256)])
    merging = onnxruntime.InferenceSession(applied.model.SerializeToString())
    assert "Conv" in applied.ops
    np.testing.assert_array_equal(merging.run(None, feed), session(model).run(None, feed))


def test_a_qoperator_with_its_channels_last_stays():
    line = "com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, u)"
    assert apply_rule(qoperator_to_qdq, qoperator(np.random.default_rng(0), "1,3,5,5", line)).count == 0


@pytest.mark.parametrize("rule", [signedness.signed_to_unsigned, signedness.activations_to_unsigned])
@given(seed=seeds)
def test_integer_operators_change_their_signedness_together(rule, seed):
    rng = np.random.default_rng(seed)
    text = """(float[1,3,5,5] x) => (float[1,6,2,2] y) {
        q = QuantizeLinear(x, s, z)  c = QLinearConv(q, s, z, w, ws, wz, t, u)
        p = MaxPool<kernel_shape=[2,2]>(c)  a = com.microsoft.QLinearAdd(p, t, u, p, t, u, t, z)
        j = com.microsoft.QLinearConcat<axis=1>(t, z, a, t, z, a, t, z)  y = DequantizeLinear(j, t, z) }"""
    # Powers of two, so that no kernel rounds otherwise. Halved, since some x86 kernels saturate.
    constants = {"s": np.float32(2**-4), "t": np.float32(2**-2), "ws": np.float32(2**-7), "wz": np.int8(0)}
    constants |= {
        "z": integers(rng, "int8"),
        "u": integers(rng, "int8"),
        "w": integers(rng, "int8", (3,) * 4) // 2,
    }
    model = parse(text, constants)
    applied = apply_rule(rule, model, accepts=lambda node: False)
    assert {node.output.type_name for node in load(applied.model).walk()} == {"uint8", "float32"}
    assert_same(model, applied.model)
