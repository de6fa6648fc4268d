import io
import json
import mmap
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated
from ai_edge_litert.interpreter import Interpreter

from graphfit.errors import InputError
from graphfit.formats import load, tflite
from graphfit.formats.tflite import archive, writer
from graphfit.formats.tflite.builder import scaled
from graphfit.formats.tflite.schema import blank
from graphfit.formats.tflite.weights import Stored
from graphfit.formats.tflite.writer import to_bytes
from graphfit.graph import Tensor
from tests.tflite.litert import Case, apply, assert_same, run, seeded
from tests.tflite.litert_schema import describe
from tests.tflite.models import branching, convolution, counter, repacked, two_signatures


def objects(data):
    return generated.ModelT.InitFromPackedBuf(data)


def test_the_schema_is_litert_s():
    assert json.loads(Path(tflite.__file__).with_name("schema.json").read_text()) == describe()


def test_a_convolution_reads_with_its_options_and_scales():
    (node,) = load(convolution()).graph.nodes
    assert (node.op, node.version, node.name) == ("CONV_2D", 3, "y")
    assert (node.attrs["padding"], node.attrs["stride_h"], node.attrs["fused_activation_function"]) == (
        "VALID",
        2,
        "RELU6",
    )
    assert node.output.shape == (None, 3, 6, 2)
    assert node.input("filter").quantization == scaled([0.01, 0.02])
    assert tflite.default_shape(node.output) == (1, 3, 6, 2)
    assert (
        node.graph.dialect.macs(load(convolution(), {"x": (2, 8, 8, 3)}).graph.nodes[0]) == 2 * 3 * 6 * 2 * 27
    )


@pytest.mark.parametrize("make", [convolution, branching, counter, two_signatures])
def test_a_round_trip_changes_nothing(make):
    original = repacked(make())  # As LiteRT's own packer lays it out.
    written = to_bytes(load(original))
    assert repacked(written) == original
    assert to_bytes(load(written)) == written
    for got, want in zip(run(written, calls=3), run(original, calls=3), strict=True):
        assert got.tobytes() == want.tobytes()


def test_only_plain_operators_have_onnx_kinds():
    case = Case()
    x, q = case.data((2, 2), "float32"), case.data((2, 2), "int8")
    outputs = [case.op("ADD", x, x), case.op("ADD", x, x, fused_activation_function="RELU")]
    outputs += [case.op("ADD", q, q, quantization=q.quantization), case.op("Transpose", q, perm=[1, 0])]
    outputs.append(case.op("custom.Add", x, x))
    assert [node.kind for node in load(case.to_bytes(*outputs)).walk()] == [
        "Add",
        "ADD",
        "ADD",
        "Transpose",
        "custom.Add",
    ]


def test_bodies_are_subgraphs_and_signatures_are_entry_points():
    model = load(branching())
    assert len(model.graphs) == 1
    assert {name: [n.op for n in body.nodes] for name, body in model.graph.nodes[-1].subgraphs.items()} == {
        "then": ["NEG"],
        "else": ["ABS"],
    }
    assert [signature.key for _, signature in tflite.signatures(load(two_signatures()))] == [
        "encode",
        "decode",
    ]


def test_shapes_freeze_by_signature_name():
    frozen = load(two_signatures(), {"tokens": (5, 4)})
    assert [graph.outputs[0].shape for graph in frozen.graphs] == [(5, 4), (5, 4)]
    runner = Interpreter(model_content=to_bytes(frozen)).get_signature_runner("decode")
    assert runner.get_input_details()["tokens"]["shape_signature"].tolist() == [5, 4]
    with pytest.raises(InputError, match="no input"):
        load(two_signatures(), {"token": (5, 4)})


def test_a_tensor_without_a_signature_follows_a_dynamic_input():
    def drop_signature(model):
        model.subgraphs[0].tensors[-1].shapeSignature = None

    data = repacked(convolution(), drop_signature)
    assert load(data).graph.outputs[0].shape[0] is None
    assert repacked(to_bytes(load(data))) == data


def test_signatures_follow_edited_outputs():
    model = load(two_signatures())
    graph = model.graph
    extra = Tensor("extra", graph, np.dtype("float32"), (1,))
    graph.inputs.append(extra)
    graph.outputs[0].name = "renamed"
    listed = Interpreter(model_content=to_bytes(model)).get_signature_list()
    assert listed["encode"] == {"inputs": ["extra", "tokens"], "outputs": ["scores"]}


def test_reads_and_writes_of_a_variable_keep_their_order():
    model = counter()
    for name in ("merge-duplicates", "constant-reshape"):
        model = apply(name, model).model
    assert [output.item() for output in run(model, calls=2)] == [0, 1, 1, 2]


def test_metadata_and_appended_files_are_kept_and_can_be_edited():
    model = load(convolution())
    tflite.set_metadata_entry(model, "TFLITE_METADATA", b"abc")
    tflite.appended_files(model)["labels.txt"] = b"cat\ndog\n"
    data = to_bytes(load(to_bytes(model)))
    assert zipfile.ZipFile(io.BytesIO(data)).read("labels.txt") == b"cat\ndog\n"
    parsed = objects(data)
    assert [(m.name, parsed.buffers[m.buffer].data.tobytes()) for m in parsed.metadata] == [
        (b"TFLITE_METADATA", b"abc")
    ]
    assert_same(convolution(), data)


def test_a_memory_plan_is_dropped_once_it_is_stale():
    model = load(convolution())
    tflite.set_metadata_entry(model, "OfflineMemoryAllocation", bytes(12))
    data = to_bytes(load(to_bytes(model)))
    assert "OfflineMemoryAllocation" not in tflite.metadata_entries(
        load(to_bytes(load(data, {"x": (2, 8, 8, 3)})))
    )


def test_weights_are_aligned():
    data = to_bytes(load(repacked(convolution())))
    start = np.frombuffer(data, np.uint8).ctypes.data
    assert [(b.data.ctypes.data - start) % 16 for b in objects(data).buffers[1:]] == [0, 0]


def test_weights_go_outside_a_full_flatbuffer_and_stay_there(monkeypatch):
    model = load(convolution())
    with monkeypatch.context() as patch:
        patch.setattr(writer, "MAX_INSIDE", 8)
        outside = to_bytes(model)
    again = to_bytes(load(outside))
    assert [(b.data, b.offset % 16, b.size) for b in objects(again).buffers[1:]] == [
        (None, 0, 54),
        (None, 0, 8),
    ]
    assert_same(convolution(), again)


def test_weights_stay_in_the_file(tmp_path):
    case, path = Case(), tmp_path / "large.tflite"
    x = case.data((1, 2048), "float32")
    path.write_bytes(case.to_bytes(case.op("FULLY_CONNECTED", x, np.zeros((2048, 2048), np.float32))))
    tracemalloc.start()
    model = load(path)
    model.dialect.write(model, tmp_path / "copy.tflite")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(model.source.data.obj, mmap.mmap)
    assert peak < path.stat().st_size / 8


@pytest.mark.parametrize(
    "values",
    [
        np.array([-8, 7, -1], ml_dtypes.int4),
        np.array([-2, 1, 0, -1, 1], ml_dtypes.int2),
        np.array([b"a", b"", b"xyz"], object),
        np.array([0.5, 3], np.float16),
    ],
)
def test_packed_and_string_constants(values):
    case = Case()
    stored = load(case.to_bytes(case.op("custom.Read", values))).graph.nodes[0].inputs[0].array()
    assert (stored.dtype, stored.tolist()) == (values.dtype, values.tolist())


def test_sparse_half_weights_expand_as_litert_expands_them():
    def level(size=0, segments=None, indices=None):
        if segments is None:
            return blank("DimensionMetadata", dense_size=size)
        vectors = {"array_segments": {"values": segments}, "array_indices": {"values": indices}}
        return blank("DimensionMetadata", format=1, array_segments_type=1, array_indices_type=2, **vectors)

    levels = [level(2), level(0, [0, 2, 3], [0, 2, 1]), level(2), level(2)]
    sparsity = {"traversal_order": [0, 1, 2, 3], "block_map": [0, 1], "dim_metadata": levels}
    case = Case()
    weights = case.constant(np.zeros((4, 6)), "float16")
    weights.load = Stored(
        blank("Tensor", sparsity=sparsity), np.arange(1, 13, dtype=np.float16).view(np.uint8).data
    )
    x = case.data((4, 6), "float32")
    widened = case.op("DEQUANTIZE", case.op("DENSIFY", weights))
    data = to_bytes(load(case.to_bytes(case.op("ADD", x, widened))))
    result = load(data).graph.nodes[1].output
    assert result.is_constant and not result.is_stored
    assert result.array()[0].tolist() == [1, 2, 0, 0, 5, 6]
    folded = apply("fold-constants", data)
    assert folded.ops == ["ADD"]
    assert run(folded.model)[0].tobytes() == run(data)[0].tobytes()


OPERATORS = [
    lambda c, x: c.op(
        "STRIDED_SLICE", x, begin=[1, -1, 1], end=[0, 0, 9], strides=[1, -2, 2], shrink_axis_mask=1
    ),
    lambda c, x: c.op("SLICE", x, begin=[1, 0, 1], size=[1, -1, 2]),
    lambda c, x: c.op(
        "MIRROR_PAD", x, paddings=[[0, 1], [2, 1], [0, 0]], mode=c.pick("REFLECT", "SYMMETRIC")
    ),
    lambda c, x: c.op("PAD", x, paddings=[[0, 1], [2, 1], [0, 0]]),
    lambda c, x: c.op("PACK", x, x, axis=c.pick(0, -1)),
    lambda c, x: c.multi("UNPACK", 3, x, axis=1)[2],
    lambda c, x: c.multi("SPLIT_V", 2, x, size_splits=[-1, 1], axis=2)[0],
    lambda c, x: c.op("GATHER", x, indices=[[2, 0]], axis=1),
    lambda c, x: c.op("TILE", x, multiples=[2, 1, 2]),
    lambda c, x: c.op("REVERSE_V2", x, axis=[1]),
    lambda c, x: c.op(
        c.pick("SUM", "REDUCE_MAX", "REDUCE_MIN"), x, axis=[0, -1], keep_dims=c.pick(True, False)
    ),
    lambda c, x: c.op(
        c.pick("ADD", "SUB", "MUL", "DIV"), x, np.array(-3, x.dtype), fused_activation_function="RELU6"
    ),
    lambda c, x: c.op(c.pick("FLOOR_DIV", "FLOOR_MOD", "LESS", "MAXIMUM"), x, np.array(-3, x.dtype)),
    lambda c, x: c.op("CAST", x, dtype="int64"),
    lambda c, x: c.op("RANGE", np.array(7, x.dtype), np.array(-3, x.dtype), np.array(-3, x.dtype)),
    lambda c, x: c.op("FILL", c.op("SHAPE", x), np.array(2, x.dtype)),
]


@seeded(examples=80)
def test_constants_evaluate_as_litert_does(case):
    y = case.pick(*OPERATORS)(case, case.constant(case.floats(2, 3, 4) * 9, case.pick("float32", "int32")))
    (want,) = run(case.to_bytes(y))
    assert (y.dtype, y.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(y.array(), want, atol=1e-5)


def zipped(members, prefix=b""):
    file = io.BytesIO(prefix)
    with zipfile.ZipFile(file, "a") as bundle:
        for name, content in members.items():
            bundle.writestr(name, content)
    return file.getvalue()


def test_bundles(tmp_path):
    inner = zipped({"b.tflite": counter()})
    data = zipped({"a.tflite": convolution(), "inner.task": inner, "notes.pb": b"notes"}, b"\0\0")
    assert archive.is_bundle(data) and not archive.is_bundle(convolution())
    assert archive.bundle_models(data, "m") == [
        ("a.tflite", convolution()),
        ("inner.task/b.tflite", counter()),
    ]
    archive.write_bundle(data, "m", {"inner.task/b.tflite": branching()}, tmp_path / "new.task")
    new = (tmp_path / "new.task").read_bytes()
    assert dict(archive.bundle_models(new, "m")) == {
        "a.tflite": convolution(),
        "inner.task/b.tflite": branching(),
    }
    assert zipfile.ZipFile(io.BytesIO(new)).read("notes.pb") == b"notes"
    assert new.index(convolution()) % 16 == 0
    with pytest.raises(InputError, match="corrupt zip"):
        archive.bundle_models(data[:-30], "m")


@pytest.mark.parametrize("guarded", [True, False])
def test_no_operator_overwrites_a_value_that_is_still_needed(monkeypatch, guarded):
    case = Case()
    x = case.data((2, 8), "float32")
    shared = case.op("ADD", case.op("ABS", x), np.float32(1))
    doubled = case.op("MUL", case.op("RESHAPE", shared, shape=[16]), np.float32(2))
    if not guarded:
        monkeypatch.setattr(writer, "with_copies", list)
    given, _, kept = run(case.to_bytes(x, case.op("NEG", doubled), case.op("NEG", shared)))
    # Without the copy LiteRT is wrong. Once this half fails, the guard can go.
    assert np.allclose(kept, -abs(given) - 1) == guarded


def test_a_signature_may_give_a_tensor_that_is_no_output():
    def point_inside(model):
        model.signatureDefs[0].outputs[0].tensorIndex = model.subgraphs[0].operators[0].outputs[0]

    case = Case()
    inner = case.op("EXPAND_DIMS", case.data((3,), "float32"), axis=0, name="inner")
    data = repacked(case.to_bytes(case.op("SQUEEZE", inner, name="y"), signature="s"), point_inside)
    ((_, signature),) = tflite.signatures(load(apply("constant-reshape", data).model))
    assert signature.outputs == [("y", "inner")]
