import numpy as np
import onnx
import pytest

from graphfit.errors import InputError
from graphfit.runtimes import MissingToolchainError, open_toolchain
from tests.runtimes.models import (
    FEED,
    convolutions,
    place_or_skip,
    save,
    tflite_convolutions,
    toolchain_or_skip,
)
from tests.support import parse, session


@pytest.mark.parametrize("adapter", ["ort-qnn", "ort-webgpu", "rknn"])
def test_an_onnx_island_is_found_under_the_users_name_and_the_model_runs(adapter):
    model = convolutions()
    with toolchain_or_skip(adapter) as toolchain:
        placement = place_or_skip(toolchain, model.SerializeToString())
        (trial,) = toolchain.run(model.SerializeToString(), [FEED]).trials
    assert placement.partitions == 2
    assert [(node.name, node.op, node.index) for node in placement.cpu] == [("middle", "Softsign", 1)]
    assert {node.name for node in placement.accelerator if not node.inserted} == {"first", "last"}
    np.testing.assert_allclose(trial.outputs["y"], session(model).run(None, FEED)[0], atol=5e-3)


def test_qnn_gives_its_reason_and_an_unnamed_node_goes_by_its_output(tmp_path):
    model = convolutions()
    model.graph.node[1].name, model.graph.node[2].name = "", "b"
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    with toolchain_or_skip("ort-qnn") as toolchain:
        (node,) = toolchain.place(path).cpu
    assert (node.name, node.index) == ("b", 1)
    assert "not supported" in node.reason


@pytest.mark.parametrize(
    ("adapter", "middle", "quantized", "partitions", "cpu"),
    [
        ("litert-cpu", "SIN", False, 0, ["first", "middle", "last"]),
        ("litert-xnnpack", "ZEROS_LIKE", False, 2, ["middle"]),
        ("litert-xnnpack", "TANH", False, 1, []),
        ("litert-webgpu", "TANH", False, 1, []),
        ("litert-qualcomm", "TANH", False, 1, []),
        ("vela", None, True, 1, []),
        ("vela", None, False, 0, ["first", "last"]),
    ],
)
def test_tflite_verdicts(adapter, middle, quantized, partitions, cpu):
    with toolchain_or_skip(adapter) as toolchain:
        placement = place_or_skip(toolchain, tflite_convolutions(middle, quantized))
    assert (placement.partitions, [node.name for node in placement.cpu]) == (partitions, cpu)
    assert adapter != "vela" or all("Float32" in node.reason for node in placement.cpu)


@pytest.mark.parametrize("adapter", ["litert-xnnpack", "litert-webgpu"])
def test_a_delegate_computes_what_the_built_in_kernels_do(adapter):
    model, feed = tflite_convolutions("TANH"), {"x": np.moveaxis(FEED["x"], 1, -1)}
    with toolchain_or_skip(adapter) as delegated, open_toolchain("litert-cpu") as plain:
        place_or_skip(delegated, model)
        got, want = (each.run(model, [feed]).trials[0].outputs["last"] for each in (delegated, plain))
    np.testing.assert_allclose(got, want, atol=1e-2)


def test_a_refusal_is_an_answer():
    unknown = parse("(float[1] x) => (float[1] y) { y = nobody.Knows(x) }")
    with open_toolchain("ort-cpu") as toolchain:
        placement = toolchain.place(unknown.SerializeToString())
    assert not placement.loads and not placement.crashed
    assert "Knows" in placement.error


def test_a_hang_is_an_answer_and_the_next_model_is_served():
    endless = parse("""(int64 n) => (int64 y) { y = Loop(n, , n) <body = step (int64 i, bool c, int64 s)
        => (bool d, int64 t) { d = Identity(c) t = Identity(s) }> }""")
    with open_toolchain("ort-cpu") as toolchain:
        (trial,) = toolchain.run(endless.SerializeToString(), [{"n": np.array(2**60)}], timeout=0.5).trials
        assert "no answer in 0.5 s" in trial.error
        assert toolchain.place(convolutions().SerializeToString()).loads
        folder = toolchain.worker.local_folder
    assert not folder.exists()


def test_a_feed_that_kills_the_runtime_costs_only_its_own_trial():
    divide = parse("(int64[1] a, int64[1] b) => (int64[1] y) { y = Div(a, b) }")
    feeds = [{"a": np.array([a]), "b": np.array([b])} for a, b in ((6, 3), (-(2**63), -1), (8, 2))]
    with open_toolchain("ort-cpu") as toolchain:
        first, fatal, last = toolchain.run(divide.SerializeToString(), feeds).trials
    assert (first.outputs["y"][0], last.outputs["y"][0]) == (2, 4)
    if fatal.outputs is not None:
        pytest.skip("this processor does not trap on the division")
    assert "crashed (SIGFPE)" in fatal.error


def test_a_cached_verdict_needs_no_toolchain_and_depends_on_model_and_options(tmp_path, monkeypatch):
    model = save(convolutions(), tmp_path / "model.onnx")
    with open_toolchain("ort-cpu", cache=tmp_path / "cache") as toolchain:
        first = toolchain.place(model)
        with monkeypatch.context() as patch:
            patch.setattr(toolchain, "worker", None)
            assert toolchain.place(model.read_bytes()) == first
        (entry,) = tmp_path.rglob("*.json")
        entry.write_text("{")
        assert toolchain.place(model) == first
        toolchain.place(convolutions("Tanh").SerializeToString())
    with open_toolchain("ort-cpu", {"optimization": "off"}, cache=tmp_path / "cache") as toolchain:
        toolchain.place(model)
    assert len(list(tmp_path.rglob("*.json"))) == 3


def test_a_missing_toolchain_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("GRAPHFIT_RKNN_PYTHON", "/no/such/python")
    with pytest.raises(MissingToolchainError, match=r"/no/such/python.*graphfit setup rknn"):
        open_toolchain("rknn")
    with pytest.raises(
        MissingToolchainError, match=r"no NnapiExecutionProvider, only .*CPUExecutionProvider"
    ):
        open_toolchain("ort", {"provider": "NnapiExecutionProvider"})
    with pytest.raises(MissingToolchainError, match="delegate does not load"):
        open_toolchain("litert-delegate", {"path": "/no/such/delegate.so"})
    with pytest.raises(InputError, match="did you mean 'ort-qnn'"):
        open_toolchain("ort-qn")
