"""The whole of `fix` on TFLite models, with the shipped profiles."""

import zipfile

import numpy as np

import graphfit
from examples.ethos_u import classifier
from graphfit.formats import load, tflite
from graphfit.formats.tflite.archive import bundle_models
from graphfit.formats.tflite.writer import to_bytes
from graphfit.rewrite.catalogue import built_in_rules, chosen
from graphfit.rewrite.former_names import FORMER_NAMES
from tests.tflite.litert import Case, assert_same, run


def test_islands_go_exactly_and_everything_else_stays():
    model = load(classifier())
    tflite.set_metadata_entry(model, "notes", b"kept")
    tflite.appended_files(model)["labels.txt"] = b"cat"
    result = graphfit.fix(to_bytes(model), "ethos-u65", config=False)
    assert (result.before.partitions, result.after.partitions, result.verified) == (3, 1, True)
    assert_same(classifier(), result.model)
    fixed = load(result.model)
    assert (tflite.metadata_entries(fixed), tflite.appended_files(fixed)) == (
        {"notes": b"kept"},
        {"labels.txt": b"cat"},
    )
    assert tflite.signatures(fixed)[0][1] == tflite.signatures(model)[0][1]
    assert graphfit.fix(result.model, "ethos-u65", config=False).model == result.model


def test_the_models_of_a_bundle_are_fixed(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.task", "w") as bundle:
        bundle.writestr("classifier.tflite", classifier())
    graphfit.fix(tmp_path / "a.task", "ethos-u65", tmp_path / "b.task", config=False)
    ((name, fixed),) = bundle_models((tmp_path / "b.task").read_bytes(), "b.task")
    assert name == "classifier.tflite"
    assert "DEQUANTIZE" not in [node.op for node in load(fixed).walk()]


def test_a_split_tail_is_a_model_with_a_signature_that_fits_it():
    case = Case()
    scores = case.layer("FULLY_CONNECTED", case.data((1, 8), "float32"))
    model = case.to_bytes(case.op("ARG_MAX", scores, axis=1), signature="classify")
    result = graphfit.fix(model, "xnnpack", split_tail=True, config=False)
    assert result.verified
    assert np.argmax(run(result.model)[0]) == run(model)[0]
    for part in map(load, (result.model, result.tail)):
        for graph, signature in tflite.signatures(part):
            assert [name for _, name in signature.inputs] == [tensor.name for tensor in graph.inputs]
            assert [name for _, name in signature.outputs] == [tensor.name for tensor in graph.outputs]
    assert [node.op for node in load(result.tail).walk()] == ["ARG_MAX"]


def test_a_former_name_stands_for_its_rules_in_tflite_alone():
    formats = {rule.name: list(rule.formats) for rule in built_in_rules()}
    for old, names in FORMER_NAMES.items():
        assert old not in formats and all("tflite" in formats[name] for name in names)
        assert chosen(built_in_rules(), [old]) == {name: ["tflite"] for name in names}
        assert graphfit.explain(old).name == names[0]
    assert chosen(built_in_rules(), ignore=["tflite-*"])["unstride-conv"] == ["onnx"]
