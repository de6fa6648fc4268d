import json
import os
from itertools import pairwise

import numpy as np
import pytest

import graphfit
from graphfit.benchmarking.conclusions import recommend
from graphfit.benchmarking.result import Measurement
from graphfit.benchmarking.settings import Setting, parse_budget, parse_cores, parse_duration
from graphfit.benchmarking.statistics import paired_ratio
from graphfit.benchmarking.sustained import Sustained, Window
from graphfit.benchmarking.workload import make_workload
from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.preprocessing.feeds import load_data
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.runtimes import Placement
from graphfit.runtimes.worker.loop import Loop, Source
from graphfit.runtimes.worker.ort import OrtSession
from tests.runtimes.models import FEED, convolutions, save, tflite_convolutions
from tests.runtimes.models import graphfit as run_graphfit


@pytest.fixture
def model(tmp_path):
    return save(convolutions(), tmp_path / "a<b>|c.onnx")


def test_the_whole_report_in_every_form(model, tmp_path):
    files = {suffix: tmp_path / f"report.{suffix}" for suffix in ("md", "html", "json", "trace")}
    outputs = [
        word
        for suffix, path in files.items()
        for word in ("--trace" if suffix == "trace" else "--report", path)
    ]
    settings = [
        "--threads",
        1,
        "--mode",
        "sequential",
        "--mode",
        "pipelined",
        "--runs",
        40,
        "--duration",
        "0.4s",
    ]
    done = run_graphfit(
        "bench",
        model,
        "-t",
        "cpu",
        *settings,
        "--budget",
        "p95<10s",
        "--budget",
        "inference.p50<1us",
        *outputs,
    )
    assert done.returncode == 1, done.stderr
    assert "over the budget inference.p50<1us" in done.stdout

    report = json.loads(files["json"].read_text())
    assert [check["met"] for check in report["budgets"]] == [True, False] * 2
    assert len(report["differences"]) == 1
    for result in report["results"]:
        assert list(result["stages"]) == ["acquire", "preprocess", "inference", "postprocess", "total"]
        assert all(
            0 < each["p50_ms"] <= each["p90_ms"] <= each["p95_ms"] <= each["p99_ms"]
            for each in result["stages"].values()
        )
        assert (result["frames"], result["emulated"], result["inputs"]) == (
            40,
            False,
            {"x": "1x3x8x8 float32"},
        )
        assert (
            result["cold_start"]["load_ms"]
            and result["cached_start"]["load_ms"]
            and result["sustained"]["windows"]
        )
    assert "a\\<b\\>\\|c.onnx" in files["md"].read_text()
    assert files["html"].read_text().count("<svg") >= 3
    assert "<b>" not in files["html"].read_text()

    slices = [event for event in json.loads(files["trace"].read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(slices) == 2 * 40 * 4
    # Perfetto drops slices that overlap on one thread.
    for one, following in pairwise(sorted(slices, key=lambda event: (event["tid"], event["ts"]))):
        assert one["tid"] != following["tid"] or one["ts"] + one["dur"] <= following["ts"] + 1e-6
    # The two runs took turns.
    order = [event["pid"] for event in sorted(slices, key=lambda event: event["ts"])]
    assert sum(one != following for one, following in pairwise(order)) >= 10


def test_an_emulators_times_are_marked_and_an_unused_accelerator_fails(tmp_path):
    pytest.importorskip("onnxruntime_qnn")
    dynamic = save(convolutions("Tanh", batch="N"), tmp_path / "dynamic.onnx")
    result = graphfit.bench(dynamic, "qnn-htp", runs=2, threads=[1])
    assert "the accelerator took nothing" in result.failures[0]
    assert result.recommendation.choice == "CPU"
    assert [each["target"] for each in result.to_dict()["baselines"]] == ["cpu"]
    assert (result.results[0].emulator is not None) == (result.system["architecture"] == "x86_64")


def test_tflite_pinned_to_a_core(tmp_path):
    if not hasattr(os, "sched_getaffinity"):
        pytest.skip("this system cannot pin")
    path = save(tflite_convolutions(), tmp_path / "model.tflite")
    result = graphfit.bench(path.read_bytes(), "cpu", runs=5, cores=[str(min(os.sched_getaffinity(0)))])
    assert result.results[0].frames == 5
    with pytest.raises(graphfit.GraphfitError, match="the cores that can be used are"):
        graphfit.bench(path, "cpu", cores=["1023"])


@pytest.mark.parametrize("source", ["onnx", "int8", "nv12"])
def test_the_timed_preprocessing_computes_the_real_input(tmp_path, source):
    rng = np.random.default_rng(0)
    model = load(tflite_convolutions(None, quantized=True) if source == "int8" else convolutions())
    settings = FrameSettings(normalize="signed" if source == "int8" else "imagenet", model_color="bgr")
    if source == "nv12":
        pytest.importorskip("edgefirst.image")
        settings, data = FrameSettings(resize="letterbox"), tmp_path / "frame_32x16.nv12"
        data.write_bytes(np.full(32 * 16 * 3 // 2, 150, np.uint8).tobytes())
    else:
        data = tmp_path / "picture.npy"
        np.save(data, rng.integers(0, 256, (8, 8, 3), np.uint8))
    workload = make_workload(model, data, settings, can_resize=True)
    camera = Source({"feeds": workload.feeds, "image": workload.image})
    (want,) = load_data(model, data, settings).feeds
    inputs = {"x": np.zeros_like(want["x"])}
    camera.acquire()
    camera.preprocess(inputs)
    assert (camera.resizer is not None) == (source == "nv12")
    np.testing.assert_allclose(inputs["x"], want["x"], atol=0.01 if source == "nv12" else 0)


@pytest.mark.parametrize("pipelined", [False, True])
def test_the_reused_buffers_carry_each_frame_to_the_model(model, pipelined):
    session, feeds = OrtSession(model, {}), [FEED, {"x": -FEED["x"]}, {"x": FEED["x"] * 2}]
    loop, seen = Loop(session, {"feeds": feeds, "image": None, "pipelined": pipelined}), []
    loop.slots = [(inputs, lambda run=run: seen.append(run()[0].copy()) or []) for inputs, run in loop.slots]
    loop.measure(3, 60, lambda _rows: None)
    np.testing.assert_array_equal(seen, [session.run(feed)["y"] for feed in feeds])


def test_a_difference_is_real_only_beyond_the_noise():
    drifting = np.array([1, 3, 2, 5, 1, 4.0])
    assert not paired_ratio(drifting * 1.2, drifting).within_noise
    assert paired_ratio(drifting * 1.01, drifting).within_noise
    assert paired_ratio(drifting[::-1] * 1.2, drifting).within_noise
    assert paired_ratio([2], [1]).within_noise


@pytest.mark.parametrize(
    ("late_ms", "late_mhz", "late_limit", "verdict"),
    [
        (10, 2000, 2000, "no slowdown"),
        (10, 600, 2000, "no slowdown"),
        (14, 2000, 2000, "slowed"),
        (14, 1400, 2000, "THROTTLED"),
        (10, 1400, 1400, "THROTTLED"),
    ],
)
def test_throttling(late_ms, late_mhz, late_limit, verdict):
    states = [(10, 50, 2000, 2000)] * 4 + [(late_ms, 85, late_mhz, late_limit)] * 4
    run = Sustained(
        [
            Window(n, 100, ms, ms, {"soc": heat}, {"big": mhz}, {"big": limit})
            for n, (ms, heat, mhz, limit) in enumerate(states)
        ]
    )
    assert run.verdict.startswith(verdict)
    assert run.throttled == (verdict == "THROTTLED")


@pytest.mark.parametrize(
    ("route", "seconds", "emulator", "partitions", "choice"),
    [
        ("GPU", 0.5, None, 1, "GPU"),
        ("vendor", 0.5, None, 3, "vendor SDK"),
        ("NNAPI", 0.99, None, 1, "CPU"),
        ("vendor", 2, None, 1, "CPU"),
        ("vendor", 100, "an emulator", 1, "vendor SDK"),
        ("vendor", 0.01, "an emulator", 9, "CPU"),
    ],
)
def test_the_recommendation(route, seconds, emulator, partitions, choice):
    def timed(route, seconds, **facts):
        rounds = [np.array([[0, 0, 0, 0, seconds, seconds]])] * 3
        return Measurement(route, "m", route, Setting(), route, rounds=rounds, mac_share=1, **facts)

    advice = recommend(
        [
            timed(route, seconds, emulator=emulator, placement=Placement(True, partitions=partitions)),
            timed("CPU", 1),
        ]
    )
    assert (advice.choice, advice.measured) == (choice, emulator is None)


def test_settings_as_people_type_them():
    assert [parse_duration(text) for text in ("90", "1.5 min", "1m30s", 90.0)] == [90] * 4
    assert parse_cores("4-6, 0") == (0, 4, 5, 6)
    budget = parse_budget("Inference p99 <= 0.5 s")
    assert (budget.stage, budget.statistic, budget.is_met(500)) == ("inference", "p99", True)
    assert not parse_budget("p95<33ms").is_met(33)


@pytest.mark.parametrize(
    "options",
    [
        {"budgets": ["p95<33"]},
        {"budgets": ["infer.p50<1ms"]},
        {"duration": "10ms"},
        {"cores": ["7-4"]},
        {"threads": [0]},
        {"runs": 0},
        {"modes": ["fast"]},
    ],
)
def test_bad_settings(model, options):
    with pytest.raises(InputError, match="--"):
        graphfit.bench(model, "cpu", **options)


def test_a_size_that_sets_the_time_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="give it with --shape"):
        graphfit.bench(save(convolutions(size="S"), tmp_path / "model.onnx"), "cpu")
