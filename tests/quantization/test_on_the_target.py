"""A quantised model that is right on the CPU may be wrong in the target's own kernels."""

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.report.quantize import render_quantize
from graphfit.runtimes import is_installed
from graphfit.validation.gate import Thresholds
from graphfit.validation.reference import Comparison
from graphfit.validation.target_run import output_shortfalls
from graphfit.validation.tasks import Score
from tests.support import parse

SIGNATURE = "(float[1,8,8,16] x) => (float[1,8,8,16] y)"


def narrow_log():
    steps = {"s": np.float32(2 / 65535), "t": np.float32(0.7 / 65535), "z": np.uint16(0)}
    body = """a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z) c = Log(b)
        d = QuantizeLinear(c, t, z) y = DequantizeLinear(d, t, z)"""
    return parse(f"{SIGNATURE} {{ {body} }}", steps, 21)


def codes(model):
    return [each.code for each in graphfit.lint(model, "qcs6490", config=False).results[0].findings]


def test_a_16_bit_log_gets_a_range_that_the_htp_computes(tmp_path):
    original, data, made, narrow = (tmp_path / name for name in ("m.onnx", "x.npy", "q.onnx", "n.onnx"))
    onnx.save(parse(f"{SIGNATURE} {{ y = Log(x) }}", {}, 21), original)
    onnx.save(narrow_log(), narrow)
    np.save(data, np.random.default_rng(0).uniform(1, 2, (8, 8, 8, 16)).astype(np.float32))
    result = graphfit.quantize(original, "qcs6490", data, made, activations="uint16")
    assert result.passed and "run `graphfit validate`" in render_quantize(result)
    assert ["GF403" in codes(each) for each in (narrow, made)] == [True, False]
    if is_installed("ort-qnn"):
        results = [graphfit.validate(original, each, "qcs6490", data=data) for each in (narrow, made)]
        assert [each.passed for each in results] == [False, True]


@pytest.mark.parametrize(
    ("task", "value", "samples", "fails"),
    [
        ("segmenter", 0.8, 1, True),
        ("classifier", 0.5, 2, False),
        ("classifier", 0.0, 2, True),
        ("detector", 0.2, 2, True),
        ("classifier", 0.875, 8, True),
    ],
)
def test_few_samples_excuse_one_close_call_and_no_more(task, value, samples, fails):
    score = Score(task=task, figure="figure", value=value, cautious=value, least=0.9, samples=samples)
    failures, warnings = output_shortfalls(
        Comparison("different", score=score), Thresholds(), set(), True, None
    )
    assert (bool(failures), bool(warnings)) == (fails, not fails)
