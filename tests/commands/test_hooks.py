"""The hooks, under the real pre-commit program."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.cli_support import cli, sandwich, saved, toy_target

ROOT = Path(__file__).parents[2]


@pytest.fixture
def repository(tmp_path):
    pytest.importorskip("pre_commit")
    yaml = pytest.importorskip("yaml")
    if shutil.which("git") is None:
        pytest.skip("no git")
    # The shipped hooks, but on this interpreter, since letting pre-commit build its own needs the network.
    hooks = [
        hook | {"language": "system", "entry": f"{sys.executable} -m {hook['entry']}"}
        for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    ]
    (tmp_path / ".pre-commit-config.yaml").write_text(
        json.dumps({"repos": [{"repo": "local", "hooks": hooks}]})
    )
    (tmp_path / "graphfit.toml").write_text('targets = ["toy.toml"]\n')
    toy_target(tmp_path)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    environment |= {"PRE_COMMIT_HOME": str(tmp_path / ".git" / "cache"), "PYTHONPATH": str(ROOT)}

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    def hook(name):
        run("git", "add", ".")
        return run(sys.executable, "-m", "pre_commit", "run", name, "--verbose")

    run("git", "init")
    assert (
        run(
            sys.executable, "-m", "pre_commit", "validate-manifest", ROOT / ".pre-commit-hooks.yaml"
        ).returncode
        == 0
    )
    return hook


def test_an_island_blocks_the_commit_until_it_is_fixed(repository, tmp_path):
    saved(sandwich(), tmp_path / "models" / "a model.onnx")
    (tmp_path / "pointer.tflite").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 3\n"
    )
    blocked = repository("graphfit-lint")
    assert (blocked.returncode, "GF101" in blocked.stdout) == (1, True)
    assert "files were modified by this hook" in repository("graphfit-fix").stdout
    passed = repository("graphfit-lint")
    assert (passed.returncode, "skipped: pointer.tflite" in passed.stdout) == (0, True)


def test_the_fix_hook_keeps_what_the_application_feeds(repository, tmp_path):
    path = saved(sandwich(), tmp_path / "m.onnx")
    (tmp_path / "graphfit.toml").write_text(
        'targets = ["toy.toml"]\npreprocessing = { normalize = "unsigned", input-type = "uint8" }\n'
    )
    assert "leaves out the configuration's `preprocessing`" in repository("graphfit-fix").stdout
    graph = onnx.load(path).graph
    assert graph.input == sandwich().graph.input
    assert "Softsign" not in [node.op_type for node in graph.node]


def test_fix_passes_what_the_baseline_accepts(tmp_path):
    path, target = saved(sandwich("Sin"), tmp_path / "m.onnx"), toy_target(tmp_path)
    (tmp_path / "graphfit.toml").write_text('baseline = "known.json"\n')
    assert cli("fix", path, "-t", target, "--in-place").code == 1
    assert cli("lint", path, "-t", target, "--update-baseline").code == 0
    assert cli("fix", path, "-t", target, "--in-place").code == 0
    saved(sandwich("Cos"), path)
    assert cli("fix", path, "-t", target, "--in-place").code == 1
