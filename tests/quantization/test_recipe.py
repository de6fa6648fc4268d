import json
from itertools import count

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.formats import load
from graphfit.graph.survey import quantized_layers
from graphfit.quantization.equalization import equalize
from graphfit.quantization.recipe import read_recipe
from graphfit.quantization.rounding import round_weights
from tests.support import parse, session, written

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _seeded():
    RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state


def normal(*shape, scale=1.0):
    return (RNG.normal(size=shape) * scale).astype("f")


def on_disk(proto, folder):
    onnx.save(proto, folder / "float.onnx")
    return load(folder / "float.onnx")


def outputs(model, feeds):
    run = session(onnx.load_from_string(model) if isinstance(model, bytes) else model).run
    return np.array([run(None, feed)[0] for feed in feeds])


DETECTOR = parse(
    """(float[N,3,8,8] x) => (float[N,6,64] y) {
        [stem] a = Conv(x, w1)
        r = Relu(a)
        [body] b = Conv(r, w2)
        s = Relu(b)
        [box] c = Conv(s, w3, middle)
        [cls] d = Conv(s, w4, rare)
        boxes = Reshape(c, rows)
        flat = Reshape(d, rows)
        scores = Sigmoid(flat)
        [join] y = Concat<axis=1>(boxes, scores)
    }""",
    {
        "w1": normal(32, 3, 1, 1),
        "w2": normal(32, 32, 1, 1, scale=0.1),
        "w3": normal(4, 32, 1, 1),
        "w4": normal(2, 32, 1, 1, scale=0.3),
        "middle": np.full(4, 300, "f"),
        "rare": np.full(2, -1, "f"),
        "rows": np.int64([0, -1, 64]),
    },
)
PICTURES = [{"x": normal(1, 3, 8, 8)} for _ in range(32)]


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    return folder, graphfit.quantize(
        DETECTOR, "qcs6490", PICTURES, folder / "q.onnx", save_recipe=folder / "r.json"
    )


def test_only_what_the_scores_need_is_raised(detector):
    folder, result = detector
    assert (result.passed, result.task.task, result.held_back, result.partitions) == (True, "detector", 8, 1)
    types = {
        layer.node.name: layer.output.dtype.name
        for layer in quantized_layers(load(folder / "q.onnx"))
        if layer.output
    }
    assert (types["stem"], types["body"], types["join"]) == ("uint8", "uint8", "uint16")
    assert result.narrow_mac_share > 0.8
    assert load(folder / "q.onnx").graph.inputs[0].shape == (1, 3, 8, 8)
    want, got = (outputs(each, PICTURES)[:, :, 4:] for each in (DETECTOR, onnx.load(folder / "q.onnx")))
    assert np.median(np.abs(want - got)) < 0.01


def test_a_recipe_makes_the_same_model_again(detector):
    folder, result = detector
    again = graphfit.quantize(
        DETECTOR, "qcs6490", iter(PICTURES), folder / "again.onnx", recipe=folder / "r.json"
    )
    assert again.recipe == result.recipe
    assert (folder / "again.onnx").read_bytes() == (folder / "q.onnx").read_bytes()


def test_eight_bits_throughout_is_written_and_fails(tmp_path):
    result = graphfit.quantize(DETECTOR, "qcs6490", PICTURES, tmp_path / "q.onnx", activations="uint8")
    assert result.outputs[0].cosine > 0.9999
    assert (result.passed, (tmp_path / "q.onnx").exists()) == (False, True)
    assert "F1 of the detections" in result.failures[0]


def test_a_model_that_will_not_load_fails(tmp_path):
    profile = tmp_path / "mine.toml"
    profile.write_text('schema = 1\nextends = "qcs6490"\n[ops.Conv]\nsupported = false\neffect = "fail"\n')
    model = parse("(float[1,3,8,8] x) => (float[1,4,8,8] y) { y = Conv(x, w) }", {"w": normal(4, 3, 1, 1)})
    result = graphfit.quantize(
        model, profile, ({"x": normal(1, 3, 8, 8)} for _ in count()), tmp_path / "q.onnx"
    )
    assert (result.passed, result.loads, result.samples) == (False, False, 100)
    assert "will not load" in result.failures[-1]


ATTENTION = parse(
    """(int64[1,8] input_ids, int64[1,8] attention_mask) => (float[1,8,64] hidden) {
        e = Gather(table, input_ids)
        kept = Cast<to=1>(attention_mask)
        dropped = Sub(one, kept)
        mask = Mul(dropped, lowest)
        q = MatMul(e, wq)
        k = Transpose<perm=[0,2,1]>(e)
        [scores] s = MatMul(q, k)
        masked = Add(s, mask)
        p = Softmax(masked)
        v = MatMul(p, e)
        half = Div(v, root)
        erf = Erf(half)
        gate = Add(erf, one)
        twice = Mul(v, gate)
        hidden = Mul(twice, middle)
    }""",
    {
        "table": normal(20, 64),
        "wq": normal(64, 64, scale=0.03),
        "one": np.float32(1),
        "lowest": np.finfo("f").min,
        "root": np.float32(2**0.5),
        "middle": np.float32(0.5),
    },
)


def test_a_text_model_keeps_its_vectors_in_one_partition(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    words = [f"w{number}" for number in range(20)]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    lines = [" ".join(RNG.choice(words, RNG.integers(3, 12))) for _ in range(32)]
    (tmp_path / "lines.TXT").write_text("\r\n\r\n".join(lines), "utf-16")
    onnx.save(ATTENTION, tmp_path / "m.onnx")
    result = graphfit.quantize(
        tmp_path / "m.onnx", "sm8635", tmp_path / "lines.TXT", tmp_path / "q.onnx", activations="uint16"
    )
    assert (result.passed, result.task.task, result.samples, result.partitions) == (True, "embedding", 32, 1)
    layers = {layer.node.name: layer for layer in quantized_layers(load(tmp_path / "q.onnx"))}
    assert "Gelu" in {layer.node.op for layer in layers.values()}
    assert max(layer.output.scale.max() for layer in layers.values() if layer.output) < 1
    # The provider would narrow the second operand itself, out of the gate's sight.
    assert [each.dtype.name for each in layers["scores"].inputs] == ["uint16", "uint8"]


def test_equalizing_changes_no_output_and_evens_out_channels(tmp_path):
    gains = np.float32([100, 1, -1, 1, 0, 1, 1, 1])
    proto = parse(
        """(float[4,8] x) => (float[4,8] y) {
            n = LayerNormalization(x, g, b)  h = Gemm(n, u, c)  r = Relu(h)  y = MatMul(r, v)
        }""",
        {"g": gains, "b": normal(8), "u": normal(8, 8) * np.abs(gains), "c": normal(8), "v": normal(8, 8)},
    )
    model, feeds = on_disk(proto, tmp_path), [{"x": normal(4, 8)} for _ in range(8)]
    assert equalize(model, feeds, ()) == 2
    want = outputs(proto, feeds)
    np.testing.assert_allclose(outputs(written(model), feeds), want, atol=1e-5 * np.abs(want).max())
    evened = model.graph.nodes[0].inputs[1].array()
    assert evened[0] / evened[1] < 50


@pytest.mark.parametrize(("groups", "bits"), [(1, 8), (1, 4), (8, 8)])
def test_rounded_weights_lie_on_the_grid_and_beat_the_nearest(tmp_path, groups, bits):
    weights, top = normal(8, 8 // groups, 3, 3), 2 ** (bits - 1) - 1
    text = f"(float[1,8,12,12] x) => (float[1,8,10,10] y) {{ y = Conv<group={groups}>(x, w, b) }}"
    steps, bias = np.abs(weights).max((1, 2, 3), keepdims=True) / top, normal(8)
    proto, nearest = (
        parse(text, {"w": each, "b": bias}) for each in (weights, np.rint(weights / steps) * steps)
    )
    feeds = [{"x": normal(1, 8, 1, 1) + normal(1, 8, 12, 12, scale=0.1)} for _ in range(48)]
    model = on_disk(proto, tmp_path)
    round_weights(model, feeds[:32], bits, True, ())
    levels = model.graph.nodes[0].inputs[1].array() / steps
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)
    np.testing.assert_allclose(np.abs(levels).max((1, 2, 3)), top, rtol=1e-5)
    want, ours, theirs = (outputs(each, feeds[32:]) for each in (proto, written(model), nearest))
    assert np.std(ours - want) < 0.8 * np.std(theirs - want)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema": 2}, "reads schema 1, not 2"),
        ({"raisd": []}, "did you mean 'raised'"),
        ({"raised": "join"}, "must be a list of names"),
        ({"preparations": ["polish"]}, "not one of clamp-masks"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, change, message):
    (tmp_path / "r.json").write_text(
        json.dumps({"schema": 1, "activations": "uint8", "weights": "int8"} | change)
    )
    with pytest.raises(graphfit.InputError, match=message):
        read_recipe(tmp_path / "r.json")


def test_rockchip_keeps_unlike_ranges_apart_in_float16(tmp_path):
    result = graphfit.quantize(DETECTOR, "rk3588", PICTURES, tmp_path / "q.onnx")
    assert (result.passed, result.partitions, result.cpu, result.scheme.wide) == (True, 1, (), "float")
    assert "join" in result.recipe.raised
    assert graphfit.lint(tmp_path / "q.onnx", "rk3588").results[0].subgraphs[0].precision == "float16+int8"


def test_rockchip_does_not_load_16_bit_integers(detector):
    assert not graphfit.lint(detector[0] / "q.onnx", "rk3588").results[0].loads


def test_a_layer_in_float_keeps_its_weights(tmp_path):
    graphfit.quantize(
        DETECTOR, "rk3588", PICTURES[:4], tmp_path / "q.onnx", activations="int8", exclude=["box"]
    )
    before, after = (
        {node.name: node for node in load(each).walk()} for each in (DETECTOR, tmp_path / "q.onnx")
    )
    np.testing.assert_array_equal(after["box"].inputs[1].array(), before["box"].inputs[1].array())
    assert after["cls"].inputs[1].made_by("DequantizeLinear")


def test_weights_are_split_where_wide_activations_are_not_enough(tmp_path):
    model = parse(
        "(float[1,8,4,4] x) => (float[1,8,4,4] y) { c = Conv(x, w, b)  r = Relu(c)  y = Conv(r, v) }",
        {"w": normal(8, 8, 1, 1), "b": normal(8), "v": normal(8, 8, 1, 1)},
    )
    feeds = [{"x": normal(1, 8, 4, 4)} for _ in range(8)]
    result = graphfit.quantize(model, "qcs6490", feeds, tmp_path / "q.onnx", min_cosine=0.9999995)
    assert (result.passed, result.recipe.raised_weights, result.partitions) == (True, "split", 1)
    assert result.outputs[0].sqnr_db > 65
    layers = quantized_layers(load(tmp_path / "q.onnx"))
    assert [layer.weights.dtype.name for layer in layers if layer.weights] == ["int8"] * 4


def test_an_operator_with_no_integer_form_is_written_out(tmp_path):
    model = parse(
        "(float[1,3,8,8] x) => (float[1,4,8,8] y) { a = Conv(x, w)  s = Selu(a)  y = Conv(s, v) }",
        {"w": normal(4, 3, 1, 1), "v": normal(4, 4, 1, 1)},
    )
    result = graphfit.quantize(model, "sm8635", PICTURES[:8], tmp_path / "q.onnx")
    assert (result.passed, result.partitions) == (True, 1)
    assert "Selu" not in {node.op for node in load(tmp_path / "q.onnx").walk()}


def test_rockchip_gets_no_conversion_that_integer_and_float_layers_share(tmp_path):
    model = parse(
        "(float[1,3,8,8] x) => (float[1,4,8,8] y) { a = Conv(x, w)  b = Conv(a, v)  [sum] y = Add(b, a) }",
        {"w": normal(4, 3, 1, 1), "v": normal(4, 4, 1, 1)},
    )
    assert graphfit.quantize(model, "rk3588", PICTURES[:4], tmp_path / "q.onnx", exclude=["sum"]).loads
    shared = onnx.load(tmp_path / "q.onnx")
    (total,) = (node for node in shared.graph.node if node.name == "sum")
    total.input[1] = total.input[1].removesuffix("_1")
    assert not graphfit.lint(shared, "rk3588").results[0].loads


def test_a_loud_sample_that_was_held_back_does_not_leave_the_model_in_float(tmp_path):
    layers = "  ".join(f"t{at + 1} = Conv(t{at}, w{at})" for at in range(8))
    turns = {f"w{at}": np.linalg.qr(normal(16, 16))[0][..., None, None] for at in range(8)}
    model = parse(f"(float[1,16,8,8] t0) => (float[1,16,8,8] t8) {{ {layers} }}", turns)
    feeds = [{"t0": normal(1, 16, 8, 8, scale=2 if at == 1 else 1)} for at in range(16)]
    result = graphfit.quantize(model, "rk3588", feeds, tmp_path / "q.onnx", min_cosine=0.9993)
    assert result.passed
    assert result.narrow_mac_share > 0
    assert "others were held back" in result.warnings[0]
