import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.formats import load
from graphfit.graph.survey import quantized_layers
from graphfit.preprocessing.contract import PRESETS
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.runtimes import MissingToolchainError
from tests.preprocessing.pictures import (
    MEAN,
    STD,
    built,
    nchw,
    onnx_model,
    pixels,
    run,
    tflite_model,
)
from tests.preprocessing.test_contracts import contract_of
from tests.quantization.test_rules import conv_group

IMAGENET = FrameSettings(normalize="imagenet")


@pytest.fixture
def data(tmp_path):
    np.save(tmp_path / "pictures.npy", np.concatenate([pixels(seed) for seed in range(4)]))
    return tmp_path / "pictures.npy"


@pytest.mark.parametrize(("target", "weights", "scales"), [("qnn-htp", "int8", 4), ("nnapi-28", "uint8", 1)])
def test_the_profiles_scheme_is_used(tmp_path, data, target, weights, scales):
    out, model = tmp_path / "q.onnx", onnx_model(shape="N,3,6,8")
    onnx.helper.set_model_props(model, {"names": "cat"})
    result = graphfit.quantize(model, target, data, out, shapes={"x": "1x3x6x8"}, frames=IMAGENET)
    (layer,) = quantized_layers(load(out))
    assert (layer.inputs[0].dtype, layer.weights.dtype, layer.weights.scale.size) == (
        "uint8",
        weights,
        scales,
    )
    assert (result.passed, result.samples, result.partitions) == (True, 4, 1)
    assert load(out).metadata["names"] == "cat"
    assert contract_of(out).normalization == PRESETS["imagenet"]
    feed = nchw((pixels() - MEAN) / STD)
    np.testing.assert_allclose(run(out.read_bytes(), feed), run(model, feed), atol=0.5)


def test_a_model_that_takes_bytes_still_does(tmp_path, data):
    fixed, _ = built(onnx_model(), "nhwc", normalize="imagenet", input_type="uint8")
    assert graphfit.quantize(fixed, "qnn-htp", data, tmp_path / "q.onnx").passed
    np.testing.assert_allclose(
        run((tmp_path / "q.onnx").read_bytes(), pixels()), run(fixed, pixels()), atol=0.7
    )


def test_a_tflite_model_becomes_int8(tmp_path, data):
    try:
        result = graphfit.quantize(tflite_model(), "imx8mp", data, tmp_path / "q.tflite", frames=IMAGENET)
    except MissingToolchainError as error:
        pytest.skip(str(error))
    assert result.outputs[0].cosine > 0.999
    assert load(tmp_path / "q.tflite").graph.inputs[0].type_name == "int8"
    assert contract_of(tmp_path / "q.tflite").normalization == PRESETS["imagenet"]


def test_the_command_exits_1_below_the_threshold(tmp_path, data):
    onnx.save(onnx_model(), tmp_path / "m.onnx")
    words = ["quantize", tmp_path / "m.onnx", "-t", "qnn-htp", "--data", data, "-o", tmp_path / "q.onnx"]
    words += ["--min-cosine", "1", "--format", "json", "--mean", "127.5", "--std", "127.5"]
    done = subprocess.run(
        [sys.executable, "-m", "graphfit", *words], capture_output=True, text=True, check=False
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["schema"], report["passed"]) == (1, 1, False)
    assert "Traceback" not in done.stderr
    assert 0.999 < report["outputs"][0]["cosine"] < 1


@pytest.mark.parametrize(
    ("target", "name", "options", "message"),
    [
        ("coreml", "q.onnx", {}, "names no quantisation scheme"),
        ("qnn-htp", "m.onnx", {}, "reads that file"),
        ("qnn-htp", "nowhere/q.onnx", {}, "there is no folder"),
        ("qnn-htp", "q.onnx", {"activations": "int4"}, "not one of uint8"),
        ("qnn-htp", "q.onnx", {"exclude": ["yy"]}, "no node 'yy'"),
    ],
)
def test_bad_requests_write_nothing(tmp_path, data, target, name, options, message):
    onnx.save(onnx_model(), tmp_path / "m.onnx")
    with pytest.raises(graphfit.InputError, match=message):
        graphfit.quantize(tmp_path / "m.onnx", target, data, tmp_path / name, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "pictures.npy"]
    assert onnx.load(tmp_path / "m.onnx") == onnx_model()


def test_a_quantised_model_is_refused(tmp_path, data):
    model = conv_group(np.random.default_rng(0), "uint8", "int8")
    with pytest.raises(graphfit.InputError, match="already quantised"):
        graphfit.quantize(model, "qnn-htp", data, tmp_path / "q.onnx")


def test_a_tflite_model_is_raised_to_int16_for_ethos_u(tmp_path, data):
    try:
        result = graphfit.quantize(
            tflite_model(), "ethos-u55", data, tmp_path / "q.tflite", frames=IMAGENET, min_cosine=1
        )
    except MissingToolchainError as error:
        pytest.skip(str(error))
    assert (result.scheme.wide, result.narrow_mac_share, result.partitions, result.cpu) == ("int16", 0, 1, ())
    assert load(tmp_path / "q.tflite").graph.outputs[0].type_name == "int16"
