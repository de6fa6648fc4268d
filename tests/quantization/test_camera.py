"""A camera model whose preprocessing was built in before it is quantised."""

from importlib.util import find_spec

import pytest

import graphfit
from examples.camera_model import write_pictures
from graphfit.formats import load
from graphfit.runtimes import is_installed
from graphfit.runtimes.environments import QUANTIZER
from tests.guides.test_guides import float_classifier

DELEGATE = "libvx_delegate.so"


@pytest.mark.skipif(not (find_spec("ai_edge_quantizer") or QUANTIZER.locate()), reason="needs the quantiser")
@pytest.mark.parametrize(("input_type", "stored"), [("uint8", "uint8"), (None, "int8")])
def test_it_goes_from_fix_through_quantize(input_type, stored, tmp_path):
    original, fixed, small = (tmp_path / f"{name}.tflite" for name in ("camera", "fixed", "small"))
    original.write_bytes(float_classifier())
    write_pictures(photos := tmp_path / "photos")
    preprocessing = graphfit.Preprocessing(normalize="imagenet", input_type=input_type)
    graphfit.fix(original, "imx8mp", fixed, preprocessing=preprocessing, config=False)

    result = graphfit.quantize(fixed, "imx8mp", photos, small)
    assert (result.passed, result.narrow_mac_share, result.cpu) == (True, 1, ())
    graph = load(small).graph
    assert graph.inputs[0].type_name == stored
    assert not any(tensor.is_float for node in graph.nodes for tensor in node.outputs)
    assert graphfit.validate(original, small, "cpu", data=photos).passed
    if is_installed("vx-delegate", {"path": DELEGATE}):
        assert graphfit.validate(original, small, "imx8mp", data=photos, delegate=DELEGATE).passed
