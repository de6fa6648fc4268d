"""A vendor that graphfit does not ship: as an installed package, and as a profile with a command."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.profiles import load_profile
from tests.support import parse

EXAMPLE = Path(__file__).parents[2] / "examples" / "my_npu"


@pytest.fixture
def model(tmp_path):
    text = """(float[1,1,9,9] x) => (float[1,1,3,3] y) {
        a = Relu(x) same = Identity(a) b = Relu(same) wide = Conv(b, w) y = Relu(wide) }"""
    onnx.save(parse(text, {"w": np.ones((1, 1, 7, 7), np.float32)}), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture
def installed(tmp_path):
    """Runs graphfit where the example's package is installed, as pip would leave it."""
    points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    record = tmp_path / "site" / "acme-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    lines = [f"[{group}]\n{name} = {value}\n" for group in points for name, value in points[group].items()]
    (record / "entry_points.txt").write_text("".join(lines))
    path = os.pathsep.join(map(str, [record.parent, EXAMPLE, EXAMPLE.parents[1]]))

    def run(*arguments):
        command = [sys.executable, "-m", "graphfit", *map(str, arguments), "--format", "json"]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    return run


def profile(folder, *command):
    path = folder / "chip.toml"
    path.write_text(f"schema = 1\n[toolchain]\nadapter = 'command'\ncommand = {json.dumps(command)}\n")
    return path


def printing(folder, line, status=0):
    (folder / "tool.py").write_text(f"print('compiling')\nprint({line!r})\nraise SystemExit({status})")
    return profile(folder, sys.executable, "tool.py", "--report={model}")


def test_a_package_adds_a_fact_a_lowering_and_an_adapter(installed, model):
    (predicted,) = installed("lint", model, "--target", "acme")["results"]
    assert predicted["partitions"] == 2
    assert [(node["name"], "49" in node["reason"]) for node in predicted["cpu"]] == [("wide", True)]
    real = installed("validate", model, model, "--target", "acme")["fixed"]["real"]
    assert (real["partitions"], [node["name"] for node in real["cpu"]]) == (2, ["wide"])


def test_a_profile_with_only_a_command_validates_from_any_folder(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    variant = tmp_path / "variant.toml"
    variant.write_text(f"schema = 1\nextends = {json.dumps(str(EXAMPLE / 'by-command.toml'))}")
    result = graphfit.validate(model, model, variant)
    assert (result.fixed.real.partitions, [node.name for node in result.fixed.real.cpu]) == (2, ["wide"])
    assert not result.passed  # The profile did not foresee the island.


def test_a_command_is_probed(tmp_path):
    target = profile(tmp_path, sys.executable, str(EXAMPLE / "acme" / "compiler.py"), "{model}")
    result = graphfit.probe(target, tmp_path / "out.toml", ops=["Relu", "Tanh"], effort=0.1, cache=tmp_path)
    assert (result.supported, result.unsupported) == (("Relu",), ("Tanh",))
    assert load_profile(tmp_path / "out.toml").toolchain.command == load_profile(target).toolchain.command


def test_lint_and_fix_never_run_the_command(model, tmp_path):
    target = profile(tmp_path, sys.executable, "-c", "open('ran', 'w')", "{model}")
    graphfit.lint(model, target)
    graphfit.fix(model, target)
    assert not (tmp_path / "ran").exists()
    graphfit.validate(model, model, target)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [('{"ok": false, "error": "too deep"}', 1, "too deep"), ("out of memory", 3, "status 3: out of memory")],
)
def test_a_refusal_and_a_crash_are_answers(model, tmp_path, line, status, words):
    result = graphfit.validate(model, model, printing(tmp_path, line, status))
    assert not result.passed and words in result.fixed.real.error


@pytest.mark.parametrize("line", ["done", '{"ok": true}', '{"ok": true, "partitions": 1, "cpu": ["a"]}'])
def test_any_other_last_line_is_no_pass(model, tmp_path, line):
    result = graphfit.validate(model, model, printing(tmp_path, line))
    assert not result.passed and "last line must be like" in result.error


@pytest.mark.parametrize(("command", "words"), [((), "command: it is missing"), (("tool",), "{model}")])
def test_a_command_must_take_the_model(tmp_path, command, words):
    with pytest.raises(graphfit.InputError, match=words):
        load_profile(profile(tmp_path, *command))


def test_a_variant_may_override_only_the_options(tmp_path):
    path = tmp_path / "chip.toml"
    path.write_text('schema = 1\nextends = "qnn-htp-v69"\n[toolchain]\noptions = { soc_model = "42" }')
    toolchain = load_profile(path).toolchain
    assert (toolchain.adapter, toolchain.options) == ("ort-qnn", {"soc_model": "42", "htp_arch": "69"})
