"""exported/net.textproto is PyTorch's own export of exported/net.py, with `dynamo=True`."""

import shutil
from pathlib import Path

import onnx
import pytest

import graphfit
from tests.cli_support import cli, saved

EXPORTED = Path(__file__).parent / "exported"
TRACE = "pkg.torch.onnx.stack_trace"


def exported():
    return onnx.load(EXPORTED / "net.textproto")


def with_trace(model, text):
    for note in (note for node in model.graph.node for note in node.metadata_props if note.key == TRACE):
        note.value = text
    return model


def lint(*flags):
    return cli("lint", "models/net.onnx", "-t", "qnn-htp", *flags)


def source_of(op, model):
    result = graphfit.lint(model, "nnapi").results[0]
    name = next(node.name for node in model.graph.node if node.op_type == op)
    return next(str(finding.sources[0]) for finding in result.findings if finding.nodes == (name,))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(exported(), tmp_path / "models" / "net.onnx")
    (tmp_path / "src").mkdir()
    return Path(shutil.copy(EXPORTED / "net.py", tmp_path / "src"))


def test_every_form_gives_the_line(project):
    assert "src/net.py:5 in bend" in lint().out
    assert "src/net.py:5 in bend" in lint("--format", "html").out
    assert "file=src/net.py,line=5," in lint("--format", "github").out
    sources = [s for f in lint("--format", "json").json["results"][0]["findings"] for s in f["sources"]]
    assert {"file": "src/net.py", "line": 5, "module": "bend", "in_project": True} in sources
    places = [
        r["locations"][0]["physicalLocation"] for r in lint("--format", "sarif").json["runs"][0]["results"]
    ]
    assert {"artifactLocation": {"uri": "src/net.py"}, "region": {"startLine": 5}} in places


def test_another_file_of_that_name_is_not_annotated(project):
    project.write_text("print('something else')")
    assert "/builds/project/src/net.py:5" in lint().out
    assert all("file=models/net.onnx," in line for line in lint("--format", "github").out.splitlines())


def test_the_frames_of_torch_are_passed_over():
    assert source_of("Mish", exported()) == "/builds/project/src/net.py:17 in act"


@pytest.mark.parametrize(
    ("trace", "shown"),
    [
        ("", "bend"),
        ('File "<eval_with_key>.3", line 9, in forward', "bend"),
        (r'File "C:\env\Lib\site-packages\timm\vit.py", line 7, in forward', "timm/vit.py:7 in bend"),
    ],
)
def test_without_a_frame_of_the_user(trace, shown):
    assert source_of("Acos", with_trace(exported(), trace)) == shown


def test_the_older_exporter():
    model = exported()
    for node in model.graph.node:
        node.ClearField("metadata_props")
        node.doc_string = "/v/site-packages/torch/nn/functional.py(2465): mish\n/p/net.py(16): forward\n"
    assert source_of("Acos", model) == "/p/net.py:16"


def test_rewritten_nodes_keep_their_origin():
    before = exported()
    after = graphfit.fix(before, "qnn-htp").model
    assert len(after.graph.node) > len(before.graph.node)
    assert all(any(note.key == TRACE for note in node.metadata_props) for node in after.graph.node)
