"""Cases are judged by the simulation and, if it is installed, by QNN itself."""

import numpy as np
import pytest

from graphfit.formats import load
from graphfit.profiles import load_profile
from graphfit.runtimes import is_installed, open_toolchain
from graphfit.simulate import LivePlan, simulate
from tests.simulate.targets import found, run
from tests.support import parse, session


def ints(*values):
    return np.array(values, np.int64)


CONSTANTS = {
    "single": np.ones((1, 1, 1, 1)),
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "root": 2**0.5,
    "step": 0.05,
    "w": np.ones((4, 4, 3, 3)),
    "per_channel": np.ones(4),
    "dense": np.ones((6, 6)),
    "row": np.ones(6),
}
CONSTANTS = {name: np.float32(value) for name, value in CONSTANTS.items()} | {
    "border": ints(0, 0, 1, 1, 0, 0, 1, 1),
    "flat": ints(4, 36),
    "back": ints(1, 4, 6, 6),
    "first": ints(0),
    "blocks": ints(1, 4, 3, 2, 3, 2),
    "no_ones": ints(2, 2, 3, 2, 3, 2),
    "five": ints(1, 2, 2, 6, 6),
    "six_axes": np.moveaxis(np.indices((1, 2, 2, 6, 6)), 0, -1),
    "middle": np.uint8(128),
    "bytes": np.ones((6, 6), np.int8),
    "signed": np.int8(0),
}
GELU = "a = Div(x, %s) e = Erf(a) b = Add(e, one) c = Mul(x, b) y = Mul(c, half)"
LAYER_NORM = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
    e = Add(v, step) s = Sqrt(e) n = Div(d, s) g = Mul(n, row) y = Add(g, row)"""
NORM = "BatchNormalization(a, per_channel, per_channel, per_channel, per_channel)"
WINDOWS = "a = Reshape(x, %s) b = Transpose<perm=[0,2,4,1,3,5]>(a) y = Reshape(b, back)"
BRANCH = """m = ReduceMax<keepdims=0>(x) g = Less(m, one) y = If(g) <
    then_branch = g1 () => (float[1,4,6,6] a) { a = Abs(x) },
    else_branch = g2 () => (float[1,4,6,6] b) { b = Mul(x, %s) }>"""
TWO_PAIRS = """a = QuantizeLinear(x, step, middle) b = DequantizeLinear(a, step, middle)
    c = QuantizeLinear(b, half, middle) y = DequantizeLinear(c, half, middle)"""
DYNAMIC = """q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, bytes, z, signed) c = Cast<to=1>(p)
    k = Mul(s, step) y = Mul(c, k)"""


def model(body, opset=17, batch="1"):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    return parse(f"(float[{batch},4,6,6] x) => (float[A,B,C,D] y) {{ {body} }}", used, opset)


def quantized(op):
    pair = "{0}q = QuantizeLinear({1}, step, middle) {0} = DequantizeLinear({0}q, step, middle) "
    return f"r = Abs(x) {pair.format('a', 'r')} b = {op}(a) {pair.format('c', 'b')} y = Abs(c)"


# The lowering, a graph, and the operators that the runtime then has.
FUSIONS = [
    ("ort-no-ops", "a = Identity(x) b = Dropout(a) c = Mul(one, b) d = Cast<to=1>(c) y = Relu(d)", "Relu"),
    ("ort-no-ops", "a = Add(x, zero) y = Mul(a, one)", "Mul"),
    ("ort-repeats", "a = Sinh(x) b = Sinh(x) y = Add(a, b)", "Sinh Add"),
    ("ort-conv-affine", f"a = Conv(x, w) b = {NORM} y = Mul(b, two)", "Conv"),
    ("ort-pad", "a = Pad(x, border) y = Conv(a, w)", "Conv"),
    ("ort-gemm", "a = MatMul(x, dense) y = Add(a, row)", "Reshape Gemm Reshape"),
    ("ort-reshape-chains", "a = Reshape(x, flat) y = Reshape(a, back)", "Reshape"),
    ("ort-layer-norm", LAYER_NORM, "LayerNormalization"),
    ("ort-relu-clip", "a = Relu(x) y = Clip(a, zero, two)", "Clip"),
    ("ort-not-where", "a = Less(x, one) b = Not(a) y = Where(b, x, two)", "Less Where"),
    ("ort-div-mul", "a = Div(one, x) y = Mul(a, two)", "Div"),
    (
        "ort-transposes",
        "a = Transpose<perm=[0,2,3,1]>(x) b = Transpose<perm=[0,3,1,2]>(a) y = Relu(b)",
        "Relu",
    ),
    (
        "ort-push-transposes",
        "a = Transpose<perm=[0,2,3,1]>(x) b = Tanh(a) c = Transpose<perm=[0,3,1,2]>(b) y = Relu(c)",
        "Tanh Relu",
    ),
]
KEPT = [
    "a = Pad(x, border, one) y = Conv(a, w)",
    "a = Pad(x, border) y = MaxPool<kernel_shape=[3,3]>(a)",
    f"a = Conv(x, w) b = {NORM} y = Add(a, b)",
    "a = Add(x, one) y = Relu(a)",
    "a = Transpose<perm=[0,2,3,1]>(x) y = Tanh(a)",
    GELU % "root",
]
# The lowering, a graph, and the partitions and CPU operators that QNN gives it.
ON_QNN = [
    (None, "a = Reshape(x, five) u = Sigmoid(a) s = ScatterND(a, six_axes, u) y = Reshape(s, back)", 1, ""),
    ("qnn-gelu", GELU % "root", 1, ""),
    (None, "a = Div(x, root) e = Erf(a) b = Add(e, one) y = Mul(x, b)", 2, "Erf"),
    ("qnn-rank-6", WINDOWS % "blocks", 1, ""),
    (None, WINDOWS % "no_ones", 0, "Reshape Reshape Transpose"),
    (
        "ort-channels-last",
        "c = Conv<pads=[1,1,1,1]>(x, w) " + (WINDOWS % "blocks").replace("(x,", "(c,"),
        1,
        "Reshape Reshape Transpose",
    ),
    ("qnn-if", BRANCH % "two", 1, "Abs If Mul"),
    (None, BRANCH % "x", 1, ""),
    ("ort-double-qdq", TWO_PAIRS, 0, "DequantizeLinear QuantizeLinear"),
    (None, "m = ReduceMax(x) y = Concat<axis=0>(single, m)", 1, ""),
    ("qnn-float64", "a = Cast<to=11>(x) b = Mul(a, a) y = Cast<to=1>(b)", 1, ""),
    ("qnn-dynamic-quantization", DYNAMIC, 1, ""),
    (
        "qnn-plain-bytes",
        "a = Cast<to=2>(x) b = DequantizeLinear(a, step, middle) y = Relu(b)",
        2,
        "DequantizeLinear",
    ),
    ("qdq-groups", quantized("Erf"), 2, "DequantizeLinear Erf QuantizeLinear"),
    (None, quantized("Sinh"), 2, "Sinh"),
    (
        None,
        "r = Sinh(x) q = QuantizeLinear(r, step, middle) y = DequantizeLinear(q, step, middle)",
        0,
        "DequantizeLinear QuantizeLinear Sinh",
    ),
    ("ort-channels-last", "a = Conv(x, w) y = Sinh(a)", 2, "Sinh"),
]


def operators(simulation):
    return " ".join(step.op for step in simulation.plan.walk())


def verdict(partitions, cpu):
    return partitions, " ".join(sorted(node.op for node in cpu))


def qnn(without=None):
    profile = load_profile("qnn-htp", "onnx")
    kept = [name for name in profile.runtime.lowerings if name != without]
    return profile.replace(runtime=profile.runtime.replace(lowerings=kept))


@pytest.fixture(scope="module")
def real_qnn():
    if not is_installed("ort-qnn"):
        pytest.skip("QNN is not installed")
    with open_toolchain("ort-qnn") as toolchain:
        yield toolchain


@pytest.mark.parametrize(("name", "body", "left"), FUSIONS)
def test_fusions(name, body, left):
    assert operators(run(model(body), f"runtime.lowerings = ['{name}']")) == left


@pytest.mark.parametrize("body", KEPT)
def test_what_is_not_fused(body):
    assert operators(run(model(body))) == " ".join(node.op_type for node in model(body).graph.node)


def test_gelu_is_fused_once_the_opset_has_it():
    assert operators(run(model(GELU % "root", opset=20))) == "Gelu"


def test_a_transpose_is_folded_into_gemm():
    text = "(float[6,2] x) => (float[2,6] y) { a = Transpose(x) y = Gemm(a, dense) }"
    assert operators(run(parse(text, {"dense": CONSTANTS["dense"]}))) == "Gemm"


def test_a_shape_that_copies_the_batch_size_becomes_constant():
    body = """s = Shape(x) n = Gather(s, at) u = Unsqueeze(n, first) t = Concat<axis=0>(u, rest)
        y = Reshape(x, t)"""
    text = f"(float[N,4,6] x) => (float[N,24] y) {{ {body} }}"
    constants = {"at": np.int64(0), "first": ints(0), "rest": ints(-1)}
    assert operators(run(parse(text, constants))) == "Reshape"


def penalties(result):
    return [verdict.penalty for verdict in map(LivePlan(result).verdict, result.model.walk())]


def test_a_fused_member_has_no_penalty():
    result = run(model(f"a = Conv(x, w) b = {NORM} y = Sinh(b)"))
    assert penalties(result) == [0, 0, 1]
    whole = run(model("y = Sinh(x)"), "partitioning.whole_graph = true")
    assert penalties(whole) == [100]


def test_a_qdq_group_is_checked_on_its_integer_tensors():
    limit = "ops.Tanh.limits = [{ facts = ['input0.type'], allowed = ['%s'], use = 'quantized' }]\n"
    grouped = "runtime.lowerings = ['qdq-groups']"
    assert not run(model(quantized("Tanh")), limit % "uint8" + grouped).cpu
    refused = run(model(quantized("Tanh")), limit % "int8" + grouped)
    assert {each.name for each in refused.cpu} == {"a", "b", "cq"}
    verdicts = LivePlan(refused).verdicts
    assert {node.name for node in refused.model.walk() if verdicts[node].penalty} == {"a", "b", "cq"}


@pytest.mark.parametrize(("name", "body", "partitions", "cpu"), ON_QNN)
def test_qnn(name, body, partitions, cpu):
    result = simulate(load(model(body)), qnn())
    assert verdict(len(result.partitions), result.cpu) == (partitions, cpu)
    if not cpu:
        assert not any(penalties(result))
    if name:
        without = simulate(load(model(body)), qnn(without=name))
        assert verdict(len(without.partitions), without.cpu) != (partitions, cpu)


@pytest.mark.parametrize(("name", "body", "partitions", "cpu"), ON_QNN)
def test_real_qnn_agrees(real_qnn, name, body, partitions, cpu):
    placement = real_qnn.place(model(body).SerializeToString())
    assert verdict(placement.partitions, placement.cpu) == (partitions, cpu)


FED = {"Expand": "8", "Tile": "8", "ReduceSum": "1", "Reshape": "1"}


def fed(op):
    """The second input comes at run time, and the file declares the output's size all the same."""
    inputs = f"float[1,1] x, int64[{1 if op == 'ReduceSum' else 2}] n"
    return parse(f"({inputs}) => (float[1,{FED[op]}] y) {{ a = Abs(x) y = {op}(a, n) }}")


@pytest.mark.parametrize("op", FED)
def test_of_the_operators_with_a_fed_setting_qnn_takes_only_reshape(op):
    assert [each.op for each in simulate(load(fed(op)), qnn()).cpu] == [op] * (op != "Reshape")


@pytest.mark.parametrize("op", FED)
def test_real_qnn_agrees_on_a_fed_setting(real_qnn, op):
    assert [each.op for each in real_qnn.place(fed(op).SerializeToString()).cpu] == [op] * (op != "Reshape")


def nearest(coordinates, rounding):
    settings = f'mode="nearest", coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
    text = f"(float[1,4,6,6] x) => (float[1,4,12,12] y) {{ y = Resize<{settings}>(x, , , sizes) }}"
    return parse(text, {"sizes": ints(1, 4, 12, 12)})


MISCOMPUTED = [
    (nearest("asymmetric", "floor"), False),
    (nearest("asymmetric", "round_prefer_ceil"), True),
    (nearest("half_pixel", "round_prefer_floor"), False),
    (nearest("half_pixel", "floor"), True),
    (nearest("align_corners", "ceil"), True),
    (model(GELU % "root"), False),
    (model(GELU % "half"), True),
    (model("h = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, h)"), True),
    (model("h = HardSigmoid<alpha=0.16666667>(x) y = Mul(h, x)"), False),
    (model("h = HardSigmoid<alpha=0.1666667>(x) y = Mul(x, h)"), False),
    (model("y = Clip<min=0.0, max=1.0>(x)", opset=10), True),
    (model("y = Clip(x, zero, one)"), False),
]


@pytest.mark.parametrize(("proto", "is_wrong"), MISCOMPUTED, ids=range(len(MISCOMPUTED)))
def test_what_qnn_miscomputes(proto, is_wrong):
    result = simulate(load(proto), qnn())
    assert not result.cpu and bool(found(result, "GF403")) == is_wrong
    assert any(penalties(result)) == is_wrong


@pytest.mark.parametrize(("proto", "is_wrong"), MISCOMPUTED, ids=range(len(MISCOMPUTED)))
def test_the_emulator_agrees(real_qnn, proto, is_wrong):
    feed = {"x": np.random.default_rng(0).uniform(-2, 2, (1, 4, 6, 6)).astype(np.float32)}
    got = real_qnn.run(proto.SerializeToString(), [feed]).trials[0].outputs["y"]
    assert (np.abs(got - session(proto).run(None, feed)[0]).max() > 0.05) == is_wrong
