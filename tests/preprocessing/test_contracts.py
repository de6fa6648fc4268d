import io
import json
import struct
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest

import graphfit
from graphfit import InputError
from graphfit.formats import load
from graphfit.formats.tflite import appended_files, metadata_entries, set_metadata_entry
from graphfit.preprocessing.contract import PRESETS, RAW, Contract, Normalization
from graphfit.preprocessing.discovery import discover
from graphfit.preprocessing.image_input import the_image_input
from graphfit.preprocessing.sources import hugging_face, tflite_metadata
from tests.preprocessing.pictures import MEAN, STD, built, nchw, onnx_model, pixels, run, tflite_model
from tests.support import written

OUTPUTS = [
    {
        "name": "y",
        "type": "detection",
        "shape": [1, 84, 8400],
        "dshape": [{"batch": 1}, {"num_features": 84}, {"num_boxes": 8400}],
        "decoder": "ultralytics",
        "encoding": "direct",
        "dtype": "float32",
    }
]
STEPS = {
    "normalization": "imagenet",
    "resize": "letterbox",
    "letterbox": {"pad": [0, 0, 0], "pad_space": "normalized"},
}
EDGEFIRST = {
    "schema_version": 2,
    "outputs": OUTPUTS,
    "input": {"shape": [1, 3, 6, 8], "preprocessing": STEPS},
}
HUGGING_FACE = {
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
    "resample": 3,
    "size": 8,
}
ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "channels": "3"}


def contract_of(source):
    model = load(source)
    return discover(model, the_image_input(model)).contract


def with_sidecar(folder, name, document):
    onnx.save(onnx_model(), folder / "m.onnx")
    (folder / name).write_text(json.dumps(document))
    return folder / "m.onnx"


def fixed_into(source, path, **settings):
    data, result = built(source, "nhwc", **settings)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return result.sidecars.write(path)


@pytest.mark.parametrize(
    ("name", "document"), [("edgefirst.json", EDGEFIRST), ("preprocessor_config.json", HUGGING_FACE)]
)
def test_a_sidecar_is_built_in_and_written_back(tmp_path, name, document):
    source, out = with_sidecar(tmp_path, name, document), tmp_path / "out" / "fixed.onnx"
    for _ in range(2):
        assert fixed_into(source, out, input_type="uint8") == []
    np.testing.assert_allclose(
        run(out.read_bytes(), pixels()), run(onnx_model(), nchw((pixels() - MEAN) / STD)), atol=1e-4
    )
    assert set(json.loads(out.with_name(name).read_text())) >= set(document)
    model = load(out)
    statements = discover(model, the_image_input(model)).statements
    assert any(statement.path for statement in statements)
    assert {statement.contract.normalization for statement in statements} == {RAW}


def test_the_originals_sidecar_is_never_overwritten(tmp_path):
    source = with_sidecar(tmp_path, "edgefirst.json", EDGEFIRST)
    (warning,) = fixed_into(source, tmp_path / "fixed.onnx", normalize="auto")
    assert "left as it was" in warning
    assert contract_of(source).normalization == PRESETS["imagenet"]
    assert contract_of(tmp_path / "fixed.onnx").normalization == RAW


@pytest.mark.parametrize("folder", [".", "out"])
def test_edgefirst_reads_what_is_written(tmp_path, folder):
    decoder = pytest.importorskip("edgefirst.decoder")
    out = tmp_path / folder / "fixed.onnx"
    fixed_into(with_sidecar(tmp_path, "edgefirst.json", EDGEFIRST), out, input_type="uint8")
    spec = decoder.resolve_model_config(out).preprocessing
    assert (spec.mean, spec.std, spec.size, spec.pad_space) == ((0, 0, 0), (1, 1, 1), (8, 6), "pixel")
    np.testing.assert_allclose(spec.pad, MEAN, atol=1e-3)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (
            {"do_rescale": True, "do_normalize": False, "image_mean": [0.5] * 3},
            {"normalization": PRESETS["unsigned"]},
        ),
        ({"image_mean": 0.5, "image_std": 0.5}, {"normalization": PRESETS["signed"]}),
        ({"rescale_factor": 1 / 127.5, "rescale_offset": True}, {"normalization": PRESETS["signed"]}),
        ({"do_rescale": False, "image_mean": 9, "image_std": 2}, {"normalization": Normalization.of(9, 2)}),
        ({"do_resize": True, "do_flip_channel_order": True}, {"color": "bgr"}),
        ({"do_resize": True, "crop_pct": 0.875, "size": {"shortest_edge": 224}}, {"crop_fraction": 0.875}),
        ({"do_resize": True, "do_center_crop": True, "size": 256, "crop_size": 192}, {"crop_fraction": 0.75}),
        ({"do_resize": True, "do_pad": True, "size": {"longest_edge": 1024}}, {"placement": "topleft"}),
        ({"do_resize": True, "resample": 3.0}, {"interpolation": "bicubic"}),
        ({"sampling_rate": 16000, "do_normalize": True}, {"normalization": None}),
    ],
)
def test_hugging_face_settings(document, expected):
    contract = hugging_face.read(document, "config")
    assert {name: getattr(contract, name) for name in expected} == expected


def test_ultralytics_metadata_is_read_in_both_formats():
    proto = onnx_model()
    onnx.helper.set_model_props(proto, ULTRALYTICS)
    file = io.BytesIO(tflite_model())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("temp_meta.txt", str(ULTRALYTICS))
    for source in (proto, file.getvalue()):
        contract = contract_of(source)
        assert (contract.normalization, contract.resize, contract.pad) == (
            PRESETS["unsigned"],
            "letterbox",
            (114,) * 3,
        )
        fixed, result = built(source, input_type="uint8", input_color="rgba")
        assert (contract_of(fixed).normalization, contract_of(fixed).resize) == (RAW, "letterbox")
        assert "Ultralytics" in result.warnings[0]
    assert "temp_meta.txt" in appended_files(load(fixed))


def metadata_buffer(mean, std):
    b = flatbuffers.Builder()

    def table(fields, tag=None):
        b.StartObject(8)
        for number, offset in fields.items():
            b.PrependUOffsetTRelativeSlot(number, offset, 0)
        b.PrependUint8Slot(0, tag or 0, 0)
        return b.EndObject()

    def listed(offset):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    options = table({n: b.CreateNumpyVector(np.array(v, "f")) for n, v in enumerate((mean, std))})
    tensor = table({4: listed(table({1: options}, tag=1))})
    b.Finish(table({3: listed(table({2: listed(tensor)}))}), b"M001")
    return bytes(b.Output())


def test_tflite_metadata_is_read_and_written_back():
    model = load(tflite_model())
    set_metadata_entry(model, "TFLITE_METADATA", metadata_buffer(MEAN, STD))
    source = written(model)
    assert contract_of(source).normalization == PRESETS["imagenet"]
    fixed, _ = built(source, input_type="uint8")
    assert metadata_entries(load(fixed))["TFLITE_METADATA"] == metadata_buffer([0] * 3, [1] * 3)


def test_damaged_tflite_metadata_is_named():
    assert tflite_metadata.read(metadata_buffer([0], [1]), 1, "m") == Contract()
    with pytest.raises(InputError, match="m is damaged"):
        tflite_metadata.read(struct.pack("<I", 9999), 0, "m")


@pytest.mark.parametrize(
    ("name", "document", "message"),
    [
        ("edgefirst.json", [], "expected a JSON object"),
        (
            "edgefirst.json",
            {"input": {"preprocessing": {"normalization": "imagnet"}}},
            "normalization.*imagenet",
        ),
        (
            "edgefirst.json",
            {"input": {"preprocessing": {"normalization": {"mean": [1]}}}},
            "normalization.std",
        ),
        ("edgefirst.json", {"input": {"preprocessing": 3}}, "input.preprocessing must be"),
        ("edgefirst.json", {"graphfit": {"schema": 2}}, "upgrade graphfit"),
        ("preprocessor_config.json", {"image_mean": [0.5], "image_std": [0]}, "image_std must be above 0"),
        ("preprocessor_config.json", {"do_rescale": "false"}, "true or false"),
    ],
)
def test_mistakes_name_the_file_and_the_entry(tmp_path, name, document, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        contract_of(with_sidecar(tmp_path, name, document))


def test_edgefirsts_validation_section_is_read_and_kept_true(tmp_path):
    document = {"validation": {"iou": 0.7, "normalization": "signed", "preprocessing": "letterbox"}}
    source, out = with_sidecar(tmp_path, "edgefirst.json", document), tmp_path / "out" / "fixed.onnx"
    assert contract_of(source) == Contract(PRESETS["signed"], resize="letterbox")
    fixed_into(source, out, input_type="uint8")
    np.testing.assert_allclose(
        run(out.read_bytes(), pixels()), run(onnx_model(), nchw(pixels() / 127.5 - 1)), atol=1e-4
    )
    written = json.loads(out.with_name("edgefirst.json").read_text())["validation"]
    assert written == {"iou": 0.7, "normalization": "raw", "preprocessing": "letterbox"}


def test_a_model_for_yuyv_frames_is_valid_but_takes_no_picture(tmp_path):
    source = with_sidecar(tmp_path, "edgefirst.json", {"input": {"cameraadaptor": "yuyv"}})
    (result,) = graphfit.lint(source, "qnn-htp").results
    assert not any("yuyv" in finding.message for finding in result.findings)
    assert graphfit.build(source, "nnapi", tmp_path / "bundle").manifest["inputs"][0]["preprocessing"] is None
    with pytest.raises(InputError, match="takes yuyv frames"):
        fixed_into(source, tmp_path / "fixed.onnx", input_type="uint8")
