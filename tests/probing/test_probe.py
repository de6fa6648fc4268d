import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import graphfit
from graphfit.commands import probe as command
from graphfit.errors import InputError, ToolchainError
from graphfit.files import read_json
from graphfit.formats import load
from graphfit.probing import plans
from graphfit.probing.cases import Plan
from graphfit.profiles import Support, load_profile
from graphfit.progress import listening
from graphfit.runtimes import is_installed
from tests.probing.fake_toolchain import FakeToolchain, Interrupted
from tests.support import parse

OPS = ["MaxPool", "Relu", "Sigmoid", "Softmax", "Softsign"]


def run(folder, toolchain, ops=OPS, **settings):
    """Probe a target of the user's own, whose hand-written part lies beside it."""
    (folder / "_board.toml").write_text(
        'schema = 1\nextends = "_onnxruntime"\ndevice = "DSP"\n[toolchain]\nadapter = "ort-qnn"\n'
    )
    (folder / "board.toml").write_text('schema = 1\nextends = "_board"\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "open_toolchain", lambda *_, **__: toolchain)
        patch.setitem(plans.PLANS.entries(), "ort-qnn", Plan(quantized=False, rounds=4))
        target = settings.pop("target", folder / "board.toml")
        return graphfit.probe(target, ops=ops, cache=folder / "answers", **settings)


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    folder, elsewhere = tmp_path_factory.mktemp("probe"), tmp_path_factory.mktemp("elsewhere")
    return folder, run(folder, FakeToolchain(), output=elsewhere / "measured.toml")


def effects(profile, signature, node):
    model = load(parse(f"({signature} x) => (y) {{ y = {node} (x) }}"))
    return [refusal.effect for refusal in Support(load_profile(profile)).refusals(model.graph.nodes[0])]


@pytest.mark.parametrize(
    ("signature", "node", "expected"),
    [
        ("float[1,32,224,224]", "Relu", []),
        ("float16[7]", "Relu", []),
        ("int32[1,32,224,224]", "Relu", ["cpu"]),
        ("float[1,2,3,4,5]", "Relu", ["cpu"]),
        ("float[n,32,224,224]", "Relu", ["cpu"]),
        ("float[1,3,2000,1000]", "Relu", []),
        ("float[1,3,9,1001]", "Relu", ["cpu"]),
        ("float[1,197,384]", "Softmax <axis = 2>", []),
        ("float[1,12,197,197]", "Softmax <axis = -1>", []),
        ("float[1,12,197,197]", "Softmax <axis = 2>", ["cpu"]),
        ("float[1,0,197,197]", "Softmax <axis = 3>", ["fail"]),
        ("float[1,64,56,56]", "MaxPool <kernel_shape = [3,3], strides = [3,3]>", []),
        ("float[1,64,56,56]", "MaxPool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1>", []),
        ("float[1,64,56,56]", "MaxPool <kernel_shape = [3,3], strides = [1,3], ceil_mode = 1>", ["cpu"]),
        ("float[1,64,56,56]", "Sigmoid", []),
        ("float[1,64,56]", "Sigmoid", ["fail"]),  # It crashes.
        ("double[1,64,56,56]", "Sigmoid", ["fail"]),  # It hangs.
        ("float[1,64,56,56]", "Softsign", ["cpu"]),
    ],
)
def test_the_limits_hold_for_nodes_unlike_the_cases(probed, signature, node, expected):
    assert effects(probed[1].output, signature, node) == expected


def test_the_limits_are_few_and_have_evidence_on_both_sides(probed):
    _, result = probed
    assert (result.unsupported, result.unexplained) == (("Softsign",), {})
    profile = tomllib.loads(result.profile)
    assert len(profile["ops"]["MaxPool"]["limits"]) == 1
    (widest,) = [
        limit for limit in profile["ops"]["Relu"]["limits"] if limit["facts"] == ["input0.shape[-1]"]
    ]
    seen = read_json(Path(result.output).with_suffix(".evidence.json"))["operators"]["Relu"]
    (edge,) = [each for each in seen if each["limit"] == widest]
    assert (widest["max"], edge["accepted"][-1], edge["refused"][0]) == (1000, 1000, 1001)
    assert [limit["facts"] for limit in profile["limits"]] == [["tensors.static"]]


def test_the_profile_keeps_its_hand_written_part_from_any_folder(probed):
    profile = load_profile(probed[1].output)
    assert (profile.device, profile.runtime.folds, profile.toolchain.version) == ("DSP", True, "fake 1.0")


def test_many_cases_share_a_model(probed):
    assert probed[1].cases > 4 * probed[1].compiled


def test_a_second_run_asks_nothing_and_agrees(probed):
    folder, first = probed
    toolchain = FakeToolchain()
    second = run(folder, toolchain, diff=first.output)
    assert (toolchain.calls, second.profile, second.changes) == (0, first.profile, ())


def test_an_interrupted_probe_goes_on_where_it_stopped(tmp_path):
    whole = FakeToolchain()
    expected = run(tmp_path, whole, ["Softmax"])
    (journal,) = (tmp_path / "answers").iterdir()
    journal.unlink()
    with pytest.raises(Interrupted):
        run(tmp_path, FakeToolchain(stop_after=6), ["Softmax"], output=tmp_path / "out.toml")
    assert not (tmp_path / "out.toml").exists()
    journal.write_bytes(journal.read_bytes() + b'\n["0123", "acce')
    rest = FakeToolchain()
    assert run(tmp_path, rest, ["Softmax"]).profile == expected.profile
    assert 0 < rest.calls < whole.calls
    again = FakeToolchain()
    run(tmp_path, again, ["Softmax"], fresh=True)
    assert again.calls == whole.calls


def test_a_new_version_shows_what_changed_and_keeps_the_rest(probed, tmp_path):
    old, new = probed[1].output, tmp_path / "new.toml"
    result = run(tmp_path, FakeToolchain("2.0", widest=4096), ["Relu"], target=old, diff=old, output=new)
    (change,) = result.changes
    assert change.removed == ("input0.shape[-1]: at most 1000",)
    assert change.added == ("input0.shape[-1]: at most 4096",)
    assert effects(new, "float[n,12,197,197]", "Softmax <axis = 2>") == ["cpu", "cpu"]
    tools = {op: entry.evidence.tool for op, entry in load_profile(new).ops.items()}
    assert (tools["Relu"], tools["Softmax"], tools["Softsign"]) == ("fake 2.0", "fake 1.0", "fake 1.0")
    assert not load_profile(new).ops["Softsign"].supported
    before, after = (read_json(Path(each).with_suffix(".evidence.json"))["operators"] for each in (old, new))
    assert after["Softmax"] == before["Softmax"] and after["Relu"] != before["Relu"]


def test_a_variant_holds_only_what_is_new(probed, tmp_path):
    toolchain, path = FakeToolchain(widest=300), tmp_path / "lesser.toml"
    result = run(
        tmp_path, toolchain, ["Relu", "Softsign"], target=probed[1].output, variant=True, output=path
    )
    written = tomllib.loads(result.profile)
    assert [limit["max"] for limit in written["ops"]["Relu"]["limits"]] == [300]
    assert (written["supported"], written["unsupported"]) == (["Relu"], [])
    assert effects(path, "int32[1,3,9,301]", "Relu") == ["cpu", "cpu"]


def test_progress_is_reported(tmp_path):
    heard = []
    with listening(lambda *report: heard.append(report)):
        run(tmp_path, FakeToolchain(), ["Softsign"])
    assert any("case" in activity and total > 10 for activity, _, total in heard)


def test_a_toolchain_that_takes_nothing_writes_no_profile(tmp_path, monkeypatch):
    monkeypatch.setattr("graphfit.probing.onnx.cases.OnnxCases.operators", lambda self: ["Softsign"])
    with pytest.raises(ToolchainError, match="took no case"):
        run(tmp_path, FakeToolchain(), [], output=tmp_path / "out.toml")
    assert not (tmp_path / "out.toml").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ops": ["Rleu"]}, "--op Rleu.*did you mean 'Relu'"),
        ({"output": "no/such/folder/out.toml"}, "there is no folder"),
        ({"output": "."}, "is a folder"),
        ({"effort": 0}, "above 0"),
        ({"diff": "qnn-htpp"}, "did you mean 'qnn-htp'"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, settings, message):
    toolchain = FakeToolchain()
    with pytest.raises(InputError, match=message):
        run(tmp_path, toolchain, **settings)
    assert toolchain.calls == 0


def test_a_profile_without_a_toolchain_cannot_be_probed(tmp_path):
    (tmp_path / "paper.toml").write_text('schema = 1\nsupported = ["Relu"]\n')
    with pytest.raises(InputError, match="names no toolchain"):
        graphfit.probe(tmp_path / "paper.toml")


def test_a_provider_that_is_not_installed_is_named(tmp_path):
    with pytest.raises(ToolchainError, match="no NoSuchExecutionProvider"):
        graphfit.probe("NoSuchExecutionProvider", cache=tmp_path)


def test_the_real_compiler_gives_the_shipped_limits(tmp_path):
    shipped = load_profile("qnn-htp", "onnx")
    if not is_installed("ort-qnn"):
        pytest.skip("needs onnxruntime-qnn")
    arguments = ["--op", "Softplus,Softsign", "--op", "Not", "--diff", "qnn-htp", "--cache", tmp_path]
    done = subprocess.run(
        [sys.executable, "-m", "graphfit", "probe", "-t", "qnn-htp", *arguments, "--format", "json"],
        capture_output=True,
        text=True,
    )
    result = json.loads(done.stdout)
    if result["toolchain"] != shipped.toolchain.version:
        pytest.skip(f"the profile was measured with {shipped.toolchain.version}")
    assert (done.returncode, result["changes"]) == (0, [])
    assert (result["supported"], result["unsupported"]) == (["Not", "Softplus"], ["Softsign"])
    assert result["compiled"] > 0
