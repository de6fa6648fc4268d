import shlex
from unittest import mock

import numpy as np
import pytest

import graphfit
from graphfit.fixing.files import fix_file
from graphfit.formats import load
from tests.cli_support import cli, sandwich, saved
from tests.decoding.models import decoder
from tests.support import parse, session

SIZES = {"batch_size": 1, "sequence_length": 2, "past_sequence_length": 3}


def speech():
    """As in text to speech: the first layer decides how many frames the second one makes."""
    text = """(float[1,4] x) => (float[?,4] y) {
        h = MatMul(x, w)  s = Sigmoid(h)  total = ReduceSum<keepdims=0>(s)  many = Mul(total, three)
        up = Ceil(many)  frames = Cast<to=7>(up)  steps = Range(zero, frames, one)  f = Cast<to=1>(steps)
        column = Unsqueeze(f, last)  spread = Add(column, h)  y = MatMul(spread, w) }"""
    whole = {"zero": np.int64(0), "one": np.int64(1), "last": np.int64([1])}
    return parse(
        text, {"w": np.float32(np.arange(16).reshape(4, 4) / 9 - 1), "three": np.float32(3), **whole}
    )


def chained(paths, feed):
    for path in paths:
        run = session(path)
        results = run.run(None, {value.name: feed[value.name] for value in run.get_inputs()})
        feed = feed | {value.name: result for value, result in zip(run.get_outputs(), results, strict=True)}
    return feed


def test_the_place_that_lint_suggests_makes_both_parts_static(tmp_path):
    model = saved(speech(), tmp_path / "m.onnx")
    advice = next(
        b.advice
        for b in graphfit.lint(model, "qnn-htp").results[0].blockers
        if "dynamic" in b.message or "run time" in b.message
    )
    flags = shlex.split(advice.split("`")[1].replace("=N", "=12"))
    assert flags == ["fix", "--split-at", "up", "--pin", "up=12"]
    run = cli(*flags, model, "-t", "qnn-htp", "-o", tmp_path / "o.onnx", "--format", "json")
    assert (run.code, run.json["verified"]) == (0, True)
    assert [(v["after"]["partitions"], v["after"]["cpu"]) for v in run.json["verdicts"]] == [(1, [])] * 2
    feed = {"x": np.float32([[1, -2, 0.5, 1]])}
    got, (wanted,) = chained(run.json["written"], feed), session(model).run(None, feed)
    assert len(got["y"]) == 12 > got["up"] == len(wanted)
    np.testing.assert_allclose(got["y"][: len(wanted)], wanted, atol=1e-5)


def test_a_part_that_stays_dynamic_says_how_to_size_it(tmp_path):
    model = saved(speech(), tmp_path / "m.onnx")
    result = graphfit.fix(model, "qnn-htp", tmp_path / "o.onnx", split_at="spread")
    assert "o.tail.onnx is still dynamic; size it with --shape spread=?x4" in result.notes
    sized = graphfit.fix(model, "qnn-htp", tmp_path / "o.onnx", split_at="spread", shapes={"spread": "9x4"})
    assert load(sized.written[1]).graph.outputs[0].shape == (9, 4)


def test_layers_keep_their_own_cache(tmp_path):
    model = saved(decoder(layers=3), tmp_path / "m.onnx")
    result = graphfit.fix(model, "qnn-htp", tmp_path / "o.onnx", dims=SIZES, split_at=["x2", "x1"])
    assert (result.ok, result.verified) == (True, True)
    assert [path.name for path in result.written] == ["o.onnx", "o.part2.onnx", "o.tail.onnx"]
    for layer, path in enumerate(result.written):
        graph = load(path).graph
        caches = [t.name for t in (*graph.inputs, *graph.outputs) if t.name.endswith(".key")]
        assert caches == [f"past_key_values.{layer}.key", f"present.{layer}.key"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--split-at", "frist"], "did you mean 'first'?"),
        (["--split-at", "y"], "leaves one of the parts empty"),
        (["--split-at", "a", "--split-at", "first"], "leaves one of the parts empty"),
        (["--split-at", "a", "--pin", "b=1"], "no part has an input 'b'"),
        (["--split-at", "a", "--split-tail"], "neither --split-tail"),
    ],
)
def test_mistakes(tmp_path, flags, message):
    run = cli(
        "fix", saved(sandwich(), tmp_path / "m.onnx"), "-t", "qnn-htp", "-o", tmp_path / "o.onnx", *flags
    )
    assert (run.code, [path.name for path in tmp_path.iterdir()]) == (2, ["m.onnx"])
    assert message in run.err


@pytest.mark.parametrize(
    "sizing", [{"split_at": "up", "pin": {"up": 12}}, {"split_at": "spread", "shapes": {"spread": "9x4"}}]
)
def test_a_later_part_is_checked_on_what_the_samples_become(tmp_path, sizing):
    model = saved(speech(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.float32([[1, -2, 0.5, 1]]))
    with mock.patch("graphfit.fixing.parts.fix_file", wraps=fix_file) as fixing:
        result = graphfit.fix(model, "qnn-htp", tmp_path / "o.onnx", data=tmp_path / "x.npy", **sizing)
    assert result.verified
    (sample,) = fixing.call_args.args[1](None).data
    made = chained(result.written[:1], {"x": np.load(tmp_path / "x.npy")})
    for name, value in sample.items():
        np.testing.assert_allclose(value[: len(made[name])], made[name], atol=1e-5)
