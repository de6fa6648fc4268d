"""Against a stand-in for adb and the stock benchmark programs. None of this has run on a phone."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import graphfit
from graphfit.profiles import load_profile
from graphfit.progress import listening
from graphfit.runtimes import DeviceError, MissingToolchainError, adb, open_toolchain
from tests.runtimes.models import convolutions, save, tflite_convolutions

PHONE = "adb://phone"
HTP = [f"libQnn{name}.so" for name in ("Htp", "System", "HtpPrepare", "HtpV73Stub", "HtpV73Skel")]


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
    if toybox := shutil.which("toybox"):  # Android's own commands.
        for name in ("timeout", "taskset", "grep", "ls", "sha256sum", "date", "which", "rm", "cat"):
            (tools / name).symlink_to(toybox)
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

    model = save(tflite_convolutions(None), tmp_path / "model.tflite")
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


@pytest.mark.parametrize(
    ("target", "partitions", "cpu"),
    [("tflite-gpu", 1, ["middle", "last"]), ("xnnpack", 2, ["middle"]), ("nnapi", 2, ["middle"])],
)
def test_a_delegate_is_placed_whether_or_not_its_partitions_have_rows(
    phone, tmp_path, target, partitions, cpu
):
    model = save(tflite_convolutions(), tmp_path / "model.tflite")
    result = graphfit.bench(model, target, device=PHONE, runs=3)
    measured, baseline = result.measurements
    assert (measured.placement.partitions, [node.name for node in measured.placement.cpu]) == (
        partitions,
        cpu,
    )
    assert baseline.stages["inference"].p50_ms == pytest.approx(4 if target == "xnnpack" else 8)


def test_nnapis_delegate_is_held_to_the_profiles_partitions_and_to_strict(phone, tmp_path):
    model = save(tflite_convolutions(), tmp_path / "model.tflite")
    result = graphfit.validate(model, model, "nnapi", device=PHONE, strict=True)
    assert "--strict allows no CPU fallback" in result.failures[0]
    most = load_profile("nnapi", "tflite").partitioning.max_partitions
    flags = {f"--max_delegated_partitions={most}", "--require_full_delegation=true"}
    assert flags <= set(calls(phone, "benchmark_model")[0])


def push(phone, *names):
    for name in names:
        (phone / name).touch()


@pytest.mark.parametrize("form", ["built with QNN", "libonnxruntime_providers_qnn.so"])
def test_a_snapdragon_is_asked_for_its_chip_and_runs_in_a_burst(phone, model, form):
    push(phone, *HTP, form)
    result = graphfit.bench(model, "qnn-htp", device=PHONE, runs=2, baseline=False)
    (measured,) = result.results
    assert (result.passed, measured.placement.partitions, measured.emulator) == (True, 2, None)
    assert any("for another: give --target sm8550" in each for each in result.warnings)
    call = " ".join(calls(phone, "onnxruntime_perf_test")[0])
    assert "htp_performance_mode|burst" in call and "htp_arch" not in call
    assert ("--plugin_ep_libs" in call, "-e qnn" in call) == (form.endswith(".so"), not form.endswith(".so"))


def test_what_a_snapdragon_lacks_is_named(phone, model):
    push(phone, *HTP[:-1], "libQnnHtpV75Skel.so")
    with pytest.raises(MissingToolchainError, match=r"\(SM8550\) lacks libQnnHtpV73Skel.so: adb push"):
        open_toolchain("ort-qnn", device=PHONE)
    push(phone, *HTP)
    with pytest.raises(MissingToolchainError, match=r"lacks libQnnTFLiteDelegate\.so:"):
        open_toolchain("litert-qualcomm", device=PHONE)
    with pytest.raises(MissingToolchainError, match=r"not supported in this build.*library=PATH"):
        graphfit.bench(model, "qnn-htp", device=PHONE)
    push(phone, "built with QNN", "no driver")
    assert "QNN SetupBackend failed" in graphfit.validate(model, model, "qnn-htp", device=PHONE).failures[0]


def test_tflite_reaches_the_htp_through_qualcomms_delegate(phone, tmp_path):
    push(phone, *HTP, "libQnnTFLiteDelegate.so")
    model = save(tflite_convolutions(None), tmp_path / "model.tflite")
    result = graphfit.bench(model, "qnn-htp", device=PHONE, runs=3, baseline=False)
    assert result.passed and result.results[0].placement.whole
    call = " ".join(calls(phone, "benchmark_model")[0])
    assert "htp_performance_mode:2" in call and "soc_model" not in call


def test_a_phones_batteries_and_idle_zones_are_no_temperatures(phone, monkeypatch):
    for number, (kind, value) in enumerate([("cpu-1-0", 61500), ("vbat", 4100), ("mmw0", -273000)]):
        (zone := phone / f"class/thermal/thermal_zone{number}").mkdir(parents=True)
        (zone / "type").write_text(f"{kind}\n")
        (zone / "temp").write_text(f"{value}\n")
    monkeypatch.setattr(adb, "SYS", str(phone))
    with open_toolchain("litert-cpu", device=PHONE) as toolchain:
        assert toolchain.adb.sensors()["celsius"] == {"thermal_zone0": 61.5}
