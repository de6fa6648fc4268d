import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphfit import InputError
from graphfit.formats import load
from graphfit.formats.onnx import storage
from graphfit.formats.onnx.opsets import in_opset
from tests.support import assert_same, parse, written


def with_weights(size=64, opset=17):
    weights = np.random.default_rng(0).normal(size=(size, size)).astype(np.float32)
    return parse(f"(float[1,{size}] x) => (float[1,{size}] y) {{ y = MatMul(x, w) }}", {"w": weights}, opset)


def save_external(path, location="weights.bin"):
    path.parent.mkdir(exist_ok=True)
    onnx.save(with_weights(), path, save_as_external_data=True, location="weights.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_writing_an_unedited_model_loses_nothing():
    text = """(float[N,4] x, float[4] g, seq(float[2]) rows, bool flag)
        => (float[N,4] y, seq(float[2]) same) {
        k = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>()
        [scale] a = Mul(x, g)
        [pick] b = If(flag) <then_branch = t () => (float[N,4] r) { r = Add(a, k) },
                             else_branch = e () => (float[N,4] s) <float h = {2}> { s = Mul(a, h) }>
        [gate] y = local.Gate(b)
        same = Identity(rows) }
        <domain: "local", opset_import: ["" : 21]> Gate(a) => (out) { out = Relu(a) }"""
    model = parse(text, {"g": np.ones(4, np.float32)}, opset=21)
    model.doc_string, model.model_version, model.graph.doc_string = "about", 7, "graph"
    model.graph.input[0].doc_string = model.graph.node[1].doc_string = "kept"
    helper.set_model_props(model, {"labels": "a,b"})
    helper.set_metadata_props(model.graph.node[1], {"origin": "layer 1"})
    assert onnx.load_from_string(written(load(model))) == model


@pytest.mark.parametrize("dtype", [TensorProto.INT4, TensorProto.FLOAT8E4M3FNUZ, TensorProto.BFLOAT16])
def test_low_precision_weights_read_and_survive(dtype):
    values = (np.arange(20_000) % 7).astype(helper.tensor_dtype_to_np_dtype(dtype))
    model = parse("() => (float[20000] y) { y = Cast<to=1>(w) }", {"w": values}, opset=21)
    loaded = load(model.SerializeToString())
    np.testing.assert_array_equal(loaded.graph.nodes[0].inputs[0].array(), values)
    assert onnx.load_from_string(written(loaded)).graph.initializer[0] == model.graph.initializer[0]


@pytest.mark.parametrize("place", ["initializer", "float_data", "Constant"])
def test_reading_leaves_the_weights_in_the_file(tmp_path, place):
    model = with_weights(1000)
    weights = numpy_helper.to_array(model.graph.initializer[0])
    if place == "float_data":
        model.graph.initializer[0].CopyFrom(
            helper.make_tensor("w", TensorProto.FLOAT, weights.shape, weights)
        )
    elif place == "Constant":
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
        )
    onnx.save(model, tmp_path / "m.onnx")
    load(with_weights())
    tracemalloc.start()
    loaded = load(tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 10
    assert loaded.source.ByteSize() < 1000
    np.testing.assert_array_equal(loaded.graph.nodes[0].inputs[1].array(), weights)


def test_external_weights_are_written_beside_the_new_model(tmp_path):
    model = load(save_external(tmp_path / "a" / "m.onnx"))
    files = model.dialect.write(model, tmp_path / "out.onnx")
    assert [file.name for file in files] == ["out.onnx", "out.onnx.data"]
    assert_same(with_weights(), onnx.load(files[0]))


def test_a_model_too_large_for_one_file_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_SINGLE_FILE", 10_000)
    model = load(with_weights().SerializeToString())
    files = model.dialect.write(model, tmp_path / "out.onnx")
    assert files[0].stat().st_size < 1000
    assert_same(with_weights(), onnx.load(files[0]))


@pytest.mark.parametrize("location", ["../weights.bin", "ABSOLUTE", "link.bin", "..\\weights.bin"])
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    outside = tmp_path / "weights.bin"
    outside.write_bytes(bytes(64 * 64 * 4))
    path = save_external(tmp_path / "a" / "m.onnx", location.replace("ABSOLUTE", str(outside)))
    (path.parent / "link.bin").symlink_to(outside)
    with pytest.raises(InputError, match="leaves the model's folder"):
        load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "is missing"), (b"12", "is truncated"), (b"version https://git-lfs.github.com/spec/v1\n", "LFS")],
)
def test_bad_external_data_names_the_file_and_the_cause(tmp_path, content, cause):
    path = save_external(tmp_path / "m.onnx")
    (tmp_path / "weights.bin").unlink()
    if content:
        (tmp_path / "weights.bin").write_bytes(content)
    with pytest.raises(InputError, match=f"m.onnx: external data file weights.bin.*{cause}"):
        load(path)


def test_every_truncation_is_refused():
    data = with_weights().SerializeToString()
    for length in [*range(80), *range(len(data) - 120, len(data))]:
        with pytest.raises(InputError):
            load(data[:length])


def test_opset_conversion_keeps_weights_and_metadata():
    model = with_weights(opset=9)
    model.graph.node[0].output[0] = "product"
    model.graph.node.append(helper.make_node("Clip", ["product"], ["y"], min=-1.0, max=1.0))
    helper.set_model_props(model, {"labels": "a,b"})
    converted = onnx.load_from_string(written(in_opset(load(model.SerializeToString()), 13, {})))
    assert (converted.opset_import[0].version, converted.metadata_props) == (13, model.metadata_props)
    assert_same(model, converted)


@pytest.mark.parametrize("word", [b"alpha", b"labels"])
def test_a_name_that_is_not_text_is_refused(word):
    model = parse("(float[2] x) => (float[2] y) { y = Elu<alpha=2.0>(x) }")
    helper.set_model_props(model, {"labels": "a,b"})
    with pytest.raises(InputError, match="invalid model"):
        load(model.SerializeToString().replace(word, b"\xff" + word[1:]))
