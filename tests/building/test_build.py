"""Bundles are built with the real toolchains, and their scripts run where graphfit cannot be imported."""

import ast
import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.building.answers import stored_answers
from graphfit.building.assembly import assemble
from graphfit.building.packagers import PACKAGERS
from graphfit.building.script.pictures import fitted
from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder
from graphfit.preprocessing.contract import Contract
from graphfit.preprocessing.fitting import fit
from graphfit.preprocessing.frames import picture
from graphfit.runtimes import is_installed
from graphfit.runtimes.tflite_verdicts import operators
from graphfit.targets.webgpu.adapters import DRIVER
from tests.cli_support import cli
from tests.runtimes.models import convolutions, save, tflite_convolutions
from tests.support import parse

NO_GRAPHFIT = "import sys; sys.modules['graphfit'] = sys.modules['onnx'] = None\n"
NO_XNNPACK = """
from ai_edge_litert import interpreter as litert
Real, plain = litert.Interpreter, litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
litert.Interpreter = lambda **given: Real(**{**given, "experimental_op_resolver_type": plain})
"""


def run_script(folder, *arguments, before=""):
    start = "import runpy; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-I", "-c", f"{NO_GRAPHFIT}{before}\n{start}", folder / "run.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder.parent)


def built(model, target, folder, *flags, adapter=None):
    if adapter and not is_installed(adapter):
        pytest.skip(f"{adapter} is not installed")
    path = save(model, folder / f"m.{'tflite' if isinstance(model, bytes) else 'onnx'}")
    done = cli("build", path, "--target", target, "-o", folder / "bundle", *flags)
    assert done.code == 0, done.out + done.err
    return folder / "bundle", json.loads((folder / "bundle" / "manifest.json").read_text())


def island():
    return tflite_convolutions("LOG_SOFTMAX")


def test_an_xnnpack_bundle_checks_itself_and_notices_the_cpu(tmp_path):
    folder, manifest = built(tflite_convolutions("RELU"), "xnnpack", tmp_path)
    assert manifest["placement"] == {"source": "toolchain", "partitions": 1, "cpu": []}
    assert manifest["error"]["outputs"][0]["relative"] < 1e-4
    for name, digest in manifest["files"].items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest
    assert run_script(folder, "--check").stdout.endswith("PASS\n")
    lost = run_script(folder, "--check", before=NO_XNNPACK)
    assert lost.returncode == 1 and "the accelerator was not used" in lost.stderr


def test_the_check_catches_wrong_outputs_and_a_damaged_copy(tmp_path):
    folder, manifest = built(tflite_convolutions("RELU"), "xnnpack", tmp_path)
    other = tflite_convolutions("RELU", gain=1.05)
    (folder / "model.tflite").write_bytes(other)
    assert "is not the file that was built" in run_script(folder, "--check").stderr
    manifest["files"]["model.tflite"] = hashlib.sha256(other).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    done = run_script(folder, "--check")
    assert done.returncode == 1 and "WRONG: 'last'" in done.stdout


def test_large_boxes_do_not_hide_wrong_scores_from_the_check(tmp_path):
    def detector(score):
        builder = ModelBuilder()
        x = builder.input("x", (1, 2, 8), "float32")
        parts = [builder.op("MUL", x, builder.constant(np.array([gain]), "float32")) for gain in (640, score)]
        return builder.to_bytes(builder.op("CONCATENATION", *parts, axis=1))

    folder, manifest = built(detector(1), "xnnpack", tmp_path)
    (folder / "model.tflite").write_bytes(detector(0.5))
    (folder / "manifest.json").write_text(json.dumps({**manifest, "files": {}}))
    assert run_script(folder, "--check").returncode == 1


def test_a_large_measured_error_does_not_let_anything_pass():
    outputs = load(convolutions().SerializeToString()).graph.outputs
    want = np.ones((1, 3, 8, 8), np.float32)
    tolerances = [
        stored_answers("y", outputs, [want], [want + error])["y0_tolerance"] for error in (0.01, 0.2)
    ]
    assert tolerances == pytest.approx([0.04, 0.3], rel=1e-3)


def test_a_qnn_bundle_is_a_context_that_runs_only_on_the_htp(tmp_path):
    save(parse("(float[1,3,8,8] y) => (int64[4,N] z) { z = NonZero(y) }"), tmp_path / "m.tail.onnx")
    folder, manifest = built(convolutions("Relu"), "qnn-htp", tmp_path, adapter="ort-qnn")
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["EPContext"]
    assert manifest["chip"] == "SM8650" and manifest["toolchain"]["versions"]["qnn"]
    assert 0 < manifest["error"]["outputs"][0]["relative"] < 0.01
    done = run_script(folder, "--check")
    assert done.returncode == 0 and "emulated" in done.stderr and "ok: 'z'" in done.stdout, done.stderr
    no_plugin = run_script(folder, "--check", before="sys.modules['onnxruntime_qnn'] = None")
    no_backend = run_script(folder, "--check", "--option", f"backend_path={tmp_path}/libQnnHtp.so")
    for lost in (no_plugin, no_backend):
        assert lost.returncode == 1 and "the accelerator was not used" in lost.stderr


@pytest.mark.parametrize(
    ("target", "adapter", "operator", "chip"),
    [
        ("ethos-u65", "vela", "ethos-u", "ethos-u65-256"),
        ("qnn-htp", "litert-qualcomm", "DISPATCH_OP", "SM8650"),
    ],
)
def test_a_compiled_tflite_bundle_needs_its_npu(tmp_path, target, adapter, operator, chip):
    folder, manifest = built(tflite_convolutions(None, quantized=True), target, tmp_path, adapter=adapter)
    assert [each.custom for each in operators((folder / "model.tflite").read_bytes())] == [operator]
    assert manifest["chip"] == chip and manifest["error"] is None
    assert manifest["outputs"][0]["scale"] == pytest.approx(0.015)
    done = run_script(folder, "--check")
    assert done.returncode == 1 and "the accelerator was not used" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr


def test_a_target_that_compiles_on_the_device_gets_the_model_and_a_prediction(tmp_path):
    folder, manifest = built(convolutions("Relu", batch="N"), "nnapi", tmp_path, "--dim", "N=1")
    assert manifest["placement"]["source"] == "predicted" and manifest["error"] is None
    assert onnx.load(folder / "model.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    assert "has no NnapiExecutionProvider" in run_script(folder, "--check").stderr


def test_a_model_that_does_not_fit_is_refused_unless_allowed(tmp_path):
    done = cli("build", save(island(), tmp_path / "m.tflite"), "-t", "xnnpack", "-o", tmp_path / "bundle")
    assert done.code == 1 and "2 partitions" in done.out and "--allow-cpu" in done.out
    assert os.listdir(tmp_path) == ["m.tflite"]
    folder, manifest = built(island(), "xnnpack", tmp_path, "--allow-cpu")
    assert [node["op"] for node in manifest["placement"]["cpu"]] == ["LOG_SOFTMAX"]
    assert run_script(folder, "--check").returncode == 0


def test_a_model_that_the_accelerator_takes_nothing_of_is_never_built(tmp_path):
    result = graphfit.build(tflite_convolutions(None), "imx95", tmp_path / "bundle", allow_cpu=True)
    assert "took nothing" in result.failures[0] and not os.listdir(tmp_path)


def test_answers_that_a_dead_accelerator_would_give_are_pointed_out(tmp_path):
    result = graphfit.build(tflite_convolutions(None, gain=0), "xnnpack", tmp_path / "bundle")
    assert any("--check says little" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("model", "adapter"),
    [(convolutions("Relu"), "ort-webgpu"), (tflite_convolutions("TANH"), "litert-webgpu")],
    ids=["onnx", "tflite"],
)
def test_a_webgpu_bundle_runs_where_there_is_a_driver(tmp_path, monkeypatch, model, adapter):
    folder, manifest = built(model, "webgpu", tmp_path, adapter=adapter)
    if manifest["error"] is None:
        pytest.skip("there is no Vulkan driver")
    _, variables = DRIVER.launch(DRIVER.locate())
    for name, value in {**variables, "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}.items():
        monkeypatch.setenv(name.replace("GRAPHFIT_PRELOAD", "LD_PRELOAD"), value)
    done = run_script(folder, "--check")
    assert done.returncode == 0, done.stderr
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "absent.json"))
    assert run_script(folder, "--check").returncode


def test_the_script_applies_the_contract_to_a_picture(tmp_path):
    builder = ModelBuilder()
    model = builder.to_bytes(builder.op("NEG", builder.input("x", (1, 4, 4, 3), "float32"), name="file"))
    flags = "--mean", "10,20,30", "--std", "2,4,5", "--model-color", "bgr", "--pad", "0"
    folder, _ = built(model, "xnnpack", tmp_path, *flags)
    np.save(tmp_path / "wide.npy", np.full((4, 8, 3), (110, 120, 130), np.uint8))
    assert run_script(folder, "wide.npy", "-o", "out.npz").returncode == 0
    column = -np.load(tmp_path / "out.npz")["file"][0, :, 0]
    assert column.tolist() == [[-6, -5, -5], [20, 25, 50], [20, 25, 50], [-6, -5, -5]]


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("shape", [(90, 161), (21, 13)])
def test_the_script_resizes_as_calibration_did(resize, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    (want,) = fit(picture("p", pixels), (32, 24), Contract(resize=resize), graphfit.FrameSettings())
    steps = {"resize": resize, "crop_fraction": 1, "interpolation": "bilinear", "centred": True, "pad": 114}
    # At a crop's edge, the library also reads the pixel beyond.
    inside = np.s_[1:-1, 1:-1] if resize == "crop" else np.s_[:]
    assert np.abs(fitted(pixels, 32, 24, steps) - want)[inside].max() <= 1


def test_a_split_tail_is_found_and_run(tmp_path):
    head, tail = ModelBuilder(), ModelBuilder()
    save(
        head.to_bytes(head.op("RELU", head.input("x", (1, 6), "float32"), name="cut")), tmp_path / "b.tflite"
    )
    sums = tail.op(
        "CUMSUM", tail.input("cut", (1, 6), "float32"), tail.constant(np.array(1), "int32"), name="y"
    )
    save(tail.to_bytes(sums), tmp_path / "b.tail.tflite")
    assert graphfit.build(tmp_path / "b.tflite", "xnnpack", tmp_path / "bundle").manifest["tail"]
    np.save(tmp_path / "x.npy", np.array([[-1, 1, 2, -3, 4, 0]], np.float32))
    assert run_script(tmp_path / "bundle", "x.npy", "-o", "out.npz").returncode == 0
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [[0, 1, 3, 3, 7, 7]]
    assert "ok: 'y'" in run_script(tmp_path / "bundle", "--check").stdout


def test_names_stay_text(tmp_path):
    builder, name = ModelBuilder(), '"""\n\x1b[2J{0}\\'
    model = builder.to_bytes(builder.op("RELU", builder.input(name, (1, 4), "float32"), name=name * 2))
    folder, manifest = built(model, "xnnpack", tmp_path)
    done = run_script(folder, "--check")
    assert manifest["inputs"][0]["name"] == name and done.returncode == 0 and "\x1b" not in done.stdout


def test_only_a_bundle_is_replaced_and_nothing_is_lost(tmp_path):
    folder, _ = built(tflite_convolutions("RELU"), "xnnpack", tmp_path)
    (folder / "notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert not graphfit.build(island(), "xnnpack", folder).passed
    assert "reads that file" in cli("build", folder / "model.tflite", "-t", "xnnpack", "-o", folder).err
    assert "other files" in cli("build", tmp_path / "m.tflite", "-t", "xnnpack", "-o", tmp_path).err
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert graphfit.build(tflite_convolutions("ABS"), "xnnpack", folder).passed
    assert (folder / "notes.txt").read_text() == "mine"
    assert (folder / "model.tflite").read_bytes() != before["model.tflite"]
    assert sorted(os.listdir(tmp_path)) == ["bundle", "m.tflite"]


@pytest.mark.parametrize("script", sorted({each.script for each in PACKAGERS.entries().values()}))
def test_each_script_is_whole_and_suits_an_old_board(script):
    source = assemble(script, "tflite" if script.split(":")[0].endswith("delegate") else "onnx")
    tree = ast.parse(source, feature_version=(3, 8))
    functions = [each.name for each in tree.body if isinstance(each, ast.FunctionDef)]
    assert "graphfit" not in source and len(set(functions)) == len(functions)
    assert script.split(":")[1] in functions
