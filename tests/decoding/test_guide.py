"""Run the commands of docs/guides/decoder.md on a tiny model."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx

import graphfit
from tests.cli_support import cli, saved
from tests.decoding.models import VOCABULARY, decoder

ROOT = Path(__file__).parents[2]


def test_the_guide(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    saved(decoder(layers=1), tmp_path / "model.onnx")
    np.save("text.npy", np.random.default_rng(0).integers(0, VOCABULARY, 48))
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "guides" / "decoder.md").read_text(), re.DOTALL)
    commands = [shlex.split(line) for block in blocks for line in block.splitlines()]
    assert len(commands) == 5
    for program, *arguments in commands:
        if program == "graphfit":
            run = cli(*arguments)
            assert run.code == 0, (arguments, run.out, run.err)
            assert arguments[0] == "quantize" or "with the cache fed back" in run.out
        else:
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
            assert len(capsys.readouterr().out.split(",")) == 32


def test_validate_sees_a_fault_that_only_the_prefill_model_has(tmp_path):
    model, fixed = saved(decoder(layers=1), tmp_path / "model.onnx"), tmp_path / "npu.onnx"
    prefill = graphfit.fix(model, "qnn-htp", fixed, static_cache=24, prefill=4).written[1]
    assert graphfit.validate(model, fixed, "cpu").passed
    broken = onnx.load(prefill)
    keys, values = broken.graph.output[1:]
    swapped = {keys.name: values.name, values.name: keys.name}
    for names in (each for node in broken.graph.node for each in (node.input, node.output)):
        names[:] = [swapped.get(name, name) for name in names]
    onnx.save(broken, prefill)
    result = graphfit.validate(model, fixed, "cpu")
    assert result.cpu.same
    assert "with the cache fed back" in result.failures[0]
