import numpy as np
import pytest

from tests.rules.numerics import rewritten, run, shape, single
from tests.rules.sketch import RULES, Sketch, applied_once, declines, lacks
from tests.rules.table import generates
from tests.support import apply_rule, parse

FLOAT = ["float32"]


@generates("decompose-einsum", then=lacks("Einsum"))
def random_einsums(s):
    s.vary(13, FLOAT)
    sizes = dict(zip("abcdE", s.sizes(5), strict=True))
    terms = ["".join(s.sample(list(sizes), s.randint(1, 3))) for _ in range(s.randint(1, 3))]
    used = sorted(set("".join(terms)))
    output = "".join(s.sample(used, s.randint(0, len(used))))
    inputs = [s.op("Abs", s.input(*(sizes[label] for label in term))) for term in terms]
    return s.op("Einsum", *inputs, equation=f"{','.join(terms)}->{output}")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("iji,j->i", [(3, 2, 3), (2,)]),
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("i,i", [(4,), (4,)]),
    ],
)
def test_einsum_notation(equation, shapes):
    s = Sketch()
    values = [s.weights(*dims) for dims in shapes]
    model = s.model(s.op("Einsum", *(s.input(*dims) for dims in shapes), equation=equation))
    got = run(rewritten(model, "decompose-einsum"), *values)
    np.testing.assert_allclose(got, np.einsum(equation, *values), 1e-5, 1e-6)


def gemm(s):
    s.vary(dtypes=FLOAT)
    (m, k, n), flips = s.sizes(3), s.sizes(2, 0, 1)
    a, b = s.input(*[m, k][:: -1 if flips[0] else 1]), s.weights(*[k, n][:: -1 if flips[1] else 1])
    bias = [s.weights(*s.choice([(), (n,), (m, 1), (m, n)]))] if s.opset < 11 or s.random() < 0.7 else []
    factors = {name: s.choice([1.0, 0.5, 0.0 if name == "beta" else -2.0]) for name in ("alpha", "beta")}
    return s.op("Gemm", a, b, *bias, transA=flips[0], transB=flips[1], **factors)


def linear(s):
    s.vary(dtypes=FLOAT)
    return s.op("MatMul", s.input(*shape(s, 0, 3), 4), s.weights(4, 3))


generates("gemm-to-matmul", gemm, then=lacks("Gemm"))
generates("plain-gemm", gemm)
generates("plain-gemm", linear, then=lacks("MatMul"))
generates("matmul-to-conv", linear, then=lacks("MatMul"))
generates("matmul-to-conv", lambda s: s.op("MatMul", s.weights(3, 4), s.input(*shape(s, 0, 2), 4, 2)))


def test_gemm_forms():
    for dims, fuses in (((2, 4), True), ((1, 2, 4), False)):
        s = Sketch()
        model = s.model(s.op("Add", s.weights(3), s.op("MatMul", s.input(*dims), s.weights(4, 3))))
        assert applied_once("fuse-gemm", model).ops == ["Gemm"] if fuses else declines("fuse-gemm", model)


@generates("plain-matmul")
@generates("unbatch-matmul", share=0.3)
def batched_products(s):
    s.vary(9, FLOAT)
    batch = s.sizes(3, 1, 3)
    a, b = ([s.choice([1, size, size]) for size in batch[s.randint(0, 2) :]] for _ in range(2))
    return s.op(
        "MatMul",
        s.input(*s.choice([[*a, 2, 4]] * 3 + [[4]])),
        s.input(*s.choice([[*b, 4, 3]] * 3 + [[4]])),
    )


@pytest.mark.parametrize("order", [1, 2, 3])
def test_small_determinants(order):
    applied_once("expand-determinant", single("Det", [4, order, order]))
    assert declines("expand-determinant", single("Det", [4, 4]))


@generates("decompose-dynamic-quantize", then=lacks("DynamicQuantizeLinear"))
def dynamic_quantization_gives_the_same_integers(s):
    s.vary(11, FLOAT)
    x = s.input(*shape(s))
    return s.op("DynamicQuantizeLinear", s.op("Relu", x) if s.random() < 0.3 else x, outputs=3)


def quantized_layer(s, conv=False, depth=8):
    s.vary(11, FLOAT)
    x, weights = (s.input(1, 3, 5, 5), (4, 3, 3, 3)) if conv else (s.input(2, 3, depth), (depth, 4))
    values, scale, zero = s.op("DynamicQuantizeLinear", x, outputs=3)
    stored = s.numbers.integers(0, 256, weights).astype(np.uint8)
    padding = {"pads": [1] * 4} if conv else {}
    product = s.op("ConvInteger" if conv else "MatMulInteger", values, stored, zero, np.uint8(120), **padding)
    scales = s.op("Mul", scale, s.gains(*s.choice([()] if conv else [(), (4,)])) / 100)
    return s.op("Mul", s.op("Cast", product, to=1), scales)


INTEGERS_GO = lacks("MatMulInteger", "ConvInteger", "DynamicQuantizeLinear")


generates("integer-product-to-float", lambda s: quantized_layer(s, s.random() < 0.3), then=INTEGERS_GO)
generates("drop-dynamic-quantization", quantized_layer, then=INTEGERS_GO, within=10)


def test_integer_products_become_float_ones():
    s = Sketch()
    model, values = s.model(quantized_layer(s, depth=512)), s.weights(2, 3, 512)
    wanted = run(model, values)
    np.testing.assert_array_equal(run(rewritten(model, "integer-product-to-float"), values), wanted)
    error = abs(run(rewritten(model, "drop-dynamic-quantization"), values) - wanted).max()
    assert 0 < error < 0.03 * abs(wanted).max()


def test_quantized_embeddings():
    constants = {"table": np.arange(24, dtype=np.uint8).reshape(6, 4), "s": np.float32(0.1), "z": np.uint8(7)}
    text = "(int64[3] x0) => (float[3,4] y) { rows = Gather(table, x0) y = DequantizeLinear(rows, s, z) }"
    model, ids = parse(text, constants), np.array([5, 0, -2])
    applied = apply_rule(RULES["dequantize-table"], model)
    assert applied.ops == ["DequantizeLinear", "Gather"]
    np.testing.assert_array_equal(run(applied.model, ids), run(model, ids))
    per_column = {"s": np.float32([1, 2, 3, 4]), "z": np.zeros(4, np.uint8)}
    assert declines("dequantize-table", parse(text, constants | per_column))
