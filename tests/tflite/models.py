"""Small TFLite models that have what plain graphs lack."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as generated

from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.formats.tflite.source import Signature
from graphfit.formats.tflite.writer import to_bytes


def repacked(data, edit=lambda model: None):
    """The model through LiteRT's own classes, which `edit` may change."""
    model, builder = generated.ModelT.InitFromPackedBuf(bytearray(data)), flatbuffers.Builder()
    edit(model)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def convolution():
    build = ModelBuilder()
    x = build.input("x", (None, 8, 8, 3), "int8", scaled(0.1, 3))
    weights = build.constant(np.arange(-27, 27).reshape(2, 3, 3, 3), "int8", scaled([0.01, 0.02]))
    bias = build.constant([5, -5], "int32", scaled([0.001, 0.002]))
    options = {"padding": "VALID", "stride_h": 2, "fused_activation_function": "RELU6"}
    return build.to_bytes(
        build.op("CONV_2D", x, weights, bias, name="y", quantization=scaled(0.05), **options)
    )


def unary(op, shape=(1,)):
    build = ModelBuilder(op.lower())
    return build, build.op(op, build.input("x", shape), name="y")


def branching(condition=None):
    build = ModelBuilder()
    x = build.input("x", (1,))
    bodies = {name: body.graph(y) for name, (body, y) in (("then", unary("NEG")), ("else", unary("ABS")))}
    test = build.op("GREATER", x, np.float32(0)) if condition is None else np.array([condition])
    return build.to_bytes(build.op("IF", test, x, dtype="float32", result_shape=(1,), subgraphs=bodies))


def counter():
    """Gives a variable before and after adding 1 to it."""
    start, build = ModelBuilder("start"), ModelBuilder()
    start.multi("ASSIGN_VARIABLE", 0, start.op("VAR_HANDLE", shared_name="n"), np.zeros(1, np.float32))
    build.multi("CALL_ONCE", 0, subgraphs={"init": start.graph()})
    handle = build.op("VAR_HANDLE", shared_name="n")
    before = build.op("READ_VARIABLE", handle, dtype="float32", result_shape=(1,))
    following = build.op("ADD", build.op("EXPAND_DIMS", before, axis=0), np.float32(1))
    build.multi("ASSIGN_VARIABLE", 0, handle, build.op("SQUEEZE", following, squeeze_dims=[0]))
    after = build.op("READ_VARIABLE", handle, dtype="float32", result_shape=(1,))
    return build.to_bytes(build.op("ABS", before), build.op("ABS", after))


def two_signatures():
    (first, a), (second, b) = unary("NEG", (None, 4)), unary("ABS", (None, 4))
    model = first.model(a)
    model.graphs.append(second.graph(b))
    for graph, key in zip(model.graphs, ("encode", "decode"), strict=True):
        graph.source.interface = {"inputs": ["x"], "outputs": ["y"]}
        model.source.signatures.append((graph, Signature(key, [("tokens", "x")], [("scores", "y")])))
    return to_bytes(model)
