"""The real compiler and a real sshd, with a stand-in for the board's runtime. No board has run this."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphfit
from graphfit.runtimes import MissingToolchainError, is_installed, open_toolchain
from tests.runtimes.models import convolutions, save
from tests.runtimes.sshd import serving
from tests.support import parse, session

STAND_IN = Path(__file__).with_name("rockchip_stand_in")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("board"))


class Rock:
    def __init__(self, folder):
        self.folder, self.python = folder, folder / "python"
        self.model = save(convolutions("Relu"), folder / "model.onnx")
        (record := folder / "rknn_toolkit_lite2-2.5.0.dist-info").mkdir()
        (record / "METADATA").write_text("Name: rknn-toolkit-lite2\nVersion: 2.5.0\n")
        words = ["env", f"PYTHONPATH={STAND_IN}:{folder}", f"STAND_IN_BOARD={folder}", sys.executable]
        self.python.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        self.python.chmod(0o755)
        self.has()

    def has(self, **facts):
        usual = {"chip": "RK3588", "driver": "0.9.8", "library": "2.5.0", "gain": 1, "model": str(self.model)}
        (self.folder / "board.json").write_text(json.dumps(usual | facts))

    def run(self, *arguments):
        command = [self.python, "bundle/run.py", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder)


@pytest.fixture
def rock(tmp_path):
    if not is_installed("rknn"):
        pytest.skip("rknn is not installed")
    return Rock(tmp_path)


def test_validate_judges_the_boards_npu_and_never_the_simulator(rock, server):
    # The simulator would get this right.
    rock.has(gain=0.5, driver="0.8.2", library="1.5.2")
    result = graphfit.validate(rock.model, rock.model, "rk3588", device=server.url(python=rock.python))
    assert result.emulator is None and result.fixed.real.whole
    assert result.fixed.comparison.relative_error == pytest.approx(0.5, abs=0.01) and not result.passed
    assert result.versions["rknpu driver"] == "0.8.2"
    assert "driver is 0.8.2" in str(result.warnings) and "librknnrt.so is 1.5.2" in str(result.warnings)
    assert server.is_clean()


def test_bench_times_the_chosen_cores_beside_the_cpu(rock, server):
    url = server.url(python=rock.python)
    result = graphfit.bench(
        rock.model, "rk3588", device=url, options={"npu_cores": "0,1,2"}, runs=3, warmup=1
    )
    npu, cpu = result.measurements
    assert result.passed and not result.warnings, (result.failures, result.warnings)
    assert (npu.emulator, npu.placement.whole, npu.frames, cpu.frames) == (None, True, 3, 3)
    assert (rock.folder / "core mask").read_text() == "7"


def test_another_chip_is_refused_in_the_runtimes_words(rock, server):
    rock.has(chip="RK3576")
    with open_toolchain("rknn", device=server.url(python=rock.python)) as toolchain:
        placement = toolchain.place(rock.model)
    assert not placement.loads and "is for RK3588, but current platform is RK3576" in placement.error


def test_a_board_without_the_runtime_says_so(server):
    with pytest.raises(MissingToolchainError, match="There: pip install rknn-toolkit-lite2"):
        open_toolchain("rknn", device=server.url())
    with pytest.raises(graphfit.InputError, match="npu_cores=3"):
        open_toolchain("rknn", {"npu_cores": 3}, device=server.url())


def test_a_bundle_takes_bytes_and_normalises_them_once(rock):
    frames = graphfit.FrameSettings(mean="10,20,30", std="50,60,70")
    manifest = graphfit.build(rock.model, "rk3588", rock.folder / "bundle", frames=frames).manifest
    assert [manifest["inputs"][0][key] for key in ("dtype", "layout", "shape")] == [
        "uint8",
        "nhwc",
        [1, 8, 8, 3],
    ]
    assert manifest["error"]["measured_on"] == "the RKNN simulator"
    assert rock.run("--check").stdout.endswith("PASS\n")
    pixels = np.random.default_rng(1).integers(0, 256, (8, 8, 3), np.uint8)
    np.save(rock.folder / "picture.npy", pixels)
    assert rock.run("picture.npy", "-o", "out.npz").returncode == 0
    values = ((pixels - np.float32([10, 20, 30])) / np.float32([50, 60, 70])).transpose(2, 0, 1)[None]
    (want,) = session(convolutions("Relu")).run(None, {"x": values})
    np.testing.assert_allclose(np.load(rock.folder / "out.npz")["y"], want, atol=0.01)
    rock.has(gain=1.1)
    assert "FAIL: the outputs are wrong" in rock.run("--check").stdout
    rock.has(driver=None)
    assert "the accelerator was not used" in rock.run("--check").stderr


def test_data_makes_the_bundle_int8(rock):
    weights = np.random.default_rng(0).normal(size=(3, 3, 3, 3)).astype(np.float32)
    text = "(float[1,3,8,8] x) => (float[1,3,8,8] y) { a = Conv<pads=[1,1,1,1]>(x, w) y = Relu(a) }"
    save(parse(text, {"w": weights}), rock.model)
    np.save(rock.folder / "data.npy", np.random.default_rng(1).integers(0, 256, (32, 8, 8, 3), np.uint8))
    frames = graphfit.FrameSettings(normalize="signed")
    result = graphfit.build(
        rock.model, "rk3588", rock.folder / "bundle", data=rock.folder / "data.npy", frames=frames
    )
    assert result.passed, result.failures
    assert result.manifest["quantization"]["narrow_mac_share"] == 1
    assert b'"qnt_type":"int8"' in (rock.folder / "bundle" / "model.rknn").read_bytes()
    assert result.manifest["inputs"][0]["preprocessing"]["compiled_in"]["std"] == [127.5] * 3
