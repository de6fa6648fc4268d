"""Against a real sshd, which these tests start on loopback with keys of their own."""

import json

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.progress import listening
from graphfit.runtimes import DeviceError, MissingToolchainError, open_toolchain
from tests.runtimes.models import FEED, convolutions, save
from tests.runtimes.models import graphfit as run_graphfit
from tests.runtimes.sshd import serving
from tests.support import parse, session


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("board"))


def test_a_model_with_an_awkward_name_and_external_data_runs_and_is_copied_once(board, tmp_path):
    path = tmp_path / "it's a $model; (1).onnx"
    onnx.save(convolutions(), path, save_as_external_data=True, size_threshold=0, location="the weights.bin")
    with open_toolchain("ort-cpu", device=board.url()) as toolchain:
        (trial,) = toolchain.run(path, [FEED]).trials
        (copy,) = board.scratch.rglob("the weights.bin")
        written = copy.stat().st_mtime_ns
        assert toolchain.place(path).loads
        assert copy.stat().st_mtime_ns == written
    np.testing.assert_allclose(trial.outputs["y"], session(convolutions()).run(None, FEED)[0], atol=1e-6)
    assert board.is_clean()


def test_a_crash_on_the_board_is_told_from_a_lost_connection(board):
    divide = parse("(int64[1] a, int64[1] b) => (int64[1] y) { y = Div(a, b) }")
    with open_toolchain("ort-cpu", device=board.url()) as toolchain:
        (trial,) = toolchain.run(
            divide.SerializeToString(), [{"a": np.array([-(2**63)]), "b": np.array([-1])}]
        ).trials
    if trial.outputs is not None:
        pytest.skip("this processor does not trap on the division")
    assert trial.error.startswith("the toolchain crashed (Floating")
    assert board.is_clean()


def test_the_host_check_of_the_users_config_applies(board):
    with pytest.raises(DeviceError, match="cannot connect: Host key verification failed"):
        open_toolchain("ort-cpu", device=board.url("stranger"))


def test_a_board_without_python_says_so(board):
    with pytest.raises(MissingToolchainError, match=r"on ssh://board.*no such python: .*not found"):
        open_toolchain("ort-cpu", device=board.url(python="no such python"))


def test_bench_reports_on_a_model_before_and_after_fix(board, tmp_path):
    pytest.importorskip("onnxruntime_qnn")
    before, after = save(convolutions(), tmp_path / "before.onnx"), tmp_path / "after.onnx"
    graphfit.fix(before, "qnn-htp", after)
    page = tmp_path / "report.html"
    arguments = ["--device", board.url(), "--runs", 6, "--warmup", 1, "--no-baseline", "--report", page]
    done = run_graphfit("bench", before, after, "-t", "qnn-htp", *arguments, "--format", "json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [each["placement"]["partitions"] for each in report["results"]] == [2, 1]
    assert all(each["frames"] == 6 and each["cached_start"] for each in report["results"])
    assert (report["device"], report["recommendation"]["choice"]) == ("ssh://board", "vendor SDK")
    assert "<svg" in page.read_text()
    assert board.is_clean()


def test_a_lost_connection_loses_no_finished_measurement(board, tmp_path):
    def listener(activity, _done, _total):
        if activity.startswith("Round 4"):
            board.pull_the_cable()

    model = save(convolutions(), tmp_path / "model.onnx")
    with listening(listener):
        result = graphfit.bench(model, "cpu", device=board.url(), runs=50, threads=[1])
    assert "the connection was lost" in result.error
    assert not result.passed
    assert result.results[0].frames == 15
    assert result.to_dict()["results"][0]["stages"]["inference"]["p50_ms"] > 0
    assert board.is_clean()
