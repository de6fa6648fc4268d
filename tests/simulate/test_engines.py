"""A slow path within an accelerator: what `lint` says of it, and what `fix` and `quantize` do about it."""

import numpy as np
import pytest

import graphfit
from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.profiles import load_profile
from graphfit.quantization.scheme import scheme_for
from graphfit.simulate import simulate

PROFILE = """
schema = 1
format = "tflite"
supported = ["CONV_2D", "TANH"]
[[engines]]
name = "matrix"
ops = ["CONV_2D"]
limits = [{ facts = ["kernel"], max = 3 }]
[[engines]]
name = "vector"
slow = true
gmacs = 0.01
"""


def layer(scales=(0.004,), kernel=3, then=None):
    """An int8 convolution of 8 channels, with one scale for its weights or one for each channel."""
    builder, rng = ModelBuilder(), np.random.default_rng(0)
    x = builder.input("x", (1, 32, 32, 8), "int8", scaled(0.02))
    weights = builder.constant(rng.integers(-127, 128, (8, kernel, kernel, 8)), "int8", scaled(scales))
    bias = builder.constant(
        rng.integers(-999, 999, 8), "int32", scaled(np.float32(0.02) * np.float32(scales))
    )
    y = builder.op("CONV_2D", x, weights, bias, padding="VALID", name="conv", quantization=scaled(0.03))
    return builder.to_bytes(builder.op(then, y, name="last", quantization=scaled(1 / 128)) if then else y)


def lint(model, target):
    return graphfit.lint(model, target, config=False).results[0]


def engines(result):
    return {engine.name: engine.nodes for engine in result.engines if engine.nodes}


def test_a_layer_beyond_the_fast_engine_is_reported_and_timed(tmp_path):
    (target := tmp_path / "chip.toml").write_text(PROFILE)
    fast, slow = (lint(layer(kernel=size, then="TANH"), target) for size in (3, 5))
    assert engines(fast) == {"matrix": ("conv",), "vector": ("last",)}
    assert not [each for each in fast.findings if each.code == "GF306"]
    assert (slow.partitions, slow.cpu, engines(slow)) == (1, (), {"vector": ("conv", "last")})
    (finding,) = (each for each in slow.findings if each.code == "GF306")
    assert finding.nodes == ("conv",)
    assert "matrix engine takes at most 3" in finding.message
    time = simulate(load(layer(kernel=5)), load_profile(target)).latency.accelerator_ms
    assert time == pytest.approx(28 * 28 * 8 * 5 * 5 * 8 / 0.01e6, rel=0.01)


def test_a_mistake_in_an_engine_is_named(tmp_path):
    (target := tmp_path / "chip.toml").write_text(PROFILE.replace('"kernel"', '"kernal"'))
    with pytest.raises(InputError, match=r"engines\[0\].limits\[0\]: unknown fact 'kernal'"):
        load_profile(target)


@pytest.mark.parametrize("target", ["imx8mp", "a311d"])
@pytest.mark.parametrize(
    ("scales", "approximate", "engine"),
    [
        ([0.004] * 8, False, "NN"),
        (np.linspace(0.003, 0.005, 8), False, "shader"),
        (np.linspace(0.003, 0.005, 8), True, "NN"),
        (np.geomspace(0.00005, 0.005, 8), True, "shader"),
    ],
)
def test_fix_gives_weights_one_scale_where_it_may(target, scales, approximate, engine, tmp_path):
    assert engines(lint(layer(scales), target)) == {"shader": ("conv",)}
    result = graphfit.fix(layer(scales), target, tmp_path / "m.tflite", approximate=approximate, config=False)
    assert list(engines(lint(tmp_path / "m.tflite", target))) == [engine]
    assert result.verified or not result.applied


def test_weights_keep_their_scales_on_a_target_with_no_slow_engine(tmp_path):
    model = layer(np.linspace(0.003, 0.005, 8))
    assert not graphfit.fix(model, "ethos-u55", tmp_path / "m.tflite", approximate=True, config=False).applied


@pytest.mark.parametrize("target", ["imx8mp", "a311d"])
def test_quantize_picks_the_scheme_of_the_fast_engine(target):
    assert str(scheme_for(load_profile(target))) == "int8 activations, per-tensor int8 weights"
