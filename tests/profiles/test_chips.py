import numpy as np
import pytest

import graphfit
from graphfit.profiles import load_profile
from graphfit.runtimes.toolchain import open_toolchain
from tests.support import parse

CONV = parse(
    "(float[1,4,8,8] x) => (float[1,4,8,8] y) { c = Conv(x, w)  y = Relu(c) }",
    {"w": np.ones((4, 4, 1, 1), "f")},
)
SUM = parse("(float[1,16] x) => (float[1,16] y) { y = Add(x, x) }")


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    ("chip", "has_floats"), [("SM8650", True), ("sm8450", True), ("sm8635", False), ("QCS6490", False)]
)
def test_floats_belong_to_the_chip(chip, has_floats):
    conv, total = (graphfit.lint(model, chip).results[0] for model in (CONV, SUM))
    assert (conv.loads, total.loads, total.partitions) == (has_floats, True, int(has_floats))
    assert ("GF601" in codes(conv), "GF601" in codes(total)) == (not has_floats, not has_floats)
    assert load_profile(chip, "onnx").chip == load_profile(chip, "tflite").chip == chip.upper()


@pytest.mark.parametrize("chip", ["sm8450", "qcs6490"])
def test_the_compiler_agrees(chip):
    pytest.importorskip("onnxruntime_qnn")
    with open_toolchain("ort-qnn", load_profile(chip).toolchain.options) as toolchain:
        for model in (CONV, SUM):
            real, predicted = (
                toolchain.place(model.SerializeToString()),
                graphfit.lint(model, chip).results[0],
            )
            assert real.loads == predicted.loads
            assert not real.loads or real.partitions == predicted.partitions


def test_integer_only_is_enough_for_an_onnx_profile(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('schema = 1\nextends = "sm8650"\n[quantization]\ninteger_only = true\n')
    assert "GF601" in codes(graphfit.lint(CONV, path).results[0])


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("8s GEN 3", ["sm8635"]),
        ("rubik", ["qcs6490"]),
        ("snapdragon v79", ["sm8750"]),
        ("rk3588", ["rk3588"]),
    ],
)
def test_targets_are_found_by_chip_or_product(words, names):
    assert [target.name for target in graphfit.targets(words).targets] == names


def test_a_search_that_finds_nothing_says_so():
    with pytest.raises(graphfit.InputError, match="no target matches 'abacus'"):
        graphfit.targets("abacus")


def test_every_target_means_each_family_once():
    assert "qcs6490" not in {result.target for result in graphfit.lint(SUM, "all").results}


def test_a_quantised_operator_is_not_expanded_as_a_float_one():
    text = "(uint8[1,4,8,8] x) => (uint8[1,4,8,8] y) { a = DequantizeLinear(x, s, z)  b = HardSwish(a)  %s }"
    model = parse(text % "y = QuantizeLinear(b, s, z)", {"s": np.float32(0.1), "z": np.uint8(128)}, 21)
    result = graphfit.lint(model, "qcs6490").results[0]
    assert (result.partitions, result.cpu) == (1, ())
