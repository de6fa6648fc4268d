import numpy as np
import pytest

import graphfit
from tests.cli_support import BASIC_OPS, sandwich, toy_target
from tests.support import assert_close, parse, random_feeds, session

RATES = """(float[4] x, int64 rate) => (float[4] y) {
    wide = Equal(rate, high)
    y = If(wide) <then_branch = a () => (float[4] r) { r = Relu(x) },
                  else_branch = b () => (float[4] s) { s = Neg(x) }> }"""


def test_channels_last_inputs_and_outputs(tmp_path):
    result = graphfit.fix(sandwich("Relu"), toy_target(tmp_path), input_layout="NHWC", output_layout="nhwc")
    x = random_feeds(sandwich())[0]["x"]
    (got,) = session(result.model).run(["y"], {"x": x.transpose(0, 2, 3, 1)})
    assert_close(got.transpose(0, 3, 1, 2), session(sandwich("Relu")).run(None, {"x": x})[0])
    assert result.verified
    assert len(result.interface) == 2
    again = graphfit.fix(result.model, toy_target(tmp_path), input_layout="nhwc", output_layout="nhwc")
    assert again.applied == ()
    back = graphfit.fix(result.model, toy_target(tmp_path), input_layout="nchw", output_layout="nchw")
    assert [node.op_type for node in back.model.graph.node] == ["Conv", "Relu", "Conv"]


def test_int32_inputs(tmp_path):
    model = parse(
        "(int64[4] ids) => (float[4] y) { y = Gather(table, ids) }", {"table": np.arange(9.0, dtype="f")}
    )
    result = graphfit.fix(model, toy_target(tmp_path), int32_inputs=True)
    assert session(result.model).run(None, {"ids": np.int32([8, 0, 3, 3])})[0].tolist() == [8, 0, 3, 3]
    assert result.verified


@pytest.mark.parametrize(("rate", "op"), [("16000", "Relu"), (8000, "Neg")])
def test_pinning_an_input_removes_the_branch(tmp_path, rate, op):
    result = graphfit.fix(parse(RATES, {"high": 16000}), toy_target(tmp_path), pin={"rate": rate})
    assert [node.op_type for node in result.model.graph.node] == [op]
    assert [value.name for value in result.model.graph.input] == ["x"]
    assert result.verified


@pytest.mark.parametrize(
    ("pin", "cause"),
    [
        ({"rat": 1}, "did you mean 'rate'"),
        ({"rate": "1.5"}, "does not fit in int64"),
        ({"rate": "[1, 2]"}, "has shape 2"),
        ({"rate": "fast"}, "give a number"),
        ({"rate": "missing.npy"}, "No such file"),
    ],
)
def test_a_bad_pin_is_refused(tmp_path, pin, cause):
    with pytest.raises(graphfit.InputError, match=cause):
        graphfit.fix(parse(RATES, {"high": 16000}), toy_target(tmp_path), pin=pin)


def test_the_split_models_in_sequence_equal_the_original(tmp_path):
    text = """(float[8] x, float[1] floor) => (float[8] scores, float[N] kept) {
        scores = Sigmoid(x)
        above = Greater(scores, floor)
        picked = Compress(scores, above)
        kept = Mul(picked, two) }"""
    model = parse(text, {"two": np.float32(2)})
    output = tmp_path / "out.onnx"
    result = graphfit.fix(model, toy_target(tmp_path, BASIC_OPS), output, split_tail=True)
    assert [path.name for path in result.written] == ["out.onnx", "out.tail.onnx"]
    assert (result.verified, result.after.partitions, result.after.cpu) == (True, 1, ())
    values = feed = {"x": np.linspace(-2, 2, 8, dtype=np.float32), "floor": np.float32([0.5])}
    for part in map(session, result.written):
        outputs = part.run(None, {each.name: values[each.name] for each in part.get_inputs()})
        values = values | dict(zip([each.name for each in part.get_outputs()], outputs, strict=True))
    for got, want in zip(outputs, session(model).run(None, feed), strict=True):
        assert_close(got, want)


def test_with_no_tail_nothing_is_split(tmp_path):
    result = graphfit.fix(sandwich(), toy_target(tmp_path), split_tail=True)
    assert (result.tail, result.interface) == (None, ())
