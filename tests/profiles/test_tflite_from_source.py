"""The TFLite profiles that are read from the delegates' source, on both sides of their limits."""

import numpy as np
import pytest

from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.profiles import Support, load_profile

IMAGE = (1, 8, 8, 4)


def one(op, *shapes, dtype="float32", constants=(), scale=0.5, **settings):
    """A node as it is read from a file, with the version that its types and options need."""
    builder = ModelBuilder()
    is_quantized = dtype in ("int8", "uint8", "int16")
    quantization = scaled(0.5) if is_quantized else None
    inputs = [builder.input(f"x{n}", shape, dtype, quantization) for n, shape in enumerate(shapes or [IMAGE])]
    for value in constants:
        inputs.append(builder.constant(value, quantization=scaled(0.5) if value.itemsize == 1 else None))
    output = builder.op(op, *inputs, quantization=scaled(scale) if is_quantized else None, **settings)
    return load(builder.to_bytes(output)).graph.nodes[-1]


def conv(dtype="float32", weights=None, shape=IMAGE, depth=None, **settings):
    kernel = np.ones((4, 3, 3, depth or shape[3]), weights or dtype)
    bias = np.zeros(4, "float32" if dtype == "float32" else "int32")
    return one("CONV_2D", shape, dtype=dtype, constants=[kernel, bias], **settings)


def resize(size, dtype="float32", **settings):
    return one("RESIZE_BILINEAR", dtype=dtype, constants=[np.int32([size, size])], **settings)


def strided_slice(**masks):
    bounds = [np.int32([0] * 4), np.int32(IMAGE), np.int32([1] * 4)]
    return one("STRIDED_SLICE", constants=bounds, **masks)


def mirror_pad(mode="REFLECT"):
    return one("MIRROR_PAD", constants=[np.int32([[0, 0], [1, 1], [1, 1], [0, 0]])], mode=mode)


def first_batches(count):
    return one("SLICE", (2, 8, 8, 4), constants=[np.int32([0] * 4), np.int32([count, 4, 4, 4])])


def comparison(reader):
    builder = ModelBuilder()
    x = builder.input("x", IMAGE)
    mask = builder.op("LESS", x, np.float32([0]))
    return builder.model(
        builder.op(reader, mask, dtype="float32" if reader == "CAST" else "bool")
    ).graph.nodes[0]


def refused_facts(target, node):
    return {each.fact or each.kind for each in Support(load_profile(target, "tflite")).refusals(node)}


# The target, a fact at fault, a maker of nodes, and its arguments inside and outside the limit.
EDGES = [
    ("tflite-gpu", "tensors.rank", lambda r: one("RELU", (2,) * r), 4, 5),
    ("tflite-gpu", "variables.type", lambda t: one("ADD", IMAGE, IMAGE, dtype=t), "int8", "int32"),
    ("tflite-gpu", "mixed_rank_broadcast", lambda shape: one("MUL", IMAGE, shape), (1, 4), (8, 4)),
    ("tflite-gpu", "mixed_rank_broadcast", lambda n: one("ADD", (n, 8, 8, 4), (8, 8, 4)), 1, 2),
    ("tflite-gpu", "shrink_axis_mask", lambda mask: strided_slice(shrink_axis_mask=mask), 0, 1),
    ("tflite-gpu", "mode", mirror_pad, "REFLECT", "SYMMETRIC"),
    ("tflite-gpu", "beta", lambda beta: one("SOFTMAX", beta=beta), 1.0, 2.0),
    ("tflite-gpu", "next_output_types", comparison, "CAST", "LOGICAL_NOT"),
    ("nnapi", "inputs.rank", lambda r: one("ADD", (2,) * r, (2,) * r), 4, 5),
    ("nnapi", "input0.type", lambda t: one("LOGISTIC", dtype=t), "int8", "int16"),
    ("nnapi", "input0.shape[:-2]", lambda n: one("BATCH_MATMUL", (2, 3, 4), (n, 4, 5)), 2, 1),
    ("nnapi-31", "along_last_axis", lambda axis: one("PACK", (2, 3), (2, 3), axis=axis), 1, 2),
    ("nnapi-28", "rescales_down", lambda scale: conv("uint8", scale=scale), 0.26, 0.25),
    ("mtk-neuron-delegate", "rescales_down", lambda scale: conv("uint8", scale=scale), 0.26, 0.25),
    ("mtk-neuron", "input0.type", lambda t: one("ADD", IMAGE, IMAGE, dtype=t), "int8", "int32"),
    ("mtk-neuron", "tensors.rank", lambda r: one("RELU", (2,) * r), 4, 5),
    ("mtk-neuron", "input0.shape[1:]", lambda n: one("RELU", (1, n)), 65535, 65536),
    ("a311d", "input0.shape[1:]", lambda n: one("RELU", (70000, n)), 65535, 65536),
    ("a311d", "input1.type", lambda t: conv(weights=t), "float32", "int8"),
    ("a311d", "outputs.type", lambda t: one("TANH", dtype=t), "int8", "int16"),
    ("a311d", "input1.shape[3]", lambda n: conv(shape=(n, 8, 8, 4), depth=2), 1, 2),
    ("imx8mp", "output0.shape[0]", first_batches, 2, 1),
    ("mtk-neuron", "input0.type", lambda t: one("ADD", IMAGE, IMAGE, dtype=t), "int16", "int64"),
    ("mtk-neuron", "tensors.rank", lambda r: one("BATCH_MATMUL", (2,) * r, (2,) * r), 4, 5),
    ("mt8195", "window_strides", lambda n: conv(shape=(1, 20, 20, 4), stride_h=n), 8, 5),
    ("mt8195", "filter_groups", lambda depth: conv(depth=depth), 4, 2),
    ("imx95", "filter_groups", lambda depth: conv("int8", depth=depth), 1, 2),
    ("imx95", "same_scale", lambda s: one("CONCATENATION", IMAGE, IMAGE, dtype="int8", scale=s), 0.5, 1),
    ("imx95", "activations.type", conv, "int8", "float32"),
    ("imx95", "input0.shape[-1]", lambda n: one("SOFTMAX", (1, n), dtype="int8"), 2040, 2041),
    ("imx95", "broadcast", lambda n: one("ADD", (n, 4), (4, 1), dtype="int8"), 4, 1),
    ("imx95", "resize_scale[1:3]", lambda size: resize(size, "int8"), 16, 24),
    ("imx95", "corner_aligned_scale", lambda size: resize(size, "int8", align_corners=True), 15, 16),
]


@pytest.mark.parametrize(("target", "fact", "make", "inside", "outside"), EDGES)
def test_a_limit_has_two_sides(target, fact, make, inside, outside):
    assert refused_facts(target, make(inside)) == set()
    assert fact in refused_facts(target, make(outside))


@pytest.mark.parametrize(
    ("make", "first"),
    [
        (conv, "nnapi-27"),
        (strided_slice, "nnapi-28"),
        (lambda: conv(dilation_h_factor=2), "nnapi-29"),
        (lambda: conv("int8"), "nnapi-29"),
        (lambda: resize(16, half_pixel_centers=True), "nnapi-30"),
        (lambda: one("ADD", IMAGE, IMAGE, dtype="int32"), "nnapi-30"),
        (mirror_pad, "nnapi"),
    ],
)
def test_nnapi_takes_a_node_from_one_feature_level_on(make, first):
    levels = [*(f"nnapi-{level}" for level in range(27, 32)), "nnapi"]
    node = make()
    assert [level for level in levels if not refused_facts(level, node)] == levels[levels.index(first) :]


def test_nxp_fork_differs_from_verisilicon():
    pack = one("PACK", (3,), (3,), dtype="int32")
    hybrid = one("BATCH_MATMUL", (3, 4), constants=[np.ones((4, 5), np.int8)])
    assert [bool(refused_facts("a311d", node)) for node in (pack, hybrid)] == [False, True]
    assert [bool(refused_facts("imx8mp", node)) for node in (pack, hybrid)] == [True, False]


@pytest.mark.parametrize(("target", "op"), [("tflite-gpu", "MaxUnpooling2D"), ("imx95", "NeutronGraph")])
def test_a_delegate_takes_its_own_custom_operator(target, op):
    node = one(f"custom.{op}", IMAGE, IMAGE, result_shape=IMAGE)
    node.output.dtype = np.dtype("float32")
    assert not refused_facts(target, node)
    assert refused_facts("a311d", node)
