import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from graphfit import InputError
from graphfit.formats import load
from graphfit.preprocessing.feeds import translate_feed
from graphfit.rulebook.preprocessing.channel_selection import (
    channel_order_to_conv,
    fold_channel_order_into_conv,
)
from graphfit.rulebook.preprocessing.fold_into_input_quantization import fold_into_input_quantization
from tests.preprocessing.pictures import (
    MEAN,
    STD,
    built,
    nchw,
    onnx_model,
    pixels,
    qdq_model,
    run,
    tflite_model,
)
from tests.support import apply_rule, assert_same, parse

PICKS = {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "rgba": [0, 1, 2], "bgra": [2, 1, 0], "grey": [0, 0, 0]}
COUNTS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "grey": 1}
NORMALIZATIONS = {"imagenet": (MEAN, STD), "signed": (127.5, 127.5), "unsigned": (0, 255), "raw": (0, 1)}
colors, presets = st.sampled_from(sorted(PICKS)), st.sampled_from(sorted(NORMALIZATIONS))
layouts, types = st.sampled_from(["nchw", "nhwc"]), st.sampled_from([None, "uint8", "int8"])


def fed(frame, input_type, layout):
    array = (frame.astype(np.int16) - 128).astype(np.int8) if input_type == "int8" else frame
    array = array.astype(input_type or np.float32)
    return np.ascontiguousarray(array.transpose(0, 3, 1, 2) if layout == "nchw" else array)


def normalized(frame, color, preset):
    mean, std = NORMALIZATIONS[preset]
    return (frame[..., PICKS[color]].astype(np.float64) - mean) / std


@settings(max_examples=40)
@given(st.booleans(), colors, presets, layouts, types, st.booleans())
def test_a_float_model_gives_the_same_for_camera_bytes(
    is_onnx, color, preset, layout, input_type, dequantizes
):
    original = onnx_model() if is_onnx else tflite_model()
    options = {"normalize": preset, "input_color": color, "input_type": input_type}
    fixed, result = built(original, layout, lambda node: dequantizes, **options)
    frame = pixels(1, COUNTS[color])
    real = normalized(frame, color, preset)
    real = nchw(real) if is_onnx else real.astype(np.float32)
    want, feed = run(original, real), fed(frame, input_type, layout)
    for model in (fixed, apply_rule(channel_order_to_conv, fixed).model):
        np.testing.assert_allclose(run(model, feed), want, atol=2e-5 * np.abs(want).max())
    if (color, preset) != ("grey", "imagenet"):
        assert not {"Gather", "GATHER"} & {node.op for node in load(fixed).walk()}
    np.testing.assert_allclose(result.changes[0].original_feed({"x": feed})["x"], real, atol=1e-4)
    np.testing.assert_allclose(translate_feed({"x": feed}, load(fixed), load(original))["x"], real, atol=1e-4)


@settings(max_examples=40)
@given(
    st.booleans(),
    colors,
    layouts,
    st.sampled_from(["imagenet", "unsigned"]),
    st.floats(0.9, 1.1),
    st.integers(0, 9),
)
def test_a_quantised_model_gives_the_same_bytes(is_onnx, color, layout, preset, stretch, seed):
    scale, zero_point = (0.0186583 * stretch, 114) if preset == "imagenet" else (stretch / 255, 0)
    scale = float(np.float32(scale))
    original = qdq_model(scale, zero_point) if is_onnx else tflite_model(scale, zero_point - 128)
    fixed, result = built(original, layout, normalize=preset, input_color=color, input_type="uint8")
    assume(not result.warnings)  # Then the quantisation was kept, being within half a step.
    frame = pixels(seed, COUNTS[color])
    real = normalized(frame, color, preset)
    steps = np.clip(np.floor(real / scale + 0.5) + zero_point, 0, 255)
    want = run(original, nchw(real) if is_onnx else (steps - 128).astype(np.int8))
    for model in (fixed, apply_rule(channel_order_to_conv, fixed).model):
        got = run(model, fed(frame, "uint8", layout))
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)


def test_a_matching_quantisation_needs_only_a_change_of_sign():
    fixed, _ = built(tflite_model(1 / 255, -128), normalize="unsigned", input_type="uint8")
    model = load(fixed)
    assert [node.op for node in model.walk()] == ["QUANTIZE", "CONV_2D"]
    assert model.graph.inputs[0].quantization.zero_points == (0,)


def test_a_model_trained_on_bgr_takes_its_mean_in_rgb_order():
    fixed, _ = built(onnx_model(), mean="10,20,30", std="2,4,8", model_color="bgr", input_color="rgb")
    real = ((pixels() - [10, 20, 30]) / [2, 4, 8])[..., ::-1]
    np.testing.assert_allclose(run(fixed, nchw(pixels())), run(onnx_model(), nchw(real)), atol=1e-3)


def test_it_warns_when_the_graph_already_normalises():
    model = onnx_model("d = Div(x, k)", "d", {"k": np.float32(255)})
    assert "already normalises" in built(model, normalize="imagenet")[1].warnings[0]
    fixed, result = built(model, input_type="uint8")
    assert not result.warnings
    np.testing.assert_allclose(run(fixed, nchw(pixels(), np.uint8)), run(model, nchw(pixels())), atol=1e-5)


def test_normalisation_is_never_built_in_twice():
    once, _ = built(onnx_model(), normalize="imagenet", input_type="uint8")
    twice, result = built(once, normalize="imagenet", input_type="uint8")
    assert twice == once
    assert "not added again" in result.warnings[0]


def test_a_second_change_keeps_the_way_back_to_the_first_model():
    first, _ = built(onnx_model(), input_color="bgr")
    second, _ = built(first, normalize="imagenet", input_type="uint8")
    feed = translate_feed({"x": nchw(pixels(), np.uint8)}, load(second), load(onnx_model()))
    np.testing.assert_allclose(feed["x"], nchw((pixels()[..., ::-1] - MEAN) / STD), atol=1e-5)
    np.testing.assert_allclose(run(second, nchw(pixels(), np.uint8)), run(onnx_model(), feed["x"]), atol=1e-4)


def test_a_mean_for_the_unit_scale_draws_a_warning():
    _, result = built(onnx_model(), mean="0.485,0.456,0.406", std="0.229,0.224,0.225")
    assert "--mean 123.675,116.28,103.53" in result.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_type": "uint8"}, "nothing says how"),
        ({"mean": "1,2"}, "one number or three"),
        ({"std": "0"}, "above 0"),
        ({"mean": "nan"}, "one number or three"),
        ({"normalize": "imagnet"}, "did you mean 'imagenet'"),
        ({"normalize": "raw", "mean": 1}, "not both"),
        ({"normalize": "raw", "model_color": "rgba"}, "3 channels"),
        ({"normalize": "raw", "image_input": "xx"}, "no input 'xx'"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        built(onnx_model(), **options)


def test_a_model_with_no_image_is_refused():
    with pytest.raises(InputError, match="no image input"):
        built(parse("(float[1,10] x) => (float[1,10] y) { y = Relu(x) }"), normalize="signed")


def test_channels_are_folded_through_the_models_own_normalisation():
    head = "t = Transpose<perm=[0,3,1,2]>(x) s = Sub(t, m) d = Div(s, k)"
    constants = {"m": MEAN.reshape(3, 1, 1).astype("f"), "k": STD.reshape(1, 3, 1, 1).astype("f")}
    model = onnx_model(head, "d", constants, "1,6,8,3")
    fixed, _ = built(model, input_color="bgra")
    assert [node.op for node in load(fixed).walk()] == ["Transpose", "Sub", "Div", "Conv"]
    feed = pixels(channels=4).astype("f")
    np.testing.assert_allclose(run(fixed, feed), run(model, feed[..., 2::-1]), atol=1e-4)


@given(st.lists(st.integers(-3, 2), min_size=3, max_size=3), st.booleans())
def test_any_choice_of_channels_folds_or_becomes_a_convolution(picks, pads):
    head = "g = Gather<axis=1>(x, i) " + ("p = Pad(g, none)" if pads else "p = Mul(g, k)")
    model = onnx_model(head, "p", {"i": np.array(picks), "none": np.zeros(8, np.int64), "k": np.float32(3)})
    for rule in (fold_channel_order_into_conv, channel_order_to_conv):
        applied = apply_rule(rule, model)
        assert "Gather" not in applied.ops
        assert_same(model, applied.model)


@pytest.mark.parametrize("head", ["g = Gather<axis=2>(x, rows)", "l = Log(x) g = Gather<axis=1>(l, i)"])
def test_other_gathers_are_left_alone(head):
    model = onnx_model(head, "g", {"rows": np.arange(6)[::-1].copy(), "i": np.array([0, 0, 1])})
    assert apply_rule(fold_channel_order_into_conv, model).count == 0
    assert apply_rule(channel_order_to_conv, model).count == 0


def shifted_input(op, value):
    text = f"(uint8[1,3,2,2] x) => (float[1,3,2,2] y) {{ d = DequantizeLinear(x, s, z) y = {op}(d, k) }}"
    return parse(text, {"s": np.float32(0.5), "z": np.uint8(100), "k": np.asarray(value, np.float32)})


@given(st.sampled_from(["Add", "Sub", "Mul", "Div"]), st.integers(1, 100))
def test_arithmetic_folds_into_the_inputs_quantisation(op, steps):
    model = shifted_input(op, steps / 2)
    applied = apply_rule(fold_into_input_quantization, model)
    assert applied.ops == ["DequantizeLinear"]
    assert_same(model, applied.model)


@pytest.mark.parametrize(
    ("op", "value"), [("Sub", 0.25), ("Add", 60), ("Mul", -1), ("Mul", [[[1]], [[2]], [[3]]])]
)
def test_arithmetic_that_a_quantisation_cannot_hold_stays(op, value):
    assert apply_rule(fold_into_input_quantization, shifted_input(op, value)).count == 0
