import json

import numpy as np
import onnx
import pytest

from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.linting.finding import detect
from graphfit.profiles import load_profile
from graphfit.simulate import simulate
from tests.preprocessing.pictures import built, onnx_model, tflite_model
from tests.quantization.test_rules import QOPERATORS, conv_group, qoperator, selecting
from tests.support import parse

G2D = """[image]
engine = "G2D"
normalizes = false
layouts = ["nhwc"]
pixel_formats = ["rgb", "rgba"]
resize_filters = ["bilinear"]
"""
OPS = ["Conv", "Concat", "Div", "Gather", "QuantizeLinear", "DequantizeLinear", "CONV_2D", "QUANTIZE"]


@pytest.fixture
def findings(tmp_path):
    def lint(source, tables="", prefix="GF6", supported=()):
        model, path = load(source), tmp_path / "chip.toml"
        ours = [op for op in supported if op.isupper() == (model.format == "tflite")]
        header = f'schema = 1\nformat = "{model.format}"\nevidence = {{ kind = "assumed" }}\n'
        path.write_text(f"{header}supported = {json.dumps(ours)}\n{tables}")
        found = detect(simulate(model, load_profile(path, model.format)))
        return {each.code: each for each in found if each.code.startswith(prefix)}

    return lint


def scheme(**entries):
    return "[quantization]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entries.items())


def group(*types, **options):
    return conv_group(np.random.default_rng(0), *types, **options)


@pytest.mark.parametrize(
    ("model", "entries", "code", "words"),
    [
        (onnx_model(), {"integer_only": True}, "GF601", "graphfit quantize"),
        (tflite_model(), {"integer_only": True}, "GF601", "floating point"),
        (qoperator(np.random.default_rng(0), *QOPERATORS["conv"]), {}, "GF602", "QOperator"),
        (group("int8", "uint8"), {"activations": ["uint8"]}, "GF603", "int8 activations"),
        (group("uint8", "uint8"), {"weights": ["int8"]}, "GF603", "uint8 weights"),
        (tflite_model(0.1), {"activations": ["uint8"], "per_channel": False}, "GF603", "int8 activations"),
        (group("uint8", "int8"), {}, "GF604", "asymmetric weights"),
        (group("int8", "uint8"), {"symmetric_activations": True}, "GF604", "asymmetric activations"),
        (group("uint8", "uint8", per_channel=True), {"per_channel": False}, "GF605", "one scale a tensor"),
        (
            selecting(np.random.default_rng(0), "Concat<axis=1>(a, b)"),
            {"matching_scales": ["Concat"]},
            "GF607",
            "Concat",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mismatch_has_its_finding(findings, model, entries, code, words):
    found = findings(model, scheme(**entries))
    assert list(found) == [code]
    assert words in found[code].message
    assert found[code].nodes


def test_the_targets_own_scheme_has_none(findings):
    model = group("uint8", "int8", per_channel=True, wz=np.zeros(4, np.int8))
    assert not findings(model, scheme(integer_only=True, activations=["uint8"], weights=["int8"]))


def test_dynamic_quantisation(findings):
    text = (
        "(float[2,3] x) => (int32[2,3] y) { q, s, z = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, z) }"
    )
    assert "dynamic" in findings(parse(text, {"w": np.eye(3, dtype=np.int8)}))["GF602"].message


def test_float_islands_requantisation_and_coarse_depthwise_weights(findings):
    b = ModelBuilder()
    x = b.input("x", (1, 4, 4, 2), "int8", scaled(0.1))
    weights, bias = (
        b.constant(np.ones((1, 1, 1, 2)), "int8", scaled(0.1)),
        b.constant([0, 0], "int32", scaled(0.01)),
    )
    first = b.op(
        "DEPTHWISE_CONV_2D", x, weights, bias, padding="VALID", quantization=scaled(0.2), name="first"
    )
    island = b.op("ELU", b.op("DEQUANTIZE", first), name="island")
    back = b.op("QUANTIZE", island, dtype="int8", quantization=scaled(0.2))
    again = b.op("QUANTIZE", back, dtype="int8", quantization=scaled(0.3), name="again")
    last = b.op("ADD", again, again, quantization=scaled(0.5))
    found = findings(b.to_bytes(b.op("SOFTMAX", b.op("DEQUANTIZE", last))), scheme(weights=["int8"]))
    assert {code: each.nodes for code, each in found.items()} == {
        "GF606": ("first",),
        "GF608": ("island",),
        "GF609": ("again",),
    }


def test_the_camera_path_is_checked_and_cured(findings, tmp_path):
    onnx.save(onnx_model(), tmp_path / "m.onnx")
    config = {"image_mean": 0.5, "image_std": 0.5, "resample": 3, "do_flip_channel_order": True}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    found = findings(tmp_path / "m.onnx", G2D, "GF5", OPS)
    assert sorted(found) == ["GF501", "GF502", "GF503", "GF504"]
    assert "bicubic" in found["GF504"].message
    fixed, _ = built(tmp_path / "m.onnx", "nhwc", input_type="uint8", input_color="rgba")
    assert not {"GF501", "GF503", "GF505"} & set(findings(fixed, G2D, "GF5", OPS))


@pytest.mark.parametrize(("scale", "codes"), [(1 / 255, []), (1 / 200, ["GF503"])])
def test_a_quantisation_that_is_the_normalisation_stays_on_the_engine(findings, tmp_path, scale, codes):
    (tmp_path / "m.tflite").write_bytes(tflite_model(scale, -128))
    (tmp_path / "edgefirst.json").write_text('{"input": {"preprocessing": {"normalization": "unsigned"}}}')
    assert list(findings(tmp_path / "m.tflite", G2D, "GF5", OPS)) == codes


@pytest.mark.parametrize(
    ("text", "code"), [('{"input": {"preprocessing": {"normalization": "signed"}}}', "GF505"), ("{", "GF506")]
)
def test_metadata_that_is_wrong_or_unreadable(findings, tmp_path, text, code):
    onnx.save(onnx_model("d = Div(x, k)", "d", {"k": np.float32(255)}), tmp_path / "m.onnx")
    (tmp_path / "edgefirst.json").write_text(text)
    assert list(findings(tmp_path / "m.onnx", "", "GF5", OPS)) == [code]


def test_raw_pixels_are_not_called_normalised(findings, tmp_path):
    onnx.save(onnx_model(), tmp_path / "m.onnx")
    (tmp_path / "edgefirst.json").write_text('{"input": {"preprocessing": {"normalization": "raw"}}}')
    assert "needs float32 values, but" in findings(tmp_path / "m.onnx", G2D, "GF5", OPS)["GF503"].message
