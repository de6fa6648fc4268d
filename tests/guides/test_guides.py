"""Run the commands in each `sh` block of the guides and the README, on small models."""

import re
import runpy
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

from examples.camera_model import camera_model, write_pictures
from graphfit.formats.tflite.builder import ModelBuilder
from graphfit.profiles import load_profile
from graphfit.runtimes import is_installed
from graphfit.runtimes.environments import QUANTIZER
from tests.cli_support import cli, sandwich

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs" / "guides").glob("*.md"))]


def float_classifier():
    build, random = ModelBuilder(), np.random.default_rng(0)
    x = build.input("picture", (1, 32, 32, 3))
    for filters in (8, 4):
        weights = random.normal(0, 0.3, (filters, 3, 3, x.dim(3))).astype(np.float32)
        x = build.op("RELU", build.op("CONV_2D", x, weights, np.zeros(filters, np.float32), padding="SAME"))
    return build.to_bytes(build.op("MEAN", x, axis=[1, 2]), signature="classify")


def lay_out(page, text):
    """The files that the page's reader has."""
    if page.stem == "own-device":
        onnx.save(sandwich("Relu"), "model.onnx")
        shutil.copytree(ROOT / "examples" / "my_npu", "my_npu")
    elif page.stem == "ci":
        Path("graphfit.toml").write_text(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])
    if page.stem != "README":
        onnx.save(camera_model(), "camera.onnx")
        Path("camera.tflite").write_bytes(float_classifier())
        write_pictures(Path("photos"))


def absent_toolchain(arguments):
    format = "tflite" if any(word.endswith(".tflite") for word in arguments) else "onnx"
    if (arguments[0], format) == ("quantize", "tflite"):
        return None if find_spec("ai_edge_quantizer") or QUANTIZER.locate() else QUANTIZER.name
    if arguments[0] not in ("validate", "build") and "--prove" not in arguments:
        return None
    adapter = load_profile(arguments[arguments.index("--target") + 1], format).toolchain.adapter
    return None if adapter == "command" or is_installed(adapter) else adapter


# tests/decoding/test_guide.py runs the decoder's page, and reads its output too.
@pytest.mark.parametrize(
    "page", [each for each in PAGES if each.stem != "decoder"], ids=lambda page: page.stem
)
def test_the_commands_work(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    text = page.read_text()
    lay_out(page, text)
    lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
    assert lines
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        elif missing := absent_toolchain(arguments):
            pytest.skip(f"{missing} is not installed, so the page stops at: {line}")
        else:
            run = cli(*arguments)
            assert run.code == ("# exits 1" in line), (line, run.out, run.err)
            assert "to judge by it" not in run.out, (line, run.out)


@pytest.mark.parametrize(
    "page", [*PAGES, *ROOT.glob("docs/*.md"), ROOT / "benchmarks" / "README.md"], ids=lambda page: page.stem
)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else ()
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
