import numpy as np
import onnx
import pytest

import graphfit
from graphfit.formats import load
from tests.preprocessing.pictures import MEAN, STD, nchw, onnx_model, pixels, qdq_model, run, tflite_model
from tests.quantization.test_rules import conv_group, stored_types
from tests.support import assert_same


def test_fix_gives_nnapi_the_unsigned_scheme_that_it_takes(tmp_path):
    model = conv_group(np.random.default_rng(0), "int8", "int8", wz=np.int8(0))
    result = graphfit.fix(model, "nnapi", tmp_path / "m.onnx")
    assert result.verified
    assert "Conv" not in [node["op"] for node in result.to_dict()["after"]["cpu"]]
    assert stored_types(tmp_path / "m.onnx").count("uint8") >= 2
    assert_same(model, onnx.load(tmp_path / "m.onnx"))


@pytest.mark.parametrize("input_type", [None, "uint8"])
@pytest.mark.parametrize("model", [onnx_model(), qdq_model(0.019, 114)], ids=["float", "qdq"])
def test_fix_builds_preprocessing_in_and_verifies_it(tmp_path, model, input_type):
    settings = graphfit.Preprocessing(normalize="imagenet", input_type=input_type, input_color="bgr")
    assert graphfit.fix(model, "qnn-htp", tmp_path / "m.onnx", preprocessing=settings).verified
    got = run((tmp_path / "m.onnx").read_bytes(), nchw(pixels()[..., ::-1], input_type or np.float32))
    np.testing.assert_allclose(got, run(model, nchw((pixels() - MEAN) / STD)), atol=1e-4)


def test_an_int8_tflite_model_stays_on_integers(tmp_path):
    settings = graphfit.Preprocessing(normalize="imagenet", input_type="uint8")
    result = graphfit.fix(tflite_model(0.019, -14), "imx8mp", tmp_path / "m.tflite", preprocessing=settings)
    assert result.verified
    assert not result.to_dict()["after"]["cpu"]
    assert not any(node.output.is_float for node in load(tmp_path / "m.tflite").walk())
