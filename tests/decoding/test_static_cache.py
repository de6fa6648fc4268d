import json
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.decoding.decoder import recognise
from graphfit.decoding.prompt import read_tokens
from graphfit.formats import load
from tests.cli_support import cli, sandwich, saved
from tests.decoding.models import HEAD, HEADS, decoder, genai, merged
from tests.support import parse, session

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate_text.py"))
PROMPT = [3, 17, 5, 30, 8, 21]


def greedy(model, count):
    """The original's tokens, with a cache that simply grows."""
    run, tokens, logits = session(model), list(PROMPT), []
    names = [value.name for value in run.get_inputs()]
    pasts = {name: np.zeros((1, HEADS, 0, HEAD), np.float32) for name in names if name.startswith("past")}
    for place in range(len(PROMPT) + count - 1):
        feed = pasts | {"input_ids": [[tokens[place]]], "position_ids": [[place]]}
        feed |= {"attention_mask": [[1] * (place + 1)], "use_cache_branch": [place > 0]}
        logits, *presents = run.run(None, {name: np.asarray(feed[name]) for name in names})
        pasts = dict(zip(pasts, presents, strict=True))
        tokens += [int(logits.argmax())] * (place + 1 == len(tokens))
    return tokens[len(PROMPT) :]


def converted(model, folder, **arguments):
    arguments = {"static_cache": 24, "prefill": 4} | arguments
    return graphfit.fix(saved(model, folder / "model.onnx"), "qnn-htp", folder / "npu.onnx", **arguments)


FORMS = {
    "mask and position": decoder,
    "table": lambda: decoder("table", mask=False),
    "angle": lambda: decoder("angle", layers=1),
    "merged": merged,
    "genai": lambda: genai(", local_window_size=5"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_example_generates_what_the_original_does(tmp_path, form):
    model = FORMS[form]()
    result = converted(model, tmp_path)
    assert (result.ok, result.verified) == (True, True), result.notes
    assert [(v.after.partitions, v.after.cpu) for v in result.verdicts] == [(1, ())] * 2
    assert result.generation.same_answers == result.generation.tokens > 16
    wanted = greedy(model, 16)
    assert len(set(wanted)) > 2
    assert EXAMPLE["generate"](EXAMPLE["Decoder"](tmp_path / "npu.onnx"), PROMPT, 16) == wanted


def test_the_files(tmp_path):
    result = converted(decoder(), tmp_path, dims={"batch_size": 2}, int32_inputs=True)
    assert [path.name for path in result.written] == ["npu.onnx", "npu.prefill.onnx", "npu.onnx.data"]
    assert result.written[2].stat().st_size < (tmp_path / "model.onnx").stat().st_size
    for path, count in zip(result.written, (1, 4), strict=False):
        onnx.checker.check_model(path, full_check=True)
        model = load(path)
        assert model.dialect.data_files() == [result.written[2]]
        assert [tensor.shape for tensor in model.graph.inputs[1:4]] == [
            (2, 24 + count),
            (2, count),
            (2, 2, 24, 16),
        ]
        assert model.graph.outputs[1].shape == (2, 2, count, 16)
        stored = json.loads(model.metadata["graphfit.decoder"])
        assert (stored["schema"], stored["cache_length"], stored["tokens_per_step"]) == (1, 24, count)


def test_a_position_that_is_not_found_is_caught(tmp_path):
    result = converted(decoder("hidden", layers=1), tmp_path)
    assert (result.ok, result.verified, result.written) == (False, False, ())
    assert "with the cache fed back" in result.notes[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_an_export_for_one_token_gets_no_prefill_model(tmp_path):
    result = converted(decoder(is_causal=False), tmp_path, prefill=None)
    assert result.ok
    assert [path.name for path in result.written] == ["npu.onnx", "npu.onnx.data"]
    assert "right for only one token at a time" in result.notes[0]
    (tmp_path / "npu.prefill.onnx").write_text("from an earlier run")
    assert "remove it first" in converted(decoder(layers=1), tmp_path, prefill=0).notes[-1]


@pytest.mark.parametrize(("make", "count", "past"), [(decoder, 1, 7), (genai, 1, 7), (genai, 4, 0)])
def test_frozen_sizes_are_checked_over_many_tokens_too(make, count, past):
    sizes = {"batch_size": 1, "sequence_length": count, "past_sequence_length": past}
    result = graphfit.fix(make(), "qnn-htp", dims=sizes, tokens=PROMPT)
    assert (result.after.partitions, result.after.cpu, result.verified) == (1, (), True)
    assert (result.notes, result.left_out) == ((), ())
    assert (result.generation.same_answers, result.generation.has_real_tokens) == (len(PROMPT) + 16, True)


def test_unfused_attention_hides_keys_with_a_number_that_float16_holds():
    sizes = {"batch_size": 1, "sequence_length": 1, "past_sequence_length": 7}
    result = graphfit.fix(genai(), "qnn-htp", dims=sizes)
    assert "GF402" not in [each.code for each in result.after.findings]


def test_a_cache_is_known_by_its_form_whatever_its_names():
    model = decoder(layers=1)
    names = {"past_key_values.0.key": "a", "past_key_values.0.value": "b", "present.0.key": "c"}
    text = onnx.printer.to_text(model)
    for old, new in names.items():
        text = text.replace(f'"{old}"', f"renamed_{new}")
    found = recognise(load(onnx.parser.parse_model(text)))
    assert [(each.past, each.axis) for each in found.cache] == [("renamed_a", 2), ("renamed_b", 2)]
    assert recognise(load(sandwich())) is None


@pytest.mark.parametrize("text", ["3,17,5", "[3, 17, 5]", "3 17 5 ", "\ufeff3;17\r\n\r\n5\r\n"])
def test_tokens_as_people_write_them(tmp_path, text):
    (tmp_path / "ids.txt").write_bytes(text.encode())
    np.save(tmp_path / "ids.npy", [[3, 17, 5]])
    for given in (text.lstrip("\ufeff"), tmp_path / "ids.txt", tmp_path / "ids.npy"):
        assert read_tokens(given) == [3, 17, 5]


@pytest.mark.parametrize(
    ("make", "flags", "message"),
    [
        (sandwich, ["--static-cache", "8"], "export it with its cache"),
        (sandwich, ["--tokens", "1,2"], "--tokens is for a decoder"),
        (decoder, ["--static-cache", "0"], "from 2 to"),
        (decoder, ["--prefill", "4"], "needs --static-cache"),
        (decoder, ["--static-cache", "8", "--prefill", "9"], "at most the cache's 8"),
        (decoder, ["--static-cache", "8", "--tokens", "1,99"], "token 99 is beyond its vocabulary of 40"),
        (decoder, ["--static-cache", "8", "--tokens", "1,-2"], "'-2' is no token id"),
        (decoder, ["--static-cache", "8", "--split-tail"], "no other change"),
    ],
)
def test_mistakes(tmp_path, make, flags, message):
    run = cli("fix", saved(make(), tmp_path / "m.onnx"), "-t", "qnn-htp", "-o", tmp_path / "o.onnx", *flags)
    assert (run.code, [path.name for path in tmp_path.iterdir()]) == (2, ["m.onnx"])
    assert message in run.err


def test_lint_names_the_flag():
    findings = graphfit.lint(decoder(layers=1), "qnn-htp").results[0].findings
    assert any(each.code == "GF203" and "--static-cache" in each.message for each in findings)


def test_the_runtimes_own_norm_does_not_stop_the_opset_from_being_lowered():
    text = "(float[1,2,8] x) => (float[1,2,8] y) { y = SimplifiedLayerNormalization<axis=-1>(x, gain) }"
    result = graphfit.fix(parse(text, {"gain": np.float32(np.arange(8))}, opset=21), "rk3588")
    assert (result.before.loads, result.after.loads, result.verified) == (False, True, True)
