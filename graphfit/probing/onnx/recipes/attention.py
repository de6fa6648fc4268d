"""Attention and position embeddings."""

import numpy as np

from graphfit.probing.choices import require
from graphfit.probing.onnx.sketch import Call, Dims, Operand, Sketch, recipe

HEADS = 4


def _mask(s: Sketch, full: Dims) -> Operand | None:
    kind = s.pick("mask", None, "float", "bool")
    if kind is None:
        return None
    forms = {"2d": full[2:], "3d": (1, *full[2:]), "4d": full, "per batch": (full[0], 1, *full[2:])}
    forms |= {"short": (full[2], full[3] - 1)}
    dtype = "bool" if kind == "bool" else None
    return s.operand("mask", forms[s.pick("mask shape", *forms)], dtype, constant=False, role="setting")


@recipe("Attention")
def attention(s: Sketch) -> Call:
    batch, queries, keys = s.pick("batch", 1, 2), s.pick("queries", 3, 1, 5), 5
    shared, size, value_size = s.pick("key heads", HEADS, 2, 1), 8, s.pick("value size", 8, 10)
    shapes: list[Dims] = [
        (batch, HEADS, queries, size),
        (batch, shared, keys, size),
        (batch, shared, keys, value_size),
    ]
    settings = s.options(is_causal=(1,), scale=(0.1,), softcap=(2.0,), softmax_precision=(1,))
    settings |= s.options(left_window_size=(2,), right_window_size=(0, 1))
    if s.pick("rank", 4, 3, pivots=(3,)) == 3:
        shapes = [(n, length, heads * width) for n, heads, length, width in shapes]
        settings |= {"q_num_heads": HEADS, "kv_num_heads": shared}
    inputs = [s.data(shapes[0]), *(s.operand("keys", shape, constant=False) for shape in shapes[1:])]
    past = s.pick("past", 0, 2, pivots=(2,))
    if past:
        settings["past_key"] = s.operand("past", (batch, shared, past, size), constant=False)
        settings["past_value"] = s.operand("past", (batch, shared, past, value_size), constant=False)
    else:
        settings |= s.option("nonpad_kv_seqlen", (keys - 1,) * batch)
    scores = s.pick("scores", None, 0, 1, 2, 3)
    outputs = 4 if scores is not None else 3 if past else 1
    mask = _mask(s, (batch, HEADS, queries, past + keys))
    call = s.call(*inputs, mask, outputs=outputs, qk_matmul_output_mode=scores, **settings)
    call.unused = () if past else (1, 2)
    return call


@recipe("RotaryEmbedding")
def rotary(s: Sketch) -> Call:
    batch, length, size = s.pick("batch", 1, 2), 3, 8
    settings = s.options(interleaved=(1,), rotary_embedding_dim=(4, size))
    half = settings.get("rotary_embedding_dim", size) // 2
    shape: Dims = (batch, HEADS, length, size)
    if s.pick("rank", 4, 3) == 3:
        shape, settings["num_heads"] = (batch, length, HEADS * size), HEADS
    has_positions = s.flag("has positions", True)
    positions = s.setting("positions", np.zeros((batch, length))) if has_positions else None
    cache = (10, half) if has_positions else (batch, length, half)
    return s.call(s.data(shape), s.operand("cache", cache), s.operand("cache", cache), positions, **settings)


@recipe("LinearAttention")
def linear_attention(s: Sketch) -> Call:
    batch, length, size = s.pick("batch", 1, 2), s.pick("length", 3, 1), 4
    shared = s.pick("key heads", HEADS, 2, 1)
    rule = s.pick("update_rule", "gated_delta", "linear", "gated", "delta")
    query, key = s.data((batch, length, HEADS * size)), (batch, length, shared * size)
    state = s.operand("state", (batch, shared, size, size), constant=False) if s.flag("has state") else None
    decay = s.data(key if s.flag("decay per key") else (batch, length, shared)) if "gated" in rule else None
    beta = s.data((batch, length, shared)) if "delta" in rule else None
    require(s.has("kv_num_heads"))
    inputs = (query, s.data(key), s.data(key), state, decay, beta)
    settings = s.option("scale", 0.5)
    return s.call(*inputs, outputs=2, q_num_heads=HEADS, kv_num_heads=shared, update_rule=rule, **settings)
