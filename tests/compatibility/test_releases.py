"""What each release offered and wrote still works. Its folder here was written by that release."""

import json
import shutil
from pathlib import Path

import pytest

import graphfit
from graphfit.profiles import load_profile
from graphfit.rewrite.catalogue import all_rules, chosen
from graphfit.runtimes.adapters import environments
from tests.cli_support import cli, sandwich, saved
from tests.compatibility.surface import keys, surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    saved(sandwich(batch="n"), tmp_path / "models" / "m.onnx")
    return tmp_path


def test_nothing_of_the_surface_is_gone(release):
    then, now = json.loads((release / "surface.json").read_text()), surface()
    # A rule may be merged into another, but its name still selects that one.
    assert all(chosen(all_rules(), select=[name]) for name in then.pop("rules"))
    gone = {group: set(names) - set(now.get(group, ())) for group, names in then.items()}
    assert not {group: names for group, names in gone.items() if names}


def test_a_name_shared_with_a_package_is_still_the_function():
    graphfit.lint(sandwich(), "rk3588")
    assert graphfit.targets().targets and graphfit.rules().rules


def test_its_configuration_profile_and_baseline_give_its_report(release):
    run, stored = cli("lint", "models", "--format", "json"), json.loads((release / "report.json").read_text())
    assert run.code == 0 and set(keys(stored)) <= set(keys(run.json))
    for key in ("model", "target", "loads", "partitions", "fits"):
        assert run.json["results"][0][key] == stored["results"][0][key]


def test_the_profile_that_its_probe_wrote_opens_whole(release):
    profile = load_profile(release / "probed.toml")
    assert profile.toolchain.adapter == "ort-qnn" and profile.partitioning.policy == "qnn"
    assert profile.ops["MaxPool"].limits[-1].evidence.refused


def test_its_record_of_toolchains_is_read(release, monkeypatch):
    monkeypatch.setenv("GRAPHFIT_HOME", str(release))
    recorded = json.loads((release / "toolchains.json").read_text())["paths"]
    for name, location in recorded.items():
        monkeypatch.delenv(environments()[name].variable, raising=False)
        assert environments()[name].locate() == location
