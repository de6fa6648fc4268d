"""Tiny decoders with random weights, laid out as the usual exporters lay them out."""

import numpy as np
from onnx import helper

from tests.support import parse

VOCABULARY, WIDTH, HEADS, HEAD = 40, 32, 2, 16
PARTS = ("key", "value")


def _constants(layers):
    rng = np.random.default_rng(0)
    angles = np.outer(np.arange(200), 100 ** -(np.arange(HEAD // 2) / 8))
    floats = {"words": rng.normal(size=(VOCABULARY, WIDTH)), "places": rng.normal(size=(200, WIDTH))}
    floats |= {"head": rng.normal(size=(WIDTH, VOCABULARY)), "gain": np.ones(WIDTH), "hide": -1e4, "unit": 1}
    floats |= {"cos": np.cos(angles), "sin": np.sin(angles), "rates": rng.random((1, WIDTH))}
    floats |= {f"w{part}{n}": rng.normal(0, 0.15, (WIDTH, WIDTH)) for part in "qkvo" for n in range(layers)}
    whole = {"zero": 0, "one": 1, "two": 2, "at0": [0], "at1": [1], "at12": [1, 2]}
    whole |= {"split": [0, 0, HEADS, HEAD], "joined": [0, 0, WIDTH]}
    return {k: np.float32(v) for k, v in floats.items()} | {k: np.int64(v) for k, v in whole.items()}


def _model(inputs, body, layers, opset=17):
    names = [f"{n}.{part}" for n in range(layers) for part in PARTS]
    pasts = [
        f'float[batch_size,{HEADS},past_sequence_length,{HEAD}] "past_key_values.{name}"' for name in names
    ]
    presents = [
        f'float[batch_size,{HEADS},"past_sequence_length + sequence_length",{HEAD}] "present.{name}"'
        for name in names
    ]
    text = f"""({", ".join(["int64[batch_size,sequence_length] input_ids", *inputs, *pasts])})
        => (float[batch_size,sequence_length,{VOCABULARY}] logits, {", ".join(presents)}) {{ {body} }}"""
    return parse(text, _constants(layers), opset)


MASK = 'int64[batch_size,"past_sequence_length + sequence_length"] attention_mask'
POSITIONS = {
    "input": "added = Gather(places, position_ids)",
    "table": "added = Gather(places, rows)",
    "slice": "a = Unsqueeze(past, at0)  b = Unsqueeze(total, at0)  added = Slice(places, a, b, at0)",
    "angle": "f = Cast<to=1>(rows)  c = Unsqueeze(f, at1)  turn = Mul(c, rates)  added = Sin(turn)",
    # No export does this, and nothing in it looks like a position.
    "hidden": "r = Mul(rows, two)  added = Gather(places, r)",
}


def _body(position, mask, layers, is_causal=True, has_past=True):
    past = 'sizes = Shape("past_key_values.0.key")  past = Gather(sizes, two)'
    lines = [
        past if has_past else "past = Identity(zero)",
        "ids = Shape(input_ids)  count = Gather(ids, one)  total = Add(past, count)",
        "rows = Range(past, total, one)  slots = Range(zero, total, one)  column = Unsqueeze(rows, at1)",
        f"later = Greater(slots, {'column' if is_causal else 'total'})  late = Cast<to=1>(later)",
        "m = Cast<to=1>(attention_mask)  m4 = Unsqueeze(m, at12)  gaps = Sub(unit, m4)  off = Max(late, gaps)"
        if mask
        else "off = Identity(late)",
        f"bias = Mul(off, hide)  embedded = Gather(words, input_ids)  {POSITIONS[position]}",
        "x0 = Add(embedded, added)",
    ]
    for n in range(layers):
        lines.append(f"n{n} = LayerNormalization(x{n}, gain)")
        for p in "qkv":
            lines.append(f"{p}a{n} = MatMul(n{n}, w{p}{n})  {p}b{n} = Reshape({p}a{n}, split)")
            lines.append(f"{p}{n} = Transpose<perm=[0,2,1,3]>({p}b{n})")
        for part in PARTS:
            kept = f'"past_key_values.{n}.{part}", ' * has_past
            lines.append(f'"present.{n}.{part}" = Concat<axis=-2>({kept}{part[0]}{n})')
        lines.append(f"""t{n} = Transpose<perm=[0,1,3,2]>("present.{n}.key")  s{n} = MatMul(q{n}, t{n})
            b{n} = Add(s{n}, bias)  p{n} = Softmax<axis=-1>(b{n})  y{n} = MatMul(p{n}, "present.{n}.value")
            z{n} = Transpose<perm=[0,2,1,3]>(y{n})  j{n} = Reshape(z{n}, joined)  o{n} = MatMul(j{n}, wo{n})
            x{n + 1} = Add(x{n}, o{n})""")
    return "\n".join([*lines, f"logits = MatMul(x{layers}, head)"])


def decoder(position="input", mask=True, layers=2, is_causal=True):
    inputs = [MASK] * mask + ["int64[batch_size,sequence_length] position_ids"] * (position == "input")
    return _model(inputs, _body(position, mask, layers, is_causal), layers)


def merged():
    """Optimum's pair of models under one If."""
    outputs = ["logits", *(f"present.0.{part}" for part in PARTS)]
    model = _model(["bool[1] use_cache_branch"], "unused = Identity(one)", 1)
    branches = {}
    for name, has_past in (("then_branch", True), ("else_branch", False)):
        graph = _model([], _body("slice", False, 1, has_past=has_past), 1).graph
        made = {output for node in graph.node for output in node.output}
        for names in (each for node in graph.node for each in (node.input, node.output)):
            names[:] = [f"{name}/{each}" if each in made else each for each in names]
        results = [helper.make_tensor_value_info(f"{name}/{each}", 1, None) for each in outputs]
        branches[name] = helper.make_graph(graph.node, name, [], results)
    model.graph.node[0].CopyFrom(helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    return model


def genai(settings=""):
    """As onnxruntime-genai writes it: the operator rotates, and finds its place in the cache by the mask."""
    body = f"""filled = ReduceSum(attention_mask, at1)  less = Sub(filled, one)  last = Cast<to=6>(less)
        sizes = Shape(attention_mask)  size = Gather(sizes, one)  total = Cast<to=6>(size)
        x = Gather(words, input_ids)  q = MatMul(x, wq0)  k = MatMul(x, wk0)  v = MatMul(x, wv0)
        y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
            <num_heads={HEADS}, kv_num_heads={HEADS}, do_rotary=1{settings}>
            (q, k, v, "past_key_values.0.key", "past_key_values.0.value", last, total, cos, sin)
        n, "", "", rest = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>(x, y, gain)
        both = Add(n, rest)  logits = MatMul(both, head)"""
    return _model([MASK], body, 1, opset=21)
