import copy
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import graphfit
from graphfit.cli import lint_run
from graphfit.report.lint import render
from graphfit.report.terminal import Terminal
from tests.cli_support import BASIC_OPS, cli, sandwich, saved, toy_target
from tests.support import parse

SARIF_SCHEMA = Path(sys.prefix, "sarif-2.1.0-rtm.5.json")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_target(tmp_path)
    saved(sandwich(), tmp_path / "cut.onnx")
    saved(sandwich("Relu"), tmp_path / "whole.onnx")
    saved(sandwich("Relu", batch="N"), tmp_path / "dynamic.onnx")
    return tmp_path


def test_the_json_contract(folder):
    run = cli("lint", "cut.onnx", "--target", "toy.toml", "--format", "json")
    (result,) = run.json["results"]
    assert (run.code, run.json["schema"]) == (1, 1)
    assert [result[key] for key in ("model", "target", "loads", "partitions")] == ["cut.onnx", "toy", True, 2]
    assert result["cpu"] == [
        {"name": "act", "op": "Softsign", "place": "island", "reason": "toy does not take Softsign"}
    ]
    finding = result["findings"][0]
    assert [finding[key] for key in ("code", "severity", "nodes", "fix")] == [
        "GF101",
        "error",
        ["act"],
        "decompose-softsign",
    ]
    assert (result["crossing_bytes"], result["macs"], result["first_blocker"]) == (2048, 2048, "act")
    assert graphfit.lint("cut.onnx", "toy.toml").to_dict() == run.json


def test_the_text_gives_the_verdict_first_and_then_the_cure(folder):
    lines = cli("lint", "cut.onnx", "-t", "toy.toml").out.splitlines()
    assert lines[0] == "cut.onnx on toy: 2 partitions, 1 island, 1 node on the CPU"
    assert "  help: `graphfit fix` applies decompose-softsign" in lines
    assert cli("lint", "whole.onnx", "-t", "toy.toml").code == 0


def test_what_no_rule_cures_comes_with_advice(folder):
    model = parse("(float[4] x) => (float[4] y) { a = Relu(x) b = RandomNormalLike(a) y = Relu(b) }")
    (cause,) = graphfit.lint(model, "toy.toml").results[0].blockers
    assert cause.fix is None
    assert "feed them as an input" in cause.advice


def test_several_targets_give_one_table(folder):
    roomy = toy_target(folder, f"{BASIC_OPS} Softsign", name="roomy")
    rows = [
        line.split()[:3] for line in cli("lint", "cut.onnx", "-t", "toy.toml", "-t", roomy).out.splitlines()
    ]
    assert rows[2:4] == [["toy", "no", "2"], ["roomy", "yes", "1"]]


@pytest.mark.parametrize("shape", ["x=1x4x8x8", "x=1,4,8,8", "x=[1, 4, 8, 8]", "1x4x8x8", "x = (1, 4, 8, 8)"])
def test_shapes_as_people_type_them(folder, shape):
    assert cli("lint", "dynamic.onnx", "-t", "toy.toml").code == 1
    assert cli("lint", "dynamic.onnx", "-t", "toy.toml", "--shape", shape).code == 0


def test_an_input_name_may_hold_a_colon_or_slash(folder):
    model = sandwich("Relu", batch="N")
    model.graph.input[0].name = model.graph.node[0].input[0] = "serving/input:0"
    path = saved(model, folder / "named.onnx")
    assert cli("lint", path, "-t", "toy.toml", "--shape", "serving/input:0=1x4x8x8").code == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 3\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"<html>Not found</html>", "text"),
        (bytes(range(255, 0, -1)), "not an ONNX or TFLite model"),
        (sandwich().SerializeToString()[:100], "truncated"),
    ],
)
@pytest.mark.parametrize("command", [["lint"], ["fix", "-o", "out.onnx"], ["diff", "cut.onnx"]])
def test_a_bad_file_gets_one_message(folder, command, content, cause):
    if content is not None:
        Path("bad.onnx").write_bytes(content)
    run = cli(*command, "bad.onnx", "-t", "toy.toml")
    assert (run.code, run.out) == (2, "")
    assert re.fullmatch(f"error: bad.onnx: .*{cause}.*\n", run.err)
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-t", "qnn-hpt"], "did you mean 'qnn-htp'"),
        ([], "no target"),
        (["-t", "toy.toml", "--shape", "z=1x4x8x8"], "'z', which is no input"),
        (["-t", "toy.toml", "--shape", "x=1x4x8"], "has 4 axes"),
        (["-t", "toy.toml", "--shape", "x=1x3x8x8"], "axis 1 is fixed at 4"),
        (["-t", "toy.toml", "--shape", "x=-1x4x8x8"], "whole numbers"),
        (["-t", "toy.toml", "--ignore", "GF888"], "no finding has the code"),
        (["-t", "toy.toml", "--ignore", "fold-constant"], "did you mean 'fold-constants'"),
        (["-t", "tflite-gpu"], "takes tflite models"),
    ],
)
def test_bad_usage_names_the_cause(folder, arguments, cause):
    run = cli("lint", "dynamic.onnx", *arguments)
    assert (run.code, run.out) == (2, "")
    assert cause in run.err


def test_a_shape_that_the_graph_cannot_take_is_refused(folder):
    model = parse("(float[N] x) => (float[2,3] y) { y = Reshape(x, s) }", {"s": [2, 3]})
    with pytest.raises(graphfit.InputError, match="--shape x=7 does not fit: Reshape"):
        graphfit.lint(model, "toy.toml", shapes={"x": [7]})


def test_one_bad_file_does_not_stop_a_folder_or_glob(folder):
    saved(sandwich(), folder / "deep" / "er" / "MORE.ONNX")
    saved(sandwich(), folder / ".hidden" / "no.onnx")
    (folder / "broken.onnx").write_bytes(b"")
    run = cli("lint", ".", "cut.onnx", "-t", "toy.toml", "--format", "json")
    assert run.code == 2
    assert [r["model"] for r in run.json["results"]] == [
        "cut.onnx",
        "dynamic.onnx",
        "whole.onnx",
        "deep/er/MORE.ONNX",
    ]
    assert [problem["model"] for problem in run.json["errors"]] == ["broken.onnx"]
    assert [r.model for r in graphfit.lint("**/w*.onnx", "toy.toml").results] == ["whole.onnx"]


def test_among_several_models_a_shape_goes_to_those_with_that_input(folder):
    other = parse("(float[N] ids) => (float[N] y) { y = Relu(ids) }")
    assert graphfit.lint(["dynamic.onnx", other], "toy.toml", shapes={"x": "1x4x8x8", "ids": [3]}).fits
    with pytest.raises(graphfit.InputError, match="'typo'"):
        graphfit.lint(["dynamic.onnx", other], "toy.toml", shapes={"typo": [3]})


def test_the_api_neither_prints_nor_changes_its_argument(folder, capfd):
    model = sandwich(batch="N")
    original = copy.deepcopy(model)
    graphfit.lint(model, "toy.toml", shapes={"x": [1, 4, 8, 8]})
    assert graphfit.fix(model, "toy.toml", shapes={"x": [1, 4, 8, 8]}).model != original
    assert model == original
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("environment", "is_colored"),
    [({}, False), ({"FORCE_COLOR": "1"}, True), ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False)],
)
def test_colour_follows_the_pipe_and_no_color(folder, monkeypatch, environment, is_colored):
    for name in ("FORCE_COLOR", "NO_COLOR"):
        monkeypatch.setenv(name, environment.get(name, ""))
    assert ("\x1b[" in cli("lint", "cut.onnx", "-t", "toy.toml").out) == is_colored


def test_a_terminal_gets_wrapped_lines_and_no_control_characters_from_the_model(folder):
    model = sandwich()
    model.graph.node[1].name = "evil\x1b[2J\nname"
    text = render(graphfit.lint(model, "toy.toml"), Terminal(width=60))
    assert "\x1b" not in text
    assert "evil\\x1b[2J\\nname" in text
    assert max(len(line) for line in text.splitlines()[1:]) <= 60


def test_github_annotations_and_markdown_escape_names(folder):
    model = sandwich()
    model.graph.node[1].name = "a|b\n::error::<b>"
    saved(model, folder / "a,b.onnx")
    annotations = cli("lint", "a,b.onnx", "-t", "toy.toml", "--format", "github").out.splitlines()
    assert annotations[0].startswith("::error file=a%2Cb.onnx,title=graphfit GF101 (toy)::toy: 1 node")
    assert "a|b%0A::error::<b>" in annotations[0]
    summary = cli("lint", "a,b.onnx", "whole.onnx", "-t", "toy.toml", "--format", "markdown").out
    assert summary.startswith("### graphfit: 1 of 2 fit")
    assert "<b>" not in summary


@pytest.mark.skipif(not SARIF_SCHEMA.exists(), reason=".ci/run puts the schema into the environment")
def test_sarif_passes_the_official_schema(folder):
    schema = json.loads(SARIF_SCHEMA.read_bytes())
    (folder / "broken.onnx").write_bytes(b"")
    saved(sandwich(), folder / "with space.onnx")
    document = cli("lint", ".", "-t", "toy.toml", "--format", "sarif").json
    jsonschema.validate(document, schema)
    (run,) = document["runs"]
    assert all(run["tool"]["driver"]["rules"][r["ruleIndex"]]["id"] == r["ruleId"] for r in run["results"])
    assert (
        run["results"][-1]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        == "with%20space.onnx"
    )
    assert not run["invocations"][0]["executionSuccessful"]


@pytest.mark.parametrize(
    "words",
    [
        "cut.onnx -t toy.toml",
        "--target=toy.toml --format json dynamic.onnx --shape=x=1x4x8x8 cut.onnx --no-config",
        "cut.onnx -t toy.toml --format text --format github --skip-lfs-pointers",
    ],
)
def test_an_everyday_command_line_needs_no_typer_and_means_the_same(folder, monkeypatch, words):
    assert lint_run.everyday_arguments(words.split()) is not None
    quick = cli("lint", *words.split())
    monkeypatch.setattr(lint_run, "everyday_arguments", lambda _words: None)
    assert cli("lint", *words.split()) == quick


@pytest.mark.parametrize(
    "words", ["", "--help", "m.onnx -t", "m.onnx -v", "m.onnx --format JSON", "-tx m.onnx", "-- m"]
)
def test_any_other_command_line_goes_to_typer(words):
    assert lint_run.everyday_arguments(words.split()) is None


def test_lint_loads_no_heavy_library(folder):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import graphfit.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, "lint", folder / "cut.onnx", "-t", "qnn-htp", "--no-config"],
        cwd=Path(graphfit.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert "GF101" in done.stdout
    assert {"pydantic", "typer", "networkx", "onnxruntime", "onnxsim", "rich"}.isdisjoint(
        done.stdout.splitlines()[-1].split()
    )
