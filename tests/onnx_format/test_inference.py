import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import graphfit
from graphfit import InputError
from graphfit.formats import load
from graphfit.graph import Unknown
from tests.support import parse, session

FLATTEN = """(float[N,3,4] x) => (float[N,M] y) {
    shape = Shape(x)
    batch = Gather(shape, zero)
    rest = Constant<value_ints=[-1]>()
    target = Concat<axis=0>(batch, rest)
    y = Reshape(x, target) }"""


def output_of(model, shapes=None):
    return load(model, shapes).graph.outputs[0]


@pytest.mark.parametrize("spelling", ["symbol", "unnamed", "minus one"])
def test_shapes_pass_through_shape_arithmetic_once_frozen(spelling):
    model = parse(FLATTEN, {"zero": [0]})
    dim = model.graph.input[0].type.tensor_type.shape.dim[0]
    if spelling == "unnamed":
        dim.Clear()
    elif spelling == "minus one":
        dim.dim_value = -1
    assert load(model).graph.inputs[0].shape == (None, 3, 4)
    assert not any(node.is_constant for node in load(model).graph.nodes)
    frozen = load(model, {"x": "5x3x4"})
    assert frozen.graph.outputs[0].shape == (5, 12)
    assert [node.is_constant for node in frozen.graph.nodes] == [True, True, True, False]


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21, 24])
def test_a_setting_reads_the_same_as_attribute_and_as_input(opset):
    call = "Unsqueeze<axes=[0]>(x)" if opset < 13 else "Unsqueeze(x, axes)"
    (node,) = load(
        parse(f"(float[2] x) => (float[A,B] y) {{ y = {call} }}", {"axes": [0]}, opset)
    ).graph.nodes
    assert (node.arg("axes"), node.output.shape) == ([0], (1, 2))


def test_a_constant_condition_gives_the_shape_of_its_branch():
    text = """(float[N] x) => (float[M] y) {
        size = Size(x)
        long = Greater(size, two)
        y = If(long) <then_branch = a () => (float[K] r) { r = Concat<axis=0>(x, x) },
                      else_branch = b () => (float[K] s) { s = Relu(x) }> }"""
    model = parse(text, {"two": 2})
    assert [output_of(model, shapes).shape for shapes in ({"x": [3]}, {"x": [2]}, None)] == [
        (6,),
        (2,),
        (None,),
    ]


@pytest.mark.parametrize(("update", "shape"), [("Add(s, x)", (2,)), ("Concat<axis=0>(s, x)", (None,))])
def test_a_loop_keeps_only_the_sizes_that_every_iteration_has(update, shape):
    text = f"""(float[2] x) => (float[M] y) {{
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[K] s) => (bool again, float[L] next) {{
            again = Identity(go)
            next = {update} }}> }}"""
    assert output_of(parse(text, {"trips": 3})).shape == shape


def test_shapes_pass_through_a_local_function_and_its_attributes():
    text = """(float[2,3] x) => (float[A,B] y) { y = local.Twice<along=1>(x) }
        <domain: "local", opset_import: ["" : 17]>
        Twice<along>(a) => (out) { out = Concat<axis: int = @along>(a, a) }"""
    assert output_of(parse(text)).shape == (2, 6)


def test_what_is_not_constant():
    text = """(float[2] g) => (float[2] a, float[2] b, float[2] c) {
        a = Neg(g)
        b = RandomUniformLike(w)
        c = DequantizeLinear(q, scale) }"""
    ones = np.ones(2, np.float32)
    model = parse(text, {"g": ones, "w": ones, "q": np.ones(2, np.int8), "scale": np.float32(1)})
    assert [output.is_constant for output in load(model).graph.outputs] == [False, False, False]


def test_before_ir_4_a_listed_weight_is_constant():
    model = parse("(float[2] g) => (float[2] a) { a = Neg(g) }", {"g": np.ones(2, np.float32)}, opset=7)
    model.ir_version = 3
    assert output_of(model).array().tolist() == [-1, -1]


@given(
    st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([-3, -1, 1, 2]), st.sampled_from([-4, -3, 2, 5])
)
def test_constant_arithmetic_is_the_runtimes(start, end, step, divisor):
    text = """() => (int64[N] y) {
        part = Slice(data, start, end, axis, step)
        quotient = Div(part, divisor)
        rest = Mod(part, divisor)
        y = Concat<axis=0>(quotient, rest) }"""
    values = {"data": np.arange(-3, 3) * 7, "start": [start], "end": [end], "axis": [0], "step": [step]}
    model = parse(text, values | {"divisor": divisor})
    assert output_of(model).array().tolist() == session(model).run(None, {})[0].tolist()


def test_a_large_constant_without_a_numpy_kernel_is_computed_by_onnxsim():
    table = np.random.default_rng(0).normal(size=(1, 2, 8, 8)).astype(np.float32)
    text = '() => (float[1,2,30,30] y) { y = Resize<mode="cubic">(table, "", "", sizes) }'
    model = parse(text, {"table": table, "sizes": [1, 2, 30, 30]})
    np.testing.assert_allclose(output_of(model).array(), session(model).run(None, {})[0], atol=1e-5)


def test_a_constant_of_gigabytes_has_a_shape_but_is_never_computed():
    output = output_of(
        parse("() => (float[A,B] y) { y = ConstantOfShape(sizes) }", {"sizes": [50_000, 50_000]})
    )
    assert output.shape == (50_000, 50_000)
    with pytest.raises(Unknown, match="would expand"):
        output.array()


@pytest.mark.parametrize(
    ("call", "constants", "macs"),
    [
        ("Conv<group=2>(x, w)", {"w": (6, 2, 3, 3)}, 6 * 6 * 6 * 2 * 9),
        ("ConvTranspose(x, w)", {"w": (4, 5, 2, 2)}, 4 * 64 * 5 * 4),
        ("MatMul(x, w)", {"w": (8, 3)}, 4 * 8 * 8 * 3),
        ('Einsum<equation="...ij,jk->...ik">(x, w)', {"w": (8, 3)}, 4 * 8 * 8 * 3),
        ("Relu(x)", {}, 0),
    ],
)
def test_macs(call, constants, macs):
    weights = {name: np.zeros(shape, np.float32) for name, shape in constants.items()}
    model = load(parse(f"(float[1,4,8,8] x) => (float[A,B,C,D] y) {{ y = {call} }}", weights))
    assert model.dialect.macs(model.graph.nodes[0]) == macs


def test_a_reversed_chain_is_sorted_without_recursion():
    nodes = [helper.make_node("Relu", [f"t{i}"], [f"t{i + 1}"]) for i in reversed(range(3000))]
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2])] for name in ("t0", "t3000")]
    model = load(helper.make_model(helper.make_graph(nodes, "chain", *ends)))
    assert [node.name for node in model.graph.nodes] == [f"t{i + 1}" for i in range(3000)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Relu(ghost)", "nothing provides"),
        ("y = Relu(x) y = Neg(x)", "defined twice"),
        ("y = Conv(x)", "wrong number of inputs"),
        ("y = Softmax<axis=1.5>(x)", "wrong type"),
    ],
)
def test_an_invalid_graph_is_refused_with_its_cause(body, cause):
    with pytest.raises(InputError, match=cause):
        load(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"))


def test_a_function_that_calls_itself_is_refused():
    text = """(float[2] x) => (float[2] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["" : 17, "local" : 1]> Again(a) => (out) { out = local.Again(a) }"""
    with pytest.raises(InputError, match="nest more than 16 deep"):
        load(parse(text))


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("QLinearConcat<axis=1>(s, z, x, s, z, x, s, z)", (1, 4, 7, 7)),
        ("QLinearAveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x, s, z, s, z)", (1, 2, 4, 4)),
        ("QLinearGlobalAveragePool(x, s, z, s, z)", (1, 2, 1, 1)),
    ],
)
def test_the_runtimes_own_quantised_operators_have_the_shapes_that_it_gives(call, shape):
    text = f"(uint8[1,2,7,7] x) => (uint8[A,B,C,D] y) {{ y = com.microsoft.{call} }}"
    model = parse(text, {"s": np.float32(1), "z": np.uint8(0)})
    (result,) = session(model).run(None, {"x": np.zeros((1, 2, 7, 7), np.uint8)})
    assert output_of(model).shape == result.shape == shape


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("DynamicQuantizeMatMul(x, matrix, s, z)", (5, 2, 7)),
        ('DynamicQuantizeLSTM<hidden_size=3>(x, w, r, "", "", "", "", "", s, z, s, z)', (5, 1, 2, 3)),
    ],
)
def test_the_runtimes_dynamically_quantised_operators_have_the_shapes_that_it_gives(call, shape):
    text = f"(float[5,2,4] x) => (y) {{ y = com.microsoft.{call} }}"
    sizes = {"matrix": (4, 7), "w": (1, 4, 12), "r": (1, 3, 12), "z": (1,)}
    model = parse(text, {"s": np.float32([1])} | {name: np.zeros(sizes[name], np.int8) for name in sizes})
    (result,) = session(model).run(None, {"x": np.zeros((5, 2, 4), np.float32)})
    assert output_of(model).shape == result.shape == shape


@pytest.mark.parametrize("scale", [np.float32(0.01), np.float32([0.01, 0.5, 0.003])])
def test_quantising_a_weight_rounds_as_the_runtime_does(scale):
    weights = (np.arange(-3000, 3000, dtype=np.float32) / 1000).reshape(3, 2000)
    constants = {"w": weights, "scale": scale, "zero": np.full(scale.shape, 3, np.int8)}
    model = parse("() => (int8[3,2000] y) { y = QuantizeLinear<axis=0>(w, scale, zero) }", constants)
    np.testing.assert_array_equal(output_of(model).array(), session(model).run(None, {})[0])


def test_pytorchs_stft_of_a_signal_with_two_axes():
    model = parse(
        '(float[1,64] x) => (float[A,B,C,D] y) { y = STFT(x, step, "", length) }', {"step": 8, "length": 16}
    )
    assert output_of(model).shape == (1, 7, 9, 2)


def test_shapes_that_do_not_fit_are_a_finding_and_not_blamed_on_the_shape_flag():
    text = "(float[N,3] x) => (float[N,5] y) { y = MatMul(x, w) }"
    model = parse(text, {"w": np.zeros((4, 5), np.float32)})
    finding = graphfit.lint(model, "nnapi", shapes={"x": [1, 3]}).results[0].findings[0]
    assert (finding.code, finding.nodes) == ("GF904", ("y",))
