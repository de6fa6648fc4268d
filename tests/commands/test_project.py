"""Configuration, baselines and diff."""

import codecs
import json
from pathlib import Path

import pytest

import graphfit
from tests.cli_support import cli, sandwich, saved, toy_target
from tests.support import parse

TWO_ISLANDS = """(float[4] x) => (float[4] y) {
    a = Relu(x) [renamed] b = Softsign(a) c = Relu(b) [fresh] d = Sin(c) y = Relu(d) }"""
CONFIG = """schema = 1
targets = ["toy.toml"]

[models."dynamic/*.onnx"]
shapes = { x = "1x4x8x8" }
"""
BASELINE_1 = """{"schema": 1, "models": {"cut.onnx": {"toy": {
    "cpu": {"Softsign": 1}, "errors": ["GF101"], "loads": true, "partitions": 2}}}}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_target(tmp_path)
    saved(sandwich(), tmp_path / "cut.onnx")
    saved(sandwich("Relu", batch="N"), tmp_path / "dynamic" / "m.onnx")
    return tmp_path


def configure(text):
    Path("graphfit.toml").write_text(f'targets = "toy.toml"\n{text}')


def error_codes(*arguments):
    results = cli("lint", *arguments, "--format", "json").json["results"]
    return [f["code"] for result in results for f in result["findings"] if f["severity"] == "error"]


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode(),
        codecs.BOM_UTF8 + CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.encode("utf-16"),
        CONFIG.replace("targets", "Targets")
        .replace("[models", "[MODELS")
        .replace("dynamic/", "Dynamic\\\\")
        .encode(),
        CONFIG.replace('"1x4x8x8"', "[1, 4, 8, 8]").encode(),
    ],
)
def test_a_config_as_people_save_it(monkeypatch, content):
    Path("graphfit.toml").write_bytes(content)
    monkeypatch.chdir("dynamic")
    assert cli("lint", "m.onnx").code == 0
    assert cli("lint", "../cut.onnx").code == 1
    assert cli("lint", "m.onnx", "--no-config").code == 2


def test_pyproject_holds_the_same_settings():
    Path("pyproject.toml").write_text(
        "[tool.graphfit]\n" + CONFIG.replace("[models", "[tool.graphfit.models")
    )
    assert graphfit.lint("dynamic").fits
    assert [entry.rule for entry in graphfit.fix("dynamic/m.onnx").applied] == ["freeze-shapes"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ignor = []", "ignor: unknown key; did you mean 'ignore'"),
        ("[budget]\nmax-partition = 1", "budget.max-partition: unknown key; did you mean 'max-partitions'"),
        ("[budget]\nmin-mac-share = 95", "budget.min-mac-share: input should be less than or equal to 1"),
        ('shapes = { x = "1xNx8" }', "shapes.x: a shape is whole numbers"),
        ("schema = 2", "reads schema 1, not 2"),
        ("ignore = [", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_key(text, cause):
    configure(text)
    run = cli("lint", "cut.onnx")
    assert run.code == 2
    assert "graphfit.toml: " in run.err
    assert cause in run.err


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("", ["GF101"]),
        ('ignore = ["GF1"]', []),
        ('select = ["GF2"]', []),
        ('allow-cpu = ["Softsign"]', []),
        ('allow-cpu = ["ac*"]', []),
        ('allow-cpu = ["Sin"]', ["GF101"]),
        ('exclude = ["cut.*"]', []),
        ("[budget]\nmax-partitions = 2", []),
        ("[budget]\nmax-partitions = 1", ["GF101", "GF901"]),
        ("[budget]\nmax-partitions = 2\nmax-crossing-bytes = 2047", ["GF901"]),
        ("[budget]\nmax-partitions = 2\nmin-node-share = 0.7", ["GF901"]),
        ('[budget]\nmax-partitions = 2\n[models."cut.onnx".budget]\nmin-mac-share = 1', []),
    ],
)
def test_a_projects_terms(text, codes):
    configure(text)
    assert error_codes("cut.onnx") == codes


def test_a_baseline_fails_only_on_regressions(folder):
    configure('baseline = "baseline.json"')
    assert "--update-baseline" in cli("lint", "cut.onnx").err
    assert cli("lint", "cut.onnx", "--update-baseline").code == 0
    assert json.loads(Path("baseline.json").read_text()) == json.loads(BASELINE_1)
    renamed = sandwich()
    renamed.graph.node[1].name = "another name"
    saved(renamed, folder / "cut.onnx")
    assert cli("lint", "cut.onnx").code == 0
    assert error_codes(saved(renamed, folder / "new.onnx")) == ["GF101"]
    saved(parse(TWO_ISLANDS), folder / "cut.onnx")
    run = cli("lint", "cut.onnx")
    assert run.code == 1
    assert "partitions went from 2 to 3; more on the CPU: Sin +1" in run.out


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("\ufeff" + BASELINE_1.replace("\n", "\r\n"), 0),
        (BASELINE_1.replace("partitions", "Partitions").replace("toy", "TOY"), 0),
        (BASELINE_1.replace(": 2}", ': "2"}'), 2),
        (BASELINE_1.replace('"schema": 1', '"schema": 9'), 2),
        ("[]", 2),
    ],
)
def test_a_baseline_as_people_save_it(text, code):
    Path("baseline.json").write_bytes(text.encode())
    run = cli("lint", "cut.onnx", "-t", "toy.toml", "--baseline", "baseline.json")
    assert (run.code, "baseline.json: " in run.err) == (code, code == 2)


def test_diff_shows_what_moved_and_fails_only_if_worse(folder):
    saved(parse(TWO_ISLANDS), folder / "new.onnx")
    run = cli("diff", "cut.onnx", "new.onnx", "-t", "toy.toml", "--format", "json")
    (result,) = run.json["results"]
    assert (run.code, [entry["name"] for entry in result["now_on_cpu"]], result["no_longer_on_cpu"]) == (
        1,
        ["fresh"],
        [],
    )
    back = cli("diff", "new.onnx", "cut.onnx", "-t", "toy.toml")
    assert back.code == 0
    assert "- CPU Sin (island) at fresh" in back.out
