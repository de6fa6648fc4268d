"""VeriSilicon's compiler and simulator. The delegate is found if it is on the library path."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import graphfit
from graphfit.errors import ToolchainError
from graphfit.formats.tflite.builder import ModelBuilder
from graphfit.profiles import load_profile
from graphfit.runtimes import is_installed, targets
from graphfit.runtimes.devices import LOCAL, parse_device
from graphfit.runtimes.model_files import ModelFiles
from graphfit.targets.verisilicon.environment import ARCHIVE, COMPILER, SIMULATOR, _creator
from graphfit.targets.verisilicon.operations import read_placement
from graphfit.targets.verisilicon.worker import AGAIN
from tests.runtimes.models import save, tflite_convolutions, toolchain_or_skip
from tests.simulate.test_engines import layer

DELEGATE = {"path": "libvx_delegate.so"}


def operation(index, name, engine, source, result, cycles):
    """One entry of the simulator's log, less the lines that are not read."""
    sizes = zip(("OrigIn", "Out"), (source, result), strict=True)
    return "\n".join(
        [
            "**********Show Perf********",
            f"layer_id:{index} layer_name:Layer",
            f"operation_id:0 operation_name:VXNNE_OPERATOR_{name}"
            f" operation_target:VXNNE_OPERATION_TARGET_{engine}",
            *(
                f"{side}Image{axis}: {size}"
                for side, dims in sizes
                for axis, size in zip("XYZ", dims, strict=True)
            ),
            f"CycleCount: {cycles}",
            "**********Show Perf End********\n",
        ]
    )


def test_engines_and_cycles_are_read_from_the_last_try():
    image = (8, 8, 3)
    log = operation(0, "CONVERT_FORMAT", "SH", (192, 1, 1), (192, 1, 1), 600)
    log += operation(1, "CONVOLUTION", "SH", image, (3, 64, 1), 500)
    log += operation(1, "CONVOLUTION", "SH", (3, 64, 1), image, 500)
    log += "ArchModelVersion: 1\n" + operation(1, "CONVOLUTION", "NN", image, image, 1200)
    verdict = {"plan": [3, 1, 4], "log": f"{log}{AGAIN}\n{log}"}
    placement = read_placement(verdict, ModelFiles(tflite_convolutions(), "tflite"))
    assert {node.name: node.engine for node in placement.accelerator} == {"first": "shader", "last": "NN"}
    assert (placement.partitions, placement.cycles) == (2, 2800)


@pytest.mark.parametrize(
    ("installed", "device", "delegate", "adapter"),
    [
        ({"acuitylite"}, LOCAL, None, "acuitylite"),
        ({"acuitylite"}, LOCAL, "libmine.so", "vx-delegate"),
        ({"acuitylite"}, parse_device("ssh://board"), None, "vx-delegate"),
        ({"acuitylite", "vx-delegate"}, LOCAL, None, "vx-delegate"),
        (set(), LOCAL, None, "vx-delegate"),
    ],
)
def test_the_compiler_stands_in_only_for_a_missing_delegate(
    installed, device, delegate, adapter, monkeypatch
):
    monkeypatch.setattr(targets, "is_installed", lambda name, options: name in installed)
    runtime = targets.runtime_of(load_profile("a311d"), device, delegate)
    assert (runtime.adapter, runtime.options["chip"]) == (adapter, "VIPNANOQI_PID0X88")


def test_a_damaged_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFIT_HOME", str(tmp_path / "home"))
    (tmp_path / ARCHIVE).parent.mkdir(parents=True)
    (tmp_path / ARCHIVE).write_text("no archive")
    with pytest.raises(ToolchainError, match=r"vsi_sdk\.tar\.gz: cannot unpack"):
        SIMULATOR.launch(str(tmp_path / "bin" / "python"))


def reshaped_by_its_shape(packs=True):
    builder = ModelBuilder()
    x = builder.op("TANH", builder.input("x", (1, 4, 4, 8)))
    bounds = (np.array([each], np.int32) for each in (0, 1, 1))
    shape = builder.op("SHAPE", x, dtype="int32")
    batch = builder.op("STRIDED_SLICE", shape, *bounds, shrink_axis_mask=int(packs))
    if packs:
        sizes = builder.op("PACK", batch, np.int32(16), np.int32(8), axis=0, values_count=3)
    else:
        sizes = builder.op("CONCATENATION", batch, np.array([16, 8], np.int32), axis=0)
    return builder.to_bytes(builder.op("RESHAPE", x, sizes, result_shape=(1, 16, 8)))


def test_a_size_that_litert_settles_before_it_delegates_is_no_failure():
    assert graphfit.lint(reshaped_by_its_shape(packs=False), "a311d", config=False).results[0].loads
    if is_installed("vx-delegate", DELEGATE):
        with toolchain_or_skip("vx-delegate", DELEGATE) as toolchain:
            assert toolchain.place(reshaped_by_its_shape(packs=False)).loads


def padded_after_dense():
    builder = ModelBuilder()
    operands = builder.input("x", (1, 6, 8)), np.ones((4, 8), np.float32), np.ones(4, np.float32)
    y = builder.op("FULLY_CONNECTED", *operands, keep_num_dims=True, fused_activation_function="RELU")
    return builder.to_bytes(builder.op("PAD", y, np.array([[0, 0], [0, 1], [0, 0]], np.int32)))


@pytest.mark.parametrize(
    ("make", "cause"), [(reshaped_by_its_shape, "reverse"), (padded_after_dense, "axes")]
)
def test_what_the_driver_fails_on_is_foreseen_and_cured(make, cause, tmp_path):
    result = graphfit.fix(make(), "a311d", tmp_path / "fixed.tflite", config=False).to_dict()
    assert not result["before"]["loads"]
    assert any(cause in finding["message"] for finding in result["before"]["findings"])
    assert (result["after"]["loads"], result["after"]["partitions"], result["verified"]) == (True, 1, True)
    if is_installed("vx-delegate", DELEGATE):
        with toolchain_or_skip("vx-delegate", DELEGATE) as toolchain:
            assert not toolchain.place(make()).loads
            assert toolchain.place(tmp_path / "fixed.tflite").whole


def test_the_delegate_gives_engines_and_outputs_on_the_simulator(tmp_path):
    with toolchain_or_skip("vx-delegate", DELEGATE) as toolchain:
        placements = [toolchain.place(layer(scales)) for scales in ([0.004], [0.004] * 8)]
    assert [each.accelerator[0].engine for each in placements] == ["NN", "shader"]
    model = save(layer(), tmp_path / "model.tflite")
    result = graphfit.validate(model, model, "imx8mp", delegate=DELEGATE["path"])
    assert result.passed
    assert result.fixed.comparison.outputs[0].max_abs < 0.031


def test_a_network_binary_is_built_and_gives_the_stored_answers(tmp_path, monkeypatch):
    toolchain_or_skip("acuitylite").close()
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    assert graphfit.build(save(layer(), tmp_path / "model.tflite"), "a311d", tmp_path / "bundle").passed
    manifest = json.loads((tmp_path / "bundle" / "manifest.json").read_text())
    assert manifest["model"] == "model.nb"
    simulator = {
        **os.environ,
        **COMPILER.launch(COMPILER.locate())[1],
        "VSIMULATOR_CONFIG": "VIPNANOQI_PID0X88",
    }
    check = [sys.executable, tmp_path / "bundle" / "run.py", "--check"]
    assert "PASS" in subprocess.run(check, env=simulator, capture_output=True, text=True, timeout=300).stdout


def test_an_installed_python_is_used_before_one_that_uv_would_download(tmp_path, monkeypatch):
    for name in ("uv", "python3.10"):
        (tmp_path / name).write_text("#!/bin/sh\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    assert _creator()[0] == str(tmp_path / "python3.10")
    (tmp_path / "python3.10").unlink()
    assert _creator()[0] == str(tmp_path / "uv")
