import json
import shutil
import subprocess
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphfit
from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.report.validate import render_validation
from graphfit.validation.compiled import build_warnings
from graphfit.validation.gate import Thresholds
from graphfit.validation.metrics import measure
from tests.runtimes.models import convolutions, save, tflite_convolutions, toolchain_or_skip
from tests.runtimes.models import graphfit as run_graphfit
from tests.support import parse


@pytest.fixture
def qnn():
    pytest.importorskip("onnxruntime_qnn")
    return "qnn-htp"


@pytest.fixture
def island(tmp_path):
    return save(convolutions(), tmp_path / "island.onnx")


def own_profile(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_text(f'schema = 1\nformat = "onnx"\nextends = "qnn-htp"\n{text}')
    return path


def test_the_real_placement_stands_beside_the_predicted_one(qnn, tmp_path):
    original = save(convolutions("Tanh", batch="N"), tmp_path / "original.onnx")
    fixed = save(convolutions("Tanh"), tmp_path / "fixed.onnx")
    done = run_graphfit("validate", original, fixed, "--target", qnn, "--strict", "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"], report["cpu_comparison"]["status"]) == (0, True, "same")
    for side, partitions in (("original", 0), ("fixed", 1)):
        assert report[side]["real"]["partitions"] == report[side]["predicted"]["partitions"] == partitions
    assert 0 < report["fixed"]["outputs"][0]["relative"] < 0.05  # float16: it was no run on the CPU.
    assert "qnn" in report["versions"]


def test_a_provider_that_silently_took_nothing_exits_1_and_says_why(qnn, tmp_path):
    dynamic = save(convolutions("Tanh", batch="N"), tmp_path / "dynamic.onnx")
    done = run_graphfit("validate", dynamic, dynamic, "--target", qnn)
    assert done.returncode == 1
    assert "the accelerator took nothing" in done.stdout
    assert "the toolchain says" in done.stdout


def test_less_than_predicted_fails_and_another_version_warns(qnn, island, tmp_path):
    profile = own_profile(
        tmp_path, '[ops.Softsign]\ninherit = false\n[toolchain]\nadapter = "ort-qnn"\nversion = "qnn 1.2"'
    )
    result = graphfit.validate(island, island, profile, run=False)
    assert "less than predicted: middle (Softsign)" in result.failures[0]
    assert any("is for qnn 1.2" in warning for warning in result.warnings)


def test_a_predicted_island_passes_unless_strict(qnn, island):
    assert graphfit.validate(island, island, qnn).passed
    assert (
        "no CPU fallback, and it is needed for middle"
        in graphfit.validate(island, island, qnn, strict=True).failures[0]
    )


def test_a_missing_toolchain_leaves_the_cpu_comparison_and_says_so(island, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFIT_RKNN_PYTHON", "/no/such/python")
    profile = own_profile(tmp_path, '[toolchain]\nadapter = "rknn"')
    result = graphfit.validate(island, island, profile)
    assert result.passed and not result.to_dict()["target_checked"]
    assert "only the CPU comparison ran" in result.warnings[0]
    assert "graphfit setup rknn" in render_validation(result)
    assert not graphfit.validate(island, island, profile, strict=True).passed


def test_a_slightly_wrong_model_fails_at_its_layer_unless_it_is_approximate(island, tmp_path):
    wrong = save(convolutions(gain=1.01), tmp_path / "wrong.onnx")
    result = graphfit.validate(island, wrong, "cpu")
    assert not result.passed
    assert result.first_divergence.layer == "last"
    assert graphfit.validate(island, wrong, "cpu", approximate=True).passed
    assert not graphfit.validate(island, wrong, "cpu", min_sqnr=50).passed


def test_the_gate_sees_a_wrong_scale_and_a_single_bad_value():
    want = np.linspace(1, 2, 10_000, dtype=np.float32)
    spiked = np.append(want[:-1], np.float32(2.5))
    assert "SQNR" in Thresholds().shortfall(measure("y", [(want, want * 2)]))
    assert Thresholds().shortfall(measure("y", [(want, spiked)])) is None
    assert "0.25 of its peak" in Thresholds(max_error=0.1).shortfall(measure("y", [(want, spiked)]))
    assert "top-1" in Thresholds(top1=1).shortfall(measure("y", [(want, np.append(want[:-1], want[0]))]))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_spoiled_scale_fails_the_gate_with_its_layer_named(tmp_path, form):
    from onnxruntime import quantization

    rng = np.random.default_rng(0)
    weights = {f"w{n}": rng.normal(0, 0.2, (8, 8, 3, 3)).astype(np.float32) for n in range(4)}
    layers = " ".join(
        f"[conv{n}] c{n} = Conv<pads=[1,1,1,1]>(r{n}, w{n}) r{n + 1} = Relu(c{n})" for n in range(4)
    )
    original = save(
        parse(f"(float[1,8,8,8] r0) => (float[1,8,8,8] r4) {{ {layers} }}", weights), tmp_path / "float.onnx"
    )
    samples = rng.uniform(0, 1, (4, 1, 8, 8, 8)).astype(np.float32)
    np.save(tmp_path / "data.npy", samples)

    class Reader(quantization.CalibrationDataReader):
        feeds = iter({"r0": sample} for sample in samples)

        def get_next(self):
            return next(self.feeds, None)

    path, unsigned = tmp_path / "int8.onnx", quantization.QuantType.QUInt8
    quantization.quantize_static(
        original, path, Reader(), quantization.QuantFormat[form], activation_type=unsigned
    )
    assert graphfit.validate(original, path, "cpu").passed
    model = onnx.load(path)
    (scale,) = (each for each in model.graph.initializer if each.name in ("r2_scale", "c1_scale"))
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) / np.float32(12), scale.name))
    result = graphfit.validate(original, save(model, path), "cpu", data=tmp_path / "data.npy")
    assert not result.passed
    assert result.first_divergence.layer.startswith("conv1")


def test_the_gate_for_tflite(tmp_path):
    original = save(tflite_convolutions(None), tmp_path / "float.tflite")
    good = save(tflite_convolutions(None, quantized=True), tmp_path / "good.tflite")
    spoiled = save(tflite_convolutions(None, quantized=True, middle_scale=0.001), tmp_path / "spoiled.tflite")
    assert graphfit.validate(original, good, "cpu").passed
    assert graphfit.validate(original, spoiled, "cpu").first_divergence.layer == "first"


def test_a_model_compiled_for_another_chip_or_sdk_is_flagged(island, tmp_path):
    compiled = tmp_path / "compiled.onnx"
    with toolchain_or_skip("ort-qnn") as toolchain:
        toolchain.run(island, [], options={"compile_to": str(compiled)})
    result = graphfit.validate(island, compiled, "qnn-htp")
    assert (result.passed, result.cpu, result.fixed.real.partitions) == (True, None, 2)
    assert result.fixed.comparison.outputs[0].cosine > 0.999
    chip, sdk = build_warnings(load(compiled), {"soc_model": "43"}, {"qnn": "2.0.0"})
    assert "soc_model 57, and the target has 43" in chip
    assert "the target has 2.0.0" in sdk


def test_velas_output_tells_which_npu_it_is_for(tmp_path):
    events, model = [], save(tflite_convolutions(None, quantized=True), tmp_path / "model.tflite")
    with toolchain_or_skip("vela", {"accelerator": "ethos-u65-512"}) as vela:
        vela.worker.call("execute", 60, events.append, model=str(model), options={}, feeds=[])
    (warning,) = build_warnings(load(events[0]["compiled"]), {"accelerator": "ethos-u55-128"}, {})
    assert "ethos-u65-512" in warning


IDLE_DELEGATE = """
static int prepare(void *context, void *delegate) { return 0; }
static void *delegate[8] = {0, (void *)prepare};
void *tflite_plugin_create_delegate(void *keys, void *values, unsigned long count, void *report) {
    return delegate;
}
void tflite_plugin_destroy_delegate(void *unused) {}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_delegate_that_loads_and_takes_nothing_fails(tmp_path):
    library, model = tmp_path / "libidle.so", save(tflite_convolutions(), tmp_path / "model.tflite")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=IDLE_DELEGATE, text=True, check=True
    )
    result = graphfit.validate(model, model, "imx8mp", delegate=str(library))
    assert "the accelerator took nothing" in result.failures[0]
    assert result.fixed.comparison.same


def test_what_fix_pins_splits_and_builds_in_is_validated(qnn, tmp_path):
    scaled = parse("(float[4] x, float k) => (float[4] y) { y = Mul(x, k) }")
    pinned = graphfit.fix(scaled, qnn, pin={"k": "3"}).model
    assert graphfit.validate(scaled, pinned, "cpu", pin={"k": "3"}).passed
    assert not graphfit.validate(scaled, pinned, "cpu", pin={"k": "4"}).passed

    detector = parse("(float[4] x) => (int64[1,?] y) { r = Relu(x) y = NonZero(r) }")
    graphfit.fix(detector, qnn, tmp_path / "head.onnx", split_tail=True)
    assert graphfit.validate(detector, tmp_path / "head.onnx", "cpu", tail=tmp_path / "head.tail.onnx").passed

    camera = graphfit.Preprocessing(normalize="imagenet", input_type="uint8")
    bytes_in = graphfit.fix(convolutions("Tanh"), qnn, preprocessing=camera).model
    result = graphfit.validate(convolutions("Tanh"), bytes_in, "cpu")
    assert result.passed and result.exact, result.failures


def test_models_in_memory_and_in_a_bundle(tmp_path):
    assert graphfit.validate(convolutions(), convolutions().SerializeToString(), "cpu").passed
    for name, gain in (("old", 1), ("new", 2)):
        with zipfile.ZipFile(tmp_path / f"{name}.task", "w") as bundle:
            bundle.writestr("same.tflite", tflite_convolutions())
            bundle.writestr("other.tflite", tflite_convolutions(gain=gain))
    result = graphfit.validate(tmp_path / "old.task", tmp_path / "new.task", "cpu")
    assert [member.passed for member in result.members] == [True, False]
    assert not result.passed
    assert result.fixed.model.endswith("new.task/other.tflite")


def test_bad_input(island, tmp_path):
    other = save(tflite_convolutions(), tmp_path / "model.tflite")
    for fixed, options, message in (
        (other, {}, "one format"),
        (tmp_path / "absent.onnx", {}, "absent.onnx"),
        (island, {"min_cosine": 98}, "--min-cosine"),
        (island, {"delegate": "libvx.so"}, "for TFLite"),
        (island, {"options": {"optimization": "max"}}, "give one of off"),
        (island, {"timeout": 0}, "--timeout"),
    ):
        with pytest.raises(InputError, match=message):
            graphfit.validate(island, fixed, "cpu", **options)
