import numpy as np
import pytest
from onnx import helper

from tests.rules.sketch import RULES, Sketch
from tests.support import apply_rule, assert_same, session

OPSETS = (12, 17, 23)


def fused(s, op, *inputs, outputs=("y",), **attributes):
    """A model of one com.microsoft node. ONNX cannot infer its outputs, so a run supplies their types."""
    names = [s._named(value) for value in inputs]
    model = s.model(*filter(None, outputs))
    model.graph.node.append(helper.make_node(op, names, outputs, domain="com.microsoft", **attributes))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for output, result in zip(model.graph.output, session(model).run(None, feed(s, 0)), strict=True):
        kind = helper.np_dtype_to_tensor_dtype(result.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(kind, result.shape))
    return model


def feed(s, seed):
    rng = np.random.default_rng(seed)
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in s.inputs}
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def check(name, s, model):
    applied = apply_rule(RULES[name], model)
    assert applied.count == 1, applied.skips
    assert not any("." in op for op in applied.ops)
    assert_same(model, applied.model, [feed(s, seed) for seed in range(3)])


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize(
    ("op", "biased"), [("Gelu", 0), ("BiasGelu", 1), ("FastGelu", 0), ("FastGelu", 1), ("QuickGelu", 0)]
)
def test_gelus(op, biased, opset):
    s = Sketch(opset=opset)
    check("unfuse-gelu", s, fused(s, op, s.input(2, 8), *[s.weights(8)] * biased))


@pytest.mark.parametrize(
    ("activation", "numbers"), [("Relu", None), ("Clip", [0.0, 0.5]), ("HardSigmoid", [0.3, 0.4])]
)
def test_fused_conv(activation, numbers):
    s = Sketch()
    inputs = s.input(1, 2, 4, 4), s.weights(2, 2, 3, 3), s.weights(2), s.input(1, 2, 4, 4)
    model = fused(s, "FusedConv", *inputs, pads=[1] * 4, activation=activation, activation_params=numbers)
    check("unfuse-activation", s, model)


def test_fused_products():
    s = Sketch()
    inputs = s.input(2, 3), s.weights(4, 3), s.weights(4)
    check(
        "unfuse-activation",
        s,
        fused(s, "FusedGemm", *inputs, transB=1, activation="LeakyRelu", activation_alpha=0.3),
    )
    for seed in range(8):
        s = Sketch(seed)
        flips = {name: s.randint(0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
        check(
            "unfuse-matmul",
            s,
            fused(s, "FusedMatMul", s.input(3, 3, 3), s.input(3, 3, 3), alpha=0.4, **flips),
        )


def test_integer_products():
    s, t = Sketch(), Sketch()
    weights, zero = s.numbers.integers(0, 256, (8, 4)).astype(np.uint8), np.uint8(100)
    model = fused(s, "DynamicQuantizeMatMul", s.input(2, 8), weights, s.gains(4), zero, s.weights(4))
    check("unfuse-integer-matmul", s, model)
    values, scale, offset = t.op("DynamicQuantizeLinear", t.input(2, 8), outputs=3)
    check(
        "unfuse-integer-matmul",
        t,
        fused(t, "MatMulIntegerToFloat", values, weights, scale, t.gains(), offset, zero),
    )


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize(
    ("op", "count"),
    [("SkipLayerNormalization", 1), ("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)],
)
def test_skip_norms(op, count, opset):
    s = Sketch(opset=opset)
    inputs = s.input(2, 3, 8), s.input(2, 3, 8), *(s.weights(8) for _ in range(count))
    check("unfuse-skip-norm", s, fused(s, op, *inputs, outputs=["y", "", "", "sum"], epsilon=0.01))


def integers(s, below, *shape):
    return s.op("Cast", s.op("ArgMax", s.input(below, *shape), keepdims=0), to=6)


@pytest.mark.parametrize("opset", OPSETS)
def test_embeddings(opset):
    s = Sketch(opset=opset)
    tables = s.weights(9, 8), s.weights(7, 8), s.weights(2, 8), s.weights(8), s.weights(8)
    inputs = integers(s, 9, 2, 5), integers(s, 2, 2, 5), *tables, integers(s, 2, 2, 5)
    check("unfuse-embedding", s, fused(s, "EmbedLayerNormalization", *inputs, outputs=["y", "lengths"]))


@pytest.mark.parametrize("mask", [None, (2,), (2, 5), (2, 5, 5)])
@pytest.mark.parametrize("op", ["Attention", "MultiHeadAttention"])
def test_attention(op, mask):
    s = Sketch()
    # The first key is always visible: a row with none holds only the rounding of the fill.
    marks = (
        s.op("Add", integers(s, 2, *mask), np.eye(1, mask[-1], dtype=np.int32)[0] + np.int32(len(mask) == 1))
        if mask
        else ""
    )
    sources = (
        [s.input(2, 5, 6), s.weights(6, 24)] if op == "Attention" else [s.input(2, 5, 8) for _ in range(3)]
    )
    check("unfuse-attention", s, fused(s, op, *sources, s.weights(24), marks, num_heads=2))
