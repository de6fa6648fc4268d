"""How the targets that are read from source group the nodes that they take."""

import numpy as np
import pytest

from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder
from graphfit.profiles import list_profiles, load_profile
from graphfit.simulate import simulate
from tests.support import parse


def on_nnapi(text, target="nnapi", **constants):
    return simulate(load(parse(text, constants)), load_profile(target, "onnx"))


def on_delegate(target, builder, *outputs):
    return simulate(builder.model(*outputs), load_profile(target, "tflite"))


def grouped(simulation):
    return [[node.op for node in partition.nodes] for partition in simulation.partitions]


def runs_of(target, *lengths):
    """Runs of TANH, each followed by a ROUND, which none of these delegates takes."""
    builder = ModelBuilder()
    tensor = builder.input("x", (1, 4))
    for length in lengths:
        for op in ["TANH"] * length + ["ROUND"]:
            tensor = builder.op(op, tensor)
    return on_delegate(target, builder, tensor)


def test_nnapi_gives_each_node_to_its_cheapest_device():
    text = "(float[1,1,4,4] x) => (y) { a = Conv(x, w) b = Relu(a) c = Sin(b) y = Cast<to=6>(c) }"
    simulation = on_nnapi(text, w=np.ones((1, 1, 3, 3), np.float32))
    assert list(map(str, simulation.partitions)) == [
        "Subgraph 0: [Conv, Relu] -> NPU",
        "Subgraph 1: [Sin] -> GPU",
        "Subgraph 2: [Cast] -> CPU",
    ]


@pytest.mark.parametrize(("target", "loads"), [("nnapi-29", True), ("nnapi-29-no-cpu", False)])
def test_nnapi_without_its_cpu_fails_on_what_no_driver_takes(target, loads):
    assert on_nnapi("(float[4] x) => (y) { a = Sin(x) y = Relu(a) }", target).loads
    assert on_nnapi("(float[4] x) => (y) { a = Relu(x) y = Cast<to=6>(a) }", target).loads == loads


def test_nnapi_drops_a_lone_reshape_but_not_one_between_two_devices():
    text = "(float[2,2] x) => (y) {{ a = {0}(x) b = Flatten<axis=0>(a) y = {0}(b) }}"
    assert grouped(on_nnapi(text.format("Erf"))) == []
    assert grouped(on_nnapi(text.format("Sin"))) == [["Sin"], ["Flatten"], ["Sin"]]


def test_nnapi_stops_at_non_max_suppression():
    text = """(float[1,4,4] boxes, float[1,1,4] scores) => (y) {
        s = Sigmoid(scores) kept = NonMaxSuppression(boxes, s) total = ReduceSum<keepdims=0>(kept)
        count = Cast<to=1>(total) y = Mul(s, count) }"""
    assert grouped(on_nnapi(text)) == [["Sigmoid"]]


@pytest.mark.parametrize(
    ("target", "kept"),
    [
        ("tflite-gpu", [4]),
        ("nnapi", [2, 4, 3]),
        ("a311d", [2, 1, 4, 3]),
        ("mtk-neuron-delegate", [2, 1, 4, 3]),
    ],
)
def test_a_delegate_keeps_its_largest_partitions(target, kept):
    assert list(map(len, grouped(runs_of(target, 2, 1, 4, 3)))) == kept


def test_one_refused_operator_stops_neuron_runtime_from_loading():
    assert not runs_of("mtk-neuron", 2).loads
    assert runs_of("mtk-neuron-delegate", 2).loads


@pytest.mark.parametrize(("first", "count"), [("ROUND", 1), ("TANH", 2)])
def test_the_first_operator_decides_which_side_starts(first, count):
    builder = ModelBuilder()
    x = builder.input("x", (1, 4))
    branches = [builder.op(op, x) for op in sorted(["ROUND", "TANH"], key=lambda op: op != first)]
    assert len(on_delegate("a311d", builder, builder.op("ADD", *branches)).partitions) == count


def test_operators_with_state_keep_their_order():
    builder = ModelBuilder()
    state = builder.op("VAR_HANDLE", shared_name="state", result_shape=())
    builder.multi("ASSIGN_VARIABLE", 0, state, builder.op("TANH", builder.input("x", (1, 4))))
    stored = builder.op("READ_VARIABLE", state, dtype="float32", result_shape=(1, 4))
    assert grouped(on_delegate("a311d", builder, builder.op("RELU", stored))) == [["TANH"], ["RELU"]]


@pytest.mark.parametrize("target", ["tflite-gpu", "nnapi", "nnapi-29", "a311d"])
def test_float16_weights_are_no_island(target):
    builder = ModelBuilder()
    weights = builder.op("DEQUANTIZE", np.ones((2, 4), np.float16), dtype="float32")
    dense = builder.op("FULLY_CONNECTED", builder.input("x", (1, 4)), weights, np.zeros(2, np.float32))
    simulation = on_delegate(target, builder, dense)
    assert (len(simulation.partitions), simulation.cpu) == (1, [])


@pytest.mark.parametrize(("target", "loads"), [("tflite-gpu", False), ("nnapi", False), ("a311d", True)])
def test_a_dynamic_tensor_keeps_a_static_delegate_out(target, loads):
    builder = ModelBuilder()
    x, shape = builder.input("x", (1, 4)), builder.input("shape", (2,), "int32")
    assert on_delegate(target, builder, builder.op("RESHAPE", builder.op("TANH", x), shape)).loads == loads


def test_only_a_complete_list_refuses_the_operators_that_it_lacks():
    kinds = {target: runs_of(target, 0).cpu[0].refusals[0].kind for target in ("tflite-gpu", "imx95")}
    assert kinds == {"tflite-gpu": "unsupported", "imx95": "unknown"}


def test_a_profile_from_source_says_so():
    prefixes = ("nnapi", "coreml", "tflite-gpu", "mtk", "mt8195", "a311d", "imx8mp", "imx95")
    profiles = [profile for profile in list_profiles() if profile.name.startswith(prefixes)]
    assert len(profiles) >= 2 * len(prefixes)
    for profile in profiles:
        assert "not run on hardware" in profile.description
        entries = [profile, *profile.limits, *profile.ops.values()]
        entries += [limit for entry in profile.ops.values() for limit in entry.limits]
        measured = {entry.evidence.tool for entry in entries if entry.evidence.kind == "measured"}
        assert all("GPU model builder" in tool for tool in measured)
        assert {entry.evidence.kind for entry in entries} <= {"source", "docs", "measured"}
        assert all(entry.evidence.link.startswith("https://") for entry in entries)
