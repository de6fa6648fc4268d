"""ONNX Runtime's decoder operators, with its own kernels as the judge of shapes and values."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper

from graphfit.formats import load
from graphfit.formats.onnx.builder import ModelBuilder
from tests.rules.sketch import RULES, Sketch
from tests.rules.table import generates
from tests.support import apply_rule, assert_close, session

rng = np.random.default_rng(0)


def noise(*shape):
    return rng.normal(size=shape).astype(np.float32)


def tables(width):
    angles = np.outer(np.arange(32), rng.random(width))
    return [np.float32(np.cos(angles)), np.float32(np.sin(angles))]


def node(s, op, inputs, fed, outputs=1, **attributes):
    """The inputs at the places in `fed` come from the caller, and the others are stored."""
    s.opset, operands, feed = 21, ["" if value is None else value for value in inputs], {}
    for place in (place for place in fed if place < len(inputs) and inputs[place] is not None):
        operands[place] = ModelBuilder.input(s, inputs[place].shape, inputs[place].dtype)
        feed[operands[place]] = inputs[place]
    return s.multi(f"com.microsoft.{op}", outputs, *operands, **attributes), feed


def check(rule, op, inputs, fed, outputs=1, remains=False, refused=(), **attributes):
    results, feed = node(s := Sketch(), op, inputs, fed, outputs, **attributes)
    model = ModelBuilder.model(s, *results)
    wanted = session(model).run(None, feed)
    assert [tensor.shape for tensor in load(model).graph.outputs] == [value.shape for value in wanted]
    applied = apply_rule(RULES[rule], model, lambda node: node.op not in refused)
    assert applied.count == 1, applied.skips
    assert any("." in op for op in applied.ops) == remains
    assert not set(refused) & set(applied.ops)
    for got, want in zip(session(applied.model).run(None, feed), wanted, strict=True):
        assert_close(got, want)
    return applied


@pytest.mark.parametrize(
    ("count", "room", "total", "lengths"),
    [(1, 7, 8, [8, 3]), (1, 9, 9, [1, 9]), (3, 5, 8, [8]), (3, 5, 8, [5]), (4, 0, 4, [4, 3]), (4, 9, 4, [4])],
)
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"packed": 1, "do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.4},
        {"local_window_size": 3, "softcap": 2.0},
        {"smooth_softmax": 1},
        {"sink": 1},
        {"refused": ["Where", "Less"], "local_window_size": 2},
    ],
    ids=str,
)
def test_group_query_attention(count, room, total, lengths, form):
    form, batch = dict(form), len(lengths)
    if "local_window_size" in form and total == count:
        lengths = [count] * batch  # Nobody reads the rows of padding, where the kernel's window is erratic.
    parts = [noise(batch, count, heads * 32) for heads in (4, 2, 2)]
    parts = [np.concatenate(parts, 2), None, None] if form.pop("packed", 0) else parts
    # Beyond a sequence's length the kernel leaves a cache undefined, unless it holds zeros.
    filled = np.arange(room)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - count
    pasts = [noise(batch, 2, room, 32) * filled for _ in range(2)]
    angles = tables(8 if "scale" in form else 16) if "do_rotary" in form else [None, None]
    sink = [None, None, noise(4)] if form.pop("sink", 0) else []
    inputs = [*parts, *pasts, np.int32(lengths) - 1, np.array(total, np.int32), *angles, *sink]
    check(
        "unfuse-group-attention",
        "GroupQueryAttention",
        inputs,
        range(6),
        3,
        num_heads=4,
        kv_num_heads=2,
        **form,
    )


@pytest.mark.parametrize(("count", "causal", "masked"), list(itertools.product((1, 3), (0, 1), (0, 1))))
def test_attention_with_a_cache(count, causal, masked):
    mask = np.int32([[1, 0, 1, 1, 1, 1, 1][: 4 + count]] * 2) if masked else None
    settings = {"num_heads": 2, "unidirectional": causal}
    inputs = [
        *(noise(2, count, 8) for _ in range(3)),
        noise(24),
        mask,
        None,
        noise(2, 2, 4, 4),
        noise(2, 2, 4, 4),
    ]
    check("unfuse-attention", "MultiHeadAttention", inputs, (0, 1, 2, 4, 6, 7), 3, **settings)
    inputs = [noise(2, count, 6), noise(6, 24), noise(24), mask, noise(2, 2, 2, 4, 4)]
    check("unfuse-attention", "Attention", inputs, (0, 3, 4), 2, **settings)


def test_attention_to_an_encoder():
    inputs = [noise(1, 2, 8), noise(1, 2, 5, 4), noise(1, 2, 5, 4), noise(24)]
    check("unfuse-attention", "MultiHeadAttention", inputs, range(3), num_heads=2)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[5], [[0, 4, 2], [7, 8, 9]]])
@pytest.mark.parametrize(
    ("shape", "turned"), [((2, 3, 16), 8), ((2, 3, 16), 4), ((2, 2, 3, 8), 8), ((2, 2, 3, 8), 4)]
)
def test_rotary(shape, turned, positions, interleaved):
    partial = {"rotary_embedding_dim": turned, "num_heads": 2} if turned < 8 else {}
    inputs = [noise(*shape), np.int64(positions), *tables(turned // 2)]
    check("unfuse-rotary", "RotaryEmbedding", inputs, (0, 1), interleaved=interleaved, **partial)


def packed(bits, depth, zeros):
    blocks = -(-depth // 16)
    points = {
        None: None,
        "packed": rng.integers(0, 256, (6, -(-blocks * bits // 8)), np.uint8),
        "float": noise(6, blocks),
    }
    weights = rng.integers(0, 256, (6, blocks, 2 * bits), np.uint8)
    return [weights, noise(6 * blocks), points[zeros]], {"K": depth, "N": 6, "bits": bits, "block_size": 16}


@pytest.mark.parametrize(
    ("bits", "depth", "zeros"),
    [(4, 48, None), (4, 40, "packed"), (4, 32, "float"), (8, 48, "packed"), (8, 32, None), (2, 64, None)],
)
def test_packed_matmul(bits, depth, zeros):
    stored, settings = packed(bits, depth, zeros)
    inputs = [noise(3, depth), *stored, None, noise(6)]
    check("unpack-matmul", "MatMulNBits", inputs, [0], **settings)
    applied = check("plain-packed-matmul", "MatMulNBits", inputs, [0], remains=True, **settings)
    assert applied.ops == ["Reshape", "com.microsoft.MatMulNBits", "Reshape", "Add"]


@pytest.mark.parametrize(("kind", "bits"), [("UINT8", 4), ("UINT8", 8), ("INT4", 4), ("UINT4", 4)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_packed_embedding(kind, bits, has_zeros):
    dtype, per_item = (
        helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind)),
        8 // bits if kind == "UINT8" else 1,
    )
    table, zeros = (rng.integers(0, 256, (5, width // per_item)).astype(dtype) for width in (32, 2))
    inputs = [table, np.int64([[4, 0, 2]]), noise(5, 2), *[zeros] * has_zeros]
    check("unpack-gather", "GatherBlockQuantized", inputs, [1], bits=bits, block_size=16)


def drawn(s, op, data, *stored, outputs=1, **attributes):
    return s.multi(f"com.microsoft.{op}", outputs, s.op("Sin", s.input(*data)), *stored, **attributes)


@generates("unfuse-group-attention", cases=4)
def group_attention(s):
    room = s.randint(1, 6)
    stored = "", "", s.weights(1, 2, room, 8), s.weights(1, 2, room, 8), np.int32([room]), np.int32(room + 1)
    return drawn(s, "GroupQueryAttention", (1, 1, 64), *stored, outputs=3, num_heads=4, kv_num_heads=2)


@generates("unfuse-rotary", cases=4)
def rotation(s):
    stored = s.numbers.integers(0, 9, (2, 3)), s.weights(9, 4), s.weights(9, 4)
    return drawn(s, "RotaryEmbedding", (2, 3, 16), *stored, interleaved=s.randint(0, 1))


@generates("unpack-matmul", cases=4)
@generates("plain-packed-matmul", cases=4)
def packed_product(s):
    bits, blocks = s.choice([4, 8]), s.randint(1, 3)
    stored = s.numbers.integers(0, 256, (6, blocks, 2 * bits), np.uint8), s.weights(6 * blocks)
    return drawn(s, "MatMulNBits", (3, 16 * blocks), *stored, K=16 * blocks, N=6, bits=bits, block_size=16)


@generates("unpack-gather", cases=4)
def packed_lookup(s):
    bits, rows = s.choice([4, 8]), s.op("ArgMax", s.input(5, 3))
    table = s.numbers.integers(0, 256, (5, 4 * bits), np.uint8)
    return s.op("com.microsoft.GatherBlockQuantized", table, rows, s.weights(5, 2), bits=bits, block_size=16)
