import ast
import io
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from graphfit.commands.setup import setup
from graphfit.errors import InputError, ToolchainError
from graphfit.runtimes import settings
from graphfit.runtimes.adapters import environments
from graphfit.runtimes.devices import Device, parse_device
from graphfit.runtimes.worker import system, wire
from graphfit.targets.webgpu.adapters import DRIVER


@pytest.mark.parametrize(
    "array",
    [
        np.array(1.5, np.float16),
        np.zeros((0, 3), np.int8),
        np.arange(6).reshape(2, 3).T,
        np.array([True, False]),
        np.array([["é", ""]], dtype=object),
        np.array([1, 2], ml_dtypes.bfloat16),
    ],
)
def test_values_cross_the_wire_unchanged(array):
    stream = io.BytesIO()
    wire.send(stream, {"$": [array, b"\0"], 3: None})
    stream.seek(0)
    message = wire.receive(stream)
    got, data = message["$"]
    assert (got.dtype, got.shape, got.tolist()) == (array.dtype, array.shape, array.tolist())
    assert (data, message[3]) == (b"\0", None)
    with pytest.raises(EOFError):
        wire.receive(io.BytesIO(stream.getvalue()[:-1]))


def test_the_worker_needs_neither_graphfit_nor_a_recent_python():
    for path in Path(wire.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "graphfit" not in ast.unparse(node), path


def test_sensors_are_read_in_degrees_and_megahertz(tmp_path):
    files = {
        "class/thermal/thermal_zone0/temp": "61500\n",
        "class/thermal/thermal_zone1/temp": "",
        "class/thermal/thermal_zone2/temp": "-273000\n",
        "class/thermal/thermal_zone3/temp": "4100\n",
        "class/thermal/thermal_zone3/type": "vbat\n",
        "devices/system/cpu/cpufreq/policy4/scaling_cur_freq": "1800000\n",
        "class/devfreq/npu/max_freq": "1000000000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    expected = {"celsius": {"thermal_zone0": 61.5}, "mhz": {"policy4": 1800}, "limit_mhz": {"npu": 1000}}
    assert system.sensors(str(tmp_path)) == expected


@pytest.mark.parametrize(
    ("url", "device"),
    [
        ("local", Device()),
        (
            "ssh://pi@Board:2222?python=/opt/v/bin/python",
            Device("ssh", "Board", "pi", 2222, "/opt/v/bin/python"),
        ),
        ("ssh://[::1]", Device("ssh", "::1")),
        ("adb://", Device("adb")),
        ("adb://emulator-5554", Device("adb", "emulator-5554")),
    ],
)
def test_device_addresses(url, device):
    assert parse_device(url) == device


@pytest.mark.parametrize(
    "url", ["board", "ssh://", "ssh://-v", "ssh://a b", "ssh://a:x", "ssh://a?x=1", "adb://-d", "ssh://u:p@a"]
)
def test_bad_device_addresses(url):
    with pytest.raises(InputError, match="--device"):
        parse_device(url)


def test_setup_records_only_what_works(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFIT_HOME", str(tmp_path / "home"))
    for environment in environments().values():
        monkeypatch.delenv(environment.variable, raising=False)
    with pytest.raises(ToolchainError, match="rknn-toolkit2 is not installed"):
        setup("rknn", python=sys.executable)
    with pytest.raises(InputError, match="no Python interpreter"):
        setup("rknn", python=tmp_path)
    assert all("not set up" in each.problem for each in setup().environments)

    manifest = tmp_path / "driver.json"
    manifest.write_text('{"ICD": {"library_path": "./absent.so"}}')
    with pytest.raises(ToolchainError, match=r"driver\.json: .*driver"):
        setup("webgpu", driver=manifest)
    assert DRIVER.locate() is None


def test_setup_records_a_driver_that_compiles(tmp_path, monkeypatch):
    manifest = DRIVER.locate()
    if manifest is None:
        pytest.skip("no Vulkan driver is set up")
    monkeypatch.setenv("GRAPHFIT_HOME", str(tmp_path))
    monkeypatch.delenv("VK_ICD_FILENAMES", raising=False)
    assert setup("webgpu", driver=manifest).environments[0].problem is None
    assert DRIVER.locate() == manifest


def test_a_recorded_driver_reaches_the_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFIT_HOME", str(tmp_path))
    monkeypatch.delenv("VK_ICD_FILENAMES", raising=False)
    manifest = tmp_path / "driver.json"
    settings.record("webgpu", manifest)
    assert DRIVER.launch(DRIVER.locate())[1] == {"VK_ICD_FILENAMES": str(manifest)}
