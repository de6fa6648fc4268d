from itertools import product

import numpy as np

from tests.rules.table import for_each, generates

OPSETS = (12, 17, 23)


def fused(name, op, draw, opset=17, outputs=1, cases=2, **attributes):
    """A row for one com.microsoft node. `draw` gives its inputs. An attribute may be drawn too."""

    def node(s):
        s.opset = opset
        settings = {key: value(s) if callable(value) else value for key, value in attributes.items()}
        return s.op(f"com.microsoft.{op}", *draw(s), outputs=outputs, **settings)

    generates(name, node, then=lambda applied: not any("." in op for op in applied.ops), cases=cases)


@for_each(product([("Gelu", 0), ("BiasGelu", 1), ("FastGelu", 0), ("FastGelu", 1), ("QuickGelu", 0)], OPSETS))
def _gelus(form, opset):
    fused("unfuse-gelu", form[0], lambda s: [s.input(2, 8), *[s.weights(8)] * form[1]], opset)


def convolved(s):
    return s.input(1, 2, 4, 4), s.weights(2, 2, 3, 3), s.weights(2), s.input(1, 2, 4, 4)


def dense(s):
    return s.input(2, 3), s.weights(4, 3), s.weights(4)


def dynamic(s):
    return (
        s.input(2, 8),
        s.numbers.integers(0, 256, (8, 4), np.uint8),
        s.gains(4),
        np.uint8(100),
        s.weights(4),
    )


def quantized(s):
    values, scale, offset = s.op("DynamicQuantizeLinear", s.input(2, 8), outputs=3)
    return values, s.numbers.integers(0, 256, (8, 4), np.uint8), scale, s.gains(), offset, np.uint8(100)


for activation, numbers in (("Relu", None), ("Clip", [0.0, 0.5]), ("HardSigmoid", [0.3, 0.4])):
    fused(
        "unfuse-activation",
        "FusedConv",
        convolved,
        pads=[1] * 4,
        activation=activation,
        activation_params=numbers,
    )
fused("unfuse-activation", "FusedGemm", dense, transB=1, activation="LeakyRelu", activation_alpha=0.3)
FLIPS = dict.fromkeys(("transA", "transB", "transBatchA", "transBatchB"), lambda s: s.randint(0, 1))
fused("unfuse-matmul", "FusedMatMul", lambda s: [s.input(3, 3, 3) for _ in "ab"], cases=8, alpha=0.4, **FLIPS)
fused("unfuse-integer-matmul", "DynamicQuantizeMatMul", dynamic)
fused("unfuse-integer-matmul", "MatMulIntegerToFloat", quantized)


@for_each(product([("", 1), ("", 3), ("Simplified", 2)], OPSETS))
def _skip_norms(form, opset):
    def inputs(s):
        return s.input(2, 3, 8), s.input(2, 3, 8), *(s.weights(8) for _ in range(form[1]))

    op = f"Skip{form[0]}LayerNormalization"
    fused("unfuse-skip-norm", op, inputs, opset, ["y", "", "", "sum"], epsilon=0.01)


def integers(s, below, *shape):
    return s.op("Cast", s.op("ArgMax", s.input(below, *shape), keepdims=0), to=6)


def embedded(s):
    tables = s.weights(9, 8), s.weights(7, 8), s.weights(2, 8), s.weights(8), s.weights(8)
    return integers(s, 9, 2, 5), integers(s, 2, 2, 5), *tables, integers(s, 2, 2, 5)


for opset in OPSETS:
    fused("unfuse-embedding", "EmbedLayerNormalization", embedded, opset, outputs=2)


@for_each(product(["Attention", "MultiHeadAttention"], [None, (2,), (2, 5), (2, 5, 5)]))
def _attention(op, mask):
    def inputs(s):
        # The first key is always visible: a row with none holds only the rounding of the fill.
        first = mask and np.eye(1, mask[-1], dtype=np.int32)[0] + np.int32(len(mask) == 1)
        marks = s.op("Add", integers(s, 2, *mask), first) if mask else ""
        sources = (
            [s.input(2, 5, 6), s.weights(6, 24)] if op == "Attention" else [s.input(2, 5, 8) for _ in "qkv"]
        )
        return (
            *(s.op("Sin", each) if isinstance(each, str) else each for each in sources),
            s.weights(24),
            marks,
        )

    fused("unfuse-attention", op, inputs, num_heads=2)
