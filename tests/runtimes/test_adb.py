"""Against a stand-in for adb and the stock benchmark programs. None of this has run on a phone."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

import graphfit
from graphfit.progress import listening
from graphfit.runtimes import DeviceError, MissingToolchainError, adb, open_toolchain
from tests.runtimes.models import convolutions, save, tflite_convolutions

PHONE = "adb://phone"


@pytest.fixture
def phone(tmp_path, monkeypatch):
    folder, tools = tmp_path / "phone", tmp_path / "bin"
    script = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("android_stand_in.py"))])
    for place, names in (
        (tools, ("adb", "getprop", "logcat")),
        (folder, ("onnxruntime_perf_test", "benchmark_model")),
    ):
        place.mkdir()
        for name in names:
            (place / name).write_text(f'#!/bin/sh\nexec {script} {name} "$@"\n')
            (place / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_PHONE", str(folder))
    monkeypatch.setattr(adb, "SCRATCH", str(folder))
    return folder


@pytest.fixture
def model(tmp_path):
    return save(convolutions(), tmp_path / "it's a $model.onnx")


def calls(phone, program):
    return [
        call for call in map(json.loads, (phone / "calls").read_text().splitlines()) if call[0] == program
    ]


def test_nnapi_is_timed_against_the_cpu_and_the_phone_is_left_clean(phone, model):
    result = graphfit.bench(model, "nnapi", device=PHONE, runs=2, budgets=["p95<3ms"])
    (measured,) = result.results
    assert result.passed, result.failures
    assert (measured.placement.partitions, measured.placement.cpu[0].name) == (2, "middle")
    assert list(measured.stages) == ["inference"]
    assert measured.stages["inference"].p50_ms == pytest.approx(2)
    assert (measured.cold_start.load_ms, measured.peak_memory_bytes) == (250, 50 * 2**20)
    assert (result.recommendation.choice, result.system["os"]) == ("NNAPI", "Android 14")
    assert not list(phone.glob("graphfit-*"))
    assert "$model" not in (phone / "calls").read_text()


def test_a_provider_that_silently_took_nothing_fails(phone, model):
    (phone / "no driver").touch()
    result = graphfit.validate(model, model, "nnapi", device=PHONE)
    assert "the accelerator took nothing" in result.failures[0]


def test_strict_also_disables_nnapis_own_cpu_device(phone, model):
    result = graphfit.validate(model, model, "nnapi", device=PHONE, strict=True)
    assert "middle (Softsign)" in result.failures[0]
    assert "NNAPI_FLAG_CPU_DISABLED" in calls(phone, "onnxruntime_perf_test")[0]


def test_a_tflite_delegate_is_timed_until_the_phone_is_unplugged(phone, tmp_path):
    def listener(activity, _done, _total):
        if activity.startswith("Round 2"):
            (phone / "unplugged").touch()

    model = save(tflite_convolutions(), tmp_path / "model.tflite")
    with listening(listener):
        result = graphfit.bench(model, "tflite-gpu", device=PHONE, runs=30, baseline=False)
    (measured,) = result.results
    assert "not found" in result.error
    assert measured.placement.whole
    stage = measured.stages["inference"]
    assert (stage.min_ms, stage.p50_ms, stage.max_ms) == pytest.approx((3, 4, 5))
    assert "--use_xnnpack=false" in calls(phone, "benchmark_model")[0]


def test_a_missing_phone_or_program_is_named(phone):
    with pytest.raises(DeviceError, match="device 'other' not found"):
        open_toolchain("ort-cpu", device="adb://other")
    (phone / "benchmark_model").unlink()
    with pytest.raises(MissingToolchainError, match="adb push benchmark_model"):
        open_toolchain("litert-cpu", device=PHONE)
