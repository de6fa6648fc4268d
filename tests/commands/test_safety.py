"""No command loses a file, prints a traceback, or lets a name be more than text."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.files import check_destination, note_input, protecting_inputs, write_text
from graphfit.wording import printable
from tests.cli_support import cli, sandwich, saved, toy_target

HOSTILE = "a\n::error::b\x1b[2J\u202e##[error]"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(sandwich(), "m.onnx", save_as_external_data=True, location="m.bin", size_threshold=0)
    toy_target(tmp_path)
    np.save("sample.npy", np.random.default_rng(0).normal(size=(1, 4, 8, 8)))
    Path("graphfit.toml").write_text("schema = 1\n")
    Path("link.txt").symlink_to("m.bin")
    return tmp_path


@pytest.mark.parametrize(
    "line",
    [
        "lint m.onnx -t toy.toml -o m.bin",
        "lint m.onnx -t toy.toml -o link.txt",
        "lint m.onnx -t toy.toml -o toy.toml",
        "lint m.onnx -t toy.toml -o graphfit.toml",
        "fix m.onnx -t toy.toml -o m.bin",
        "fix m.onnx -t toy.toml --data sample.npy -o sample.npy",
        "quantize m.onnx -t qnn-htp --data sample.npy -o m.bin",
        "quantize m.onnx -t qnn-htp --data sample.npy -o sample.npy",
        "probe -t qnn-htp --diff toy.toml -o toy.toml",
        "bench m.onnx -t cpu --report link.txt",
        "bench m.onnx -t cpu --trace m.onnx",
    ],
)
def test_no_command_writes_over_a_file_that_it_reads(project, line):
    before = {path: path.read_bytes() for path in project.iterdir()}
    run = cli(*line.split())
    assert (run.code, "this command reads that file" in run.err) == (2, True)
    assert {path: path.read_bytes() for path in project.iterdir()} == before


def test_the_functions_are_guarded_one_call_at_a_time(project):
    with pytest.raises(graphfit.InputError, match="reads that file"):
        graphfit.fix("m.onnx", "toy.toml", "m.bin")
    Path("old.onnx").write_bytes(sandwich().SerializeToString())
    graphfit.lint("old.onnx", "toy.toml")
    assert graphfit.fix("m.onnx", "toy.toml", "old.onnx").applied
    assert pickle.loads(pickle.dumps(graphfit.lint)) is graphfit.lint


def test_a_command_may_read_and_rewrite_its_own_work(tmp_path):
    path = tmp_path / "out"
    path.write_text("earlier")
    with protecting_inputs():
        check_destination(path)
        for text in "abcd":
            write_text(path, text)
            note_input(path)
    assert path.read_text() == "d"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")
@pytest.mark.parametrize("line", ["lint m.onnx -t toy.toml", "--version"])
def test_a_full_disk_gives_one_message(project, line):
    environment = os.environ | {"PYTHONPATH": str(Path(graphfit.__file__).parents[1])}
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "graphfit", *line.split()]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=environment)
    assert run.returncode == 2
    assert re.fullmatch("error: .*No space left on device\n", run.stderr)


def is_text(output):
    commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    is_ours = all(re.match("::[a-z]+ file=", line) for line in commands)
    return is_ours and not re.search("[\x1b\u202e]|##\\[|\\\\u001b", output)


@pytest.mark.parametrize("form", ["text", "sarif", "github", "markdown", "html"])
def test_names_stay_text_in_every_report(project, form):
    model = sandwich()
    model.graph.node[1].name = HOSTILE
    name = saved(model, Path(f"::error::{HOSTILE}.onnx"))
    Path(f"{HOSTILE}.tflite").write_text("no model")
    run = cli("lint", name, f"{HOSTILE}.tflite", "-t", "toy.toml", "--format", form)
    assert "GF101" in run.out
    assert is_text(run.out)
    assert is_text(run.err)
    assert len(run.err.splitlines()) == 1


@pytest.mark.parametrize(
    "command", ["lint {}", "fix {} -o out.onnx", "validate {} {}", "bench {}", "inspect {}"]
)
def test_names_stay_text_in_errors(project, command):
    run = cli(*(word.format(HOSTILE) for word in command.split()), "-t", "qnn-htp")
    assert (run.code, len(run.err.splitlines()), is_text(run.err)) == (2, 1, True)


def test_ordinary_names_are_left_alone():
    name = "onnx::Conv_1 /模型/é#1"
    assert printable(name) == name


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("form", ["text", "sarif", "github", "html"])
def test_a_latin_1_file_name_is_linted(project, form):
    name = saved(sandwich(), Path(os.fsdecode(b"caf\xe9.onnx")))
    assert cli("lint", name, "-t", "toy.toml", "--format", form, "-o", "report").code == 1
    assert ("caf%E9.onnx" if form == "sarif" else "caf\\xe9.onnx") in Path("report").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "fix {0} -t toy.toml -o {0}.onnx",
        "diff {0} {0} -t toy.toml",
        "validate {0} {0} -t cpu",
        "quantize {0} -t qnn-htp --data sample.npy --activations uint8 -o {0}.onnx",
        "bench {0} -t cpu --runs 2",
    ],
)
def test_names_stay_text_in_every_result(project, line):
    model = sandwich()
    model.graph.node[1].name = model.graph.node[2].output[0] = model.graph.output[0].name = HOSTILE
    name = saved(model, Path(f"{HOSTILE}.onnx"))
    run = cli(*(word.format(name) for word in line.split()))
    assert (run.code < 2, "\\x1b" in run.out, is_text(run.out + run.err)) == (True, True, True)
    # Nothing is left that `fix` would change, so it is not to be suggested.
    assert not (line.startswith("quantize") and "graphfit fix" in run.out)
