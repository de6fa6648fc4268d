"""Each case is judged by the simulator and, if it is installed, by Rockchip's compiler itself."""

import re

import numpy as np
import pytest
from onnx.shape_inference import infer_shapes

import graphfit
from graphfit.formats import load
from graphfit.profiles import load_profile
from graphfit.rulebook.padding.windows import split_pad_from_window
from graphfit.runtimes import is_installed, open_toolchain
from graphfit.simulate import outline
from tests.support import apply_rule, parse

PROFILE = load_profile("rk3588", "onnx")
FLOATS = {
    "zero": 0,
    "matrix": np.ones((16, 8)),
    "half": 0.5,
    "one": 1,
    "two": 2,
    "root": 2**0.5,
    "gains": np.ones(8),
    "table": np.ones((3000, 16)),
    "bins": np.arange(16).reshape(1, 16, 1, 1),
    "taps": np.ones((4, 16, 3, 3)),
    "narrow": np.ones((16, 3)),
    "unit": [1],
    "naught": [0],
    "other_matrix": np.arange(128).reshape(16, 8),
    "pair": [1, 1],
    "no_pair": [0, 0],
    "queries": np.arange(1024).reshape(1, 4, 16, 16) / 1024,
    "window_mask": -np.arange(98).reshape(1, 2, 1, 7, 7),
    "bank": np.ones((2, 1, 1, 256)),
    "dozen_gains": np.ones(12),
    "by_pixel": np.ones((12, 1, 3, 3)),
    "fours": np.ones(4),
    "means": np.zeros(4),
    "variances": np.full(4, 2),
}
INTS = {
    "i0": [0],
    "i1": [1],
    "i2": [2],
    "i3": [3],
    "i4": [4],
    "end": [99],
    "mask_axes": [1, 2],
    "sides": [1, 4, 24],
    "flat": [1, 3, 1, 49],
    "tall": [1, 1, 3, 7, 7],
    "back": [1, 3, 7, 7],
    "heads": [1, 2, 24, 100],
    "pixels": [1, 4, 2, 2, 8, 8],
    "wide": [1, 4, 16, 16],
    "picks": np.indices((1, 3, 8, 8))[1] // 2,
    "thirds": [8, 8, 8],
    "merged": [1, 16, 10, 10],
    "row_end": [0, 0, 0, 4],
    "last": [-1],
    "before_start": [-99],
    "eights": [1, 8, 8, 8],
    "one_row": [1, 1, -1],
    "rows": [16, 16],
    "threes": [1, 4, 4, 3],
    "parts": [2, 8, 3, 2, 8],
    "first": 0,
    "second": 1,
    "third": 2,
    "border": [0, 0, 1, 1, 0, 0, 1, 1],
    "ends": [0, 0, 1, 0, 0, 1],
    "groups": [1, 2, 8, 7, 7],
    "sevens": [1, 16, 7, 7],
    "tiles": [1, 16, 4, 2, 4, 2],
    "windows": [1, 16, 16, 4],
    "one_axis": np.moveaxis(np.mgrid[:1, :8, :8, 2:4], 0, -1),
    "two_axes": np.moveaxis(np.mgrid[:1, :8, :8, 2:4], 0, -1)[:, ::-1],
    "six": [1, 8, 8, 1, 4, 2],
    "by_channel": [1, 8, 1, 1],
    "four_heads": [1, 16, 4, 16],
    "two_groups": [1, 2, -1],
    "odd_image": [1, -1, 7, 7],
    "by_window": [2, 2, 3, 7, 7],
    "scores": [4, 3, 7, 7],
    "odd_parts": [4, 7, 3, 3, 12],
    "ones": [1, 1, 1],
    "patches": [64, 2, 4, 2],
    "by_patch": [1, 16, 16, 4],
    "sequences": [4, 16, 16],
    "by_anchor": [1, 2, 8, 5, 5],
    "anchors": [1, 50, 8],
    "by_anchor_rows": [1, -1, 3],
    "tokens": [1, 49, -1],
    "by_head": [1, 2, 24, 49],
    "plain_rows": [-1, 7],
    "i8": [8],
    "i16": [16],
    "batch_of_four": [4, 8, 8, 8],
    "radix": [1, 2, 32, 48, 48],
    "patch_rows": np.arange(16).reshape(8, 2).T,
    "unfolded": [1, 32, 64],
}
CONSTANTS = {name: np.float32(value) for name, value in FLOATS.items()}
CONSTANTS |= {name: np.array(value, np.int64) for name, value in INTS.items()}
CONSTANTS |= {"q_step": np.float32(0.05), "q_zero": np.int8(0)}
ATTENTION = """a = Relu(x) h = Reshape(a, heads) q, k, v = Split<axis=2>(h, thirds) %s p = Softmax<axis=-1>(s)
    u = Transpose<perm=[0,1,3,2]>(p) o = MatMul(v, u) r = Reshape(o, merged) y = Relu(r)"""
SCALED_SCORES = "t = Transpose<perm=[0,1,3,2]>(q) m = MatMul(t, k) s = Mul(m, half)"
SCALED_QUERIES = "m = Mul(q, half) t = Transpose<perm=[0,1,3,2]>(m) s = MatMul(t, k)"
PHASES = """e = Slice(x, i0, end, i2, i2) o = Slice(x, i1, end, i2, i2) a = Slice(e, i0, end, i3, i2)
    b = Slice(o, i0, end, i3, i2) c = Slice(e, i1, end, i3, i2) d = Slice(o, i1, end, i3, i2)
    y = Concat<axis=1>(a, b, c, d)"""
PADDED_MEAN = "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=%d>(x)"
CORNERS = 'Resize<mode="linear", coordinate_transformation_mode="align_corners">'
QKV = """r = Reshape(x, parts) t = Transpose<perm=[2,0,3,1,4]>(r) q = Gather(t, first) k = Gather(t, second)
    v = Gather(t, third) u = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, u) p = Softmax<axis=-1>(s)
    y = MatMul(p, v)"""
TOKENS = """a = Relu(x) t = Transpose<perm=[0,2,1]>(a) m = MatMul(t, matrix) s = Sigmoid(m)
    y = Transpose<perm=[0,2,1]>(s)"""
LONG_ATTENTION = """k = MaxPool<kernel_shape=[1,1], strides=[1025,1]>(x) t = Transpose<perm=[0,1,3,2]>(k)
    s = MatMul(x, t) p = Softmax<axis=-1>(s) o = MatMul(p, k) y = Transpose<perm=[0,3,1,2]>(o)"""
LAYER_NORM = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
    e = Add(v, half) s = Sqrt(e) n = Div(d, s) g = Mul(n, gains) y = Add(g, gains)"""
GLU = "a = Relu(x) p, q = Split<axis=%d>(a) s = Sigmoid(q) m = Mul(p, s) y = Tanh(m)"
GROUP_NORM = """a = Tanh(x) r = Reshape(a, two_groups) n = InstanceNormalization(r, pair, no_pair)
    b = Reshape(n, odd_image) y = Tanh(b)"""
WINDOWS = """r = Reshape(x, odd_parts) t = Transpose<perm=[2,0,3,1,4]>(r) a, b, c = Split(t, ones)
    q = Squeeze(a, i0) k = Squeeze(b, i0) v = Squeeze(c, i0) u = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, u)
    w = Reshape(s, by_window) m = Add(w, window_mask) n = Reshape(m, scores) p = Softmax<axis=-1>(n)
    y = MatMul(p, v)"""
CONSTANT_QUERIES = """a = Tanh(x) h = Reshape(a, four_heads) k = Transpose<perm=[0,2,3,1]>(h)
    v = Transpose<perm=[0,2,1,3]>(h) s = MatMul(queries, k) m = Mul(s, half) p = Softmax<axis=-1>(m)
    y = MatMul(p, v)"""
SHARED_HEADS = """q = Tanh(x) v = Slice(q, i0, i1, i1) k = Transpose<perm=[0,1,3,2]>(v) s = MatMul(q, k)
    p = Softmax<axis=-1>(s) y = MatMul(p, v)"""
PATCHES = """a = Tanh(x) r = Reshape(a, patches) t = Transpose<perm=[0,2,1,3]>(r) s = Reshape(t, by_patch)
    u = Transpose<perm=[0,3,2,1]>(s) v = Reshape(u, sequences) y = MatMul(v, matrix)"""
ANCHORS = "a = Tanh(x) r = Reshape(a, by_anchor) t = Transpose<perm=[0,3,4,1,2]>(r) y = Reshape(t, anchors)"
TWO_HEADS = "a = Tanh(x) p = MatMul(a, matrix) q = MatMul(a, other_matrix) y = %s(p, q)"
WIDE_POOL = "y = AveragePool<kernel_shape=[{0},{0}], strides=[{0},{0}], ceil_mode=1, count_include_pad=1>(x)"
# The input's shape, the nodes, and the operators left on the CPU: None if the compiler gives up.
ASSIGNMENT = "a = Tanh(x) p = Slice(x, i0, i2, i3) u = Sigmoid(p) s = ScatterND(a, %s, u) y = Tanh(s)"
LEVELS = """a = MaxPool<kernel_shape=[2,2]>(x) b = MaxPool<kernel_shape=[3,3]>(a)
    t = Transpose<perm=[0,2,3,1]>(a) u = Transpose<perm=[0,2,3,1]>(b) p = Reshape(t, by_anchor_rows)
    q = Reshape(u, by_anchor_rows) y = Concat<axis=1>(p, q)"""
PLANE_TO_TOKENS = """a = Conv<group=12>(x, by_pixel) t = Transpose<perm=[0,2,3,1]>(a) r = Reshape(t, tokens)
    m = LayerNormalization<axis=-1, epsilon=0.01>(r, dozen_gains, dozen_gains) u = Transpose<perm=[0,2,1]>(m)
    y = ReduceMean<axes=[2]>(u)"""
ROTARY = """a = Tanh(x) o = Slice(a, i1, end, i3, i2) n = Neg(o) e = Slice(a, i0, end, i3, i2)
    p = Unsqueeze(n, last) q = Unsqueeze(e, last) c = Concat<axis=-1>(p, q) r = Reshape(c, eights)
    y = Tanh(r)"""
UNFOLD = """a = Tanh(x) r = Gather<axis=2>(a, patch_rows) c = Gather<axis=4>(r, patch_rows)
    t = Transpose<perm=[0,1,2,4,3,5]>(c) u = Reshape(t, unfolded) y = Tanh(u)"""
SOFTMAX_ROWS = """a = MaxPool<kernel_shape=[2,2]>(x) r = Reshape(a, plain_rows) p = Softmax<axis=1>(r)
    s = Reshape(p, back) g = GlobalAveragePool(s) f = Flatten(g) y = Gemm<transB=1>(f, narrow)"""
SLICED_HEADS = """a = MaxPool<kernel_shape=[2,2]>(x) h = Reshape(a, by_head) q = Slice(h, i0, i8, i2)
    k = Slice(h, i8, i16, i2) v = Slice(h, i16, end, i2) t = Transpose<perm=[0,1,3,2]>(q) s = MatMul(t, k)
    p = Softmax<axis=-1>(s) w = Transpose<perm=[0,1,3,2]>(v) y = MatMul(p, w)"""
STANDARDISED = """w, m, v = BatchNormalization<training_mode=1>(queries, fours, fours, means, variances)
    y = Add(x, w)"""
CASES = {
    "levels of 6 channels": ("1,6,6,6", LEVELS, {"Reshape"}),
    "levels of 24 channels": ("1,24,6,6", LEVELS, set()),
    "a ragged plane to tokens": ("1,12,9,9", PLANE_TO_TOKENS, {"Reshape"}),
    "rotary pairs": ("1,8,8,8", ROTARY, set()),
    "unfold": ("1,8,16,16", UNFOLD, set()),
    "softmax of rows": ("1,3,8,8", SOFTMAX_ROWS, set()),
    "sliced heads": ("1,48,8,8", SLICED_HEADS, set()),
    "standardised weights": ("1,4,16,16", STANDARDISED, None),
    "split attention": (
        "1,64,48,48",
        "a = Relu(x) r = Reshape(a, radix) y = ReduceSum<keepdims=0>(r, i1)",
        {"Reshape"},
    ),
    "one slice assigned twice": (
        "1,8,8,8",
        ASSIGNMENT.replace("y = Tanh(s)", "t = ScatterND(s, one_axis, u) y = Tanh(t)") % "one_axis",
        {"ScatterND"},
    ),
    "a computed numerator": ("1,4,8,8", "a = Sigmoid(x) c = Clip(a, half, half) y = Div(c, a)", set()),
    "division in int8": (
        "1,8,8,8",
        "a = QuantizeLinear(x, q_step, q_zero) b = DequantizeLinear(a, q_step, q_zero) c = Sigmoid(b) "
        "d = QuantizeLinear(c, q_step, q_zero) e = DequantizeLinear(d, q_step, q_zero) f = Div(b, e) "
        "g = QuantizeLinear(f, q_step, q_zero) y = DequantizeLinear(g, q_step, q_zero)",
        {"Div"},
    ),
    "whole groups": ("1,4,16", "y = Relu(x)", set()),
    "ragged groups": ("1,4,12", "y = Relu(x)", {"Reshape"}),
    "a CPU operator needs no image": ("1,4,12", "y = Sinh(x)", {"Sinh"}),
    "nor a packed one": ("1,4,12", "y = Exp(x)", {"Exp"}),
    "any layout": ("1,4,12", "y = Elu(x)", set()),
    "ragged planes": (
        "1,3,7,7",
        "a = Relu(x) b = Reshape(a, flat) y = MaxPool<kernel_shape=[1,2]>(b)",
        {"Reshape"},
    ),
    "ragged lines": ("1,3,8,8", "a = Relu(x) b = GatherElements<axis=1>(a, picks) y = Tanh(b)", {"Reshape"}),
    "five axes": ("1,3,7,7", "a = Reshape(x, tall) b = Relu(a) y = Reshape(b, back)", set()),
    "groups of eight channels": ("1,16,7,7", GROUP_NORM, set()),
    "groups of two channels": ("1,4,7,7", GROUP_NORM, {"Reshape"}),
    "masked windows": ("4,7,108", WINDOWS, set()),
    "constant queries": ("1,16,64", CONSTANT_QUERIES, None),
    "shared heads": ("1,4,16,16", SHARED_HEADS, {"Expand"}),
    "patches": ("1,16,8,8", PATCHES, set()),
    "anchors": ("1,16,5,5", ANCHORS, set()),
    "two heads added": ("1,8,16", TWO_HEADS % "Add", None),
    "two heads subtracted": ("1,8,16", TWO_HEADS % "Sub", set()),
    "a pool just beyond the image": ("1,8,7,7", WIDE_POOL.format(8), set()),
    "a pool far beyond the image": ("1,8,7,7", WIDE_POOL.format(9), {"AveragePool"}),
    "unread": ("1,4,8,8", "a = Sinh(x) y = Relu(x)", set()),
    "no-op": ("1,4,8,8", "a = Relu(x) b = Dropout(a) y = Tanh(b)", set()),
    "reciprocal": ("1,4,8,8", "y = Reciprocal(x)", {"Div"}),
    "gelu": ("1,4,8,8", "a = Div(x, root) e = Erf(a) b = Add(e, one) c = Mul(x, b) y = Mul(c, half)", set()),
    "patch merging": ("1,8,8,8", PHASES, set()),
    "attention": ("1,48,10,10", ATTENTION % SCALED_SCORES, set()),
    "scaled queries": ("1,48,10,10", ATTENTION % SCALED_QUERIES, None),
    "pixel shuffle": (
        "1,16,8,8",
        "a = Reshape(x, pixels) b = Transpose<perm=[0,1,4,2,5,3]>(a) y = Reshape(b, wide)",
        set(),
    ),
    "einsum": ("1,16,24", 'y = Einsum<equation="nka,km->nma">(x, matrix)', set()),
    "and": (
        "1,4,8,8",
        "a = Less(x, one) b = Less(x, half) c = And(a, b) n = Neg(x) y = Where(c, x, n)",
        {"Cast", "Less"},
    ),
    "float64": (
        "1,4,8,8",
        "a = Relu(x) b = Cast<to=11>(a) c = Mul(b, b) d = Cast<to=1>(c) y = Tanh(d)",
        set(),
    ),
    "int64": ("1,4,8,8", "a = ArgMax<axis=1>(x) b = Cast<to=1>(a) y = Tanh(b)", {"ArgMax", "Cast"}),
    "times zero": ("1,4,8,8", "a = Sinh(x) b = Mul(a, zero) y = Add(x, b)", set()),
    "gated channels": ("1,8,12,12", GLU % 1, set()),
    "gated rows": ("1,8,12,12", GLU % 3, {"Reshape"}),
    "sums down the rows": ("1,8,12,10", "a = Relu(x) b = CumSum(a, i2) y = Elu(b)", set()),
    "mean of ragged planes": (
        "2,3,5,7",
        "a = Relu(x) m = ReduceMean<axes=[1]>(a) y = Add(m, a)",
        {"Reshape"},
    ),
    "hard sigmoid": ("1,4,12", "y = HardSigmoid(x)", set()),
    "channel shuffle": (
        "1,16,7,7",
        "a = Relu(x) b = Reshape(a, groups) c = Transpose<perm=[0,2,1,3,4]>(b) y = Reshape(c, sevens)",
        set(),
    ),
    "five groups of axes": (
        "1,16,8,8",
        "a = Relu(x) b = Reshape(a, tiles) c = Transpose<perm=[0,2,4,1,3,5]>(b) y = Reshape(c, windows)",
        {"Transpose"},
    ),
    "pad of channels last": (
        "1,8,8,16",
        "a = Transpose<perm=[0,3,1,2]>(x) p = Pad(a, border) y = Conv(p, taps)",
        {"Pad"},
    ),
    "pad of a product": ("1,4,8,16", "a = MatMul(x, matrix) b = Tanh(a) y = Pad(b, border)", {"Pad"}),
    "raw pads": ("1,16,8,8", "a = Relu(x) p = Pad(a, border) y = Conv(p, taps)", None),
    "listed pads": (
        "1,16,8,8",
        "a = Relu(x) k = Constant<value=int64[8]{0,0,1,1,0,0,1,1}>() p = Pad(a, k) y = Conv(p, taps)",
        set(),
    ),
    "padded pool on one axis": ("1,8,16", "p = Pad(x, ends) y = MaxPool<kernel_shape=[3]>(p)", None),
    "masked fill": ("1,4,8,8", "m = Less(x, one) a = Tanh(x) y = Where(m, zero, a)", {"Less"}),
    "padding that counts": ("1,4,8,8", PADDED_MEAN % 1, set()),
    "padding that does not": ("1,4,8,8", PADDED_MEAN % 0, {"AveragePool"}),
    "long strides": ("1,4,16,16", "y = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x)", set()),
    "reflected rows": ("1,12", 'y = Pad<mode="reflect">(x, row_end)', {"Reshape"}),
    "reflected rows before a Gemm": (
        "1,12",
        'p = Pad<mode="reflect">(x, row_end) y = Gemm(p, matrix)',
        {"Pad"},
    ),
    "mirror": ("1,4,8,8", "y = Slice(x, last, before_start, i3, last)", set()),
    "upside down": ("1,4,8,8", "y = Slice(x, last, before_start, i2, last)", {"Slice"}),
    "a maximum of one": ("1,8,1,8", "a = Relu(x) b = ReduceMax<axes=[2]>(a) y = Tanh(b)", set()),
    "a sigmoid in any layout": ("3,4,5", "y = Sigmoid(x)", set()),
    "one pixel": ("1,8,1,1", f"y = {CORNERS}(x, , , eights)", set()),
    "whole gaps": ("1,8,2,2", f"y = {CORNERS}(x, , , eights)", set()),
    "uneven gaps": ("1,8,4,4", f"y = {CORNERS}(x, , , eights)", {"Resize"}),
    "cubic at the corners": ("1,8,2,2", f"y = {CORNERS.replace('linear', 'cubic')}(x, , , eights)", None),
    "one group": (
        "1,16,7,7",
        "a = Reshape(x, one_row) n = InstanceNormalization(a, unit, naught) y = Reshape(n, sevens)",
        set(),
    ),
    "flattened rows": (
        "1,16,16",
        "a = Reshape(x, rows) g = Gemm(a, narrow) r = Reshape(g, threes) y = Transpose<perm=[0,3,1,2]>(r)",
        set(),
    ),
    "qkv": ("2,8,48", QKV, set()),
    "anchors last": ("1,84,8400", "a = Relu(x) y = Transpose<perm=[0,2,1]>(a)", {"Transpose"}),
    "many tokens in an image": ("1,16,8400", TOKENS, set()),
    "a long softmax": ("1,8,8200", "y = Softmax<axis=2>(x)", {"exSoftmax13"}),
    "a softmax across anchors": ("1,16,4,8400", "y = Softmax<axis=1>(x)", set()),
    "attention on many tokens": ("1,1,8200,8", LONG_ATTENTION, set()),
    "layer norm spelled out": ("1,3,5,8", LAYER_NORM, set()),
    "slice assignment": ("1,8,8,8", ASSIGNMENT % "one_axis", set()),
    "box assignment": ("1,8,8,8", ASSIGNMENT % "two_axes", set()),
    "gather of the only index": (
        "1,8,8,8",
        "a = Tanh(x) r = Reshape(a, six) g = Gather<axis=3>(r, first) s = Reshape(g, eights) y = Tanh(s)",
        set(),
    ),
    "tile of one channel": ("1,1,8,8", "a = Tanh(x) t = Tile(a, by_channel) y = Tanh(t)", set()),
    "integer division": (
        "1,4,6,8",
        "a = Tanh(x) i = Cast<to=7>(a) d = Div(i, third) f = Cast<to=1>(d) y = Tanh(f)",
        {"Cast", "Div"},
    ),
    "dynamic": ("N,4,8,8", "y = Relu(x)", None),
    "layer norm": ("1,4,8", "y = LayerNormalization<axis=-1, epsilon=0.01>(x, gains, gains)", set()),
    "layer norm by default": ("1,4,8", "y = LayerNormalization(x, gains, gains)", None),
    "split of a batch": (
        "4,16,1,24",
        "a = Tanh(x) c = Conv(a, bins) r = Reshape(c, sides) l, u = Split<axis=1>(r) y = Sub(l, u)",
        None,
    ),
}


def model(shape, body, opset=17):
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", body)}
    return infer_shapes(parse(f"(float[{shape}] x) => (y) {{ {body} }}", used, opset))


def predicted(proto):
    result = outline(load(proto), PROFILE)
    return {each.op for each in result.cpu} if result.loads else None


@pytest.fixture(scope="module")
def compiler():
    if not is_installed("rknn"):
        pytest.skip("RKNN is not installed")
    with open_toolchain("rknn", {"chip": "rk3588"}) as toolchain:
        yield toolchain


@pytest.mark.parametrize("name", CASES)
def test_the_simulator(name):
    shape, body, expected = CASES[name]
    assert predicted(model(shape, body)) == expected


@pytest.mark.parametrize("name", CASES)
def test_the_compiler(name, compiler):
    shape, body, expected = CASES[name]
    placement = compiler.place(model(shape, body).SerializeToString())
    assert ({node.op for node in placement.cpu} if placement.loads else None) == expected


# Nodes on an input of 1,8,8,8, and the partitions.
SCHEDULES = {
    "in order": ("a = Relu(x) b = Sinh(a) c = Tanh(a) d = Cosh(b) y = Mean(c, d)", 2),
    "a Transpose waits": ("a = Relu(x) c = Transpose<perm=[0,3,1,2]>(a) b = Sinh(a) y = Mean(c, b)", 2),
    "a no-op is no layer": ("a = Relu(x) b = Sinh(a) c = Identity(b) d = Cosh(c) y = Cast<to=1>(d)", 1),
    "integers between CPU layers": (
        "i = Cast<to=7>(x) r = Reshape(i, one_row) s = CumSum(r, third) y = Neg(s)",
        2,
    ),
    "a repeated batch": ("a = Relu(x) b = Expand(a, batch_of_four) y = Sigmoid(b)", 2),
    "casts for And": ("a = Less(x, one) b = Less(x, half) c = And(a, b) y = Cast<to=1>(c)", 2),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_simulated_schedule(name):
    body, partitions = SCHEDULES[name]
    assert len(outline(load(model("1,8,8,8", body)), PROFILE).partitions) == partitions


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_compilers_schedule(name, compiler):
    body, partitions = SCHEDULES[name]
    assert compiler.place(model("1,8,8,8", body).SerializeToString()).partitions == partitions


def two_heads():
    head = """a{0} = Conv(x, w{0}) b{0} = MaxPool<kernel_shape=[3,3]>(a{0})
        t{0} = Transpose<perm=[0,2,3,1]>(a{0}) u{0} = Transpose<perm=[0,2,3,1]>(b{0})
        p{0} = Reshape(t{0}, s{0}) q{0} = Reshape(u{0}, s{0}) y{0} = Concat<axis=1>(p{0}, q{0}) """
    constants = {f"w{n}": np.full((n, 8, 1, 1), 1 / n, np.float32) for n in (4, 20)}
    constants |= {f"s{n}": np.array([1, -1, n]) for n in (4, 20)}
    text = f"(float[1,8,10,10] x) => (y4, y20) {{ {head.format(4)} {head.format(20)} }}"
    return infer_shapes(parse(text, constants, 17))


def test_a_detectors_first_head_is_finished_before_the_second(tmp_path):
    result = graphfit.fix(two_heads(), "rk3588", tmp_path / "fixed.onnx", config=False)
    assert (result.before.partitions > 1, result.after.partitions, result.verified) == (True, 1, True)
    if is_installed("rknn"):
        with open_toolchain("rknn", {"chip": "rk3588"}) as toolchain:
            assert toolchain.place(two_heads().SerializeToString()).partitions > 1
            assert toolchain.place(tmp_path / "fixed.onnx").partitions == 1


def test_a_table_of_integers_may_be_read_by_computed_indices():
    text = "(int64[1,4] x) => (float[1,4] y) { g = GatherElements<axis=1>(t, x) y = Cast<to=1>(g) }"
    proto = parse(text, {"t": np.arange(16).reshape(1, 16)}, 17)
    assert "GatherElements" in predicted(proto)
    if is_installed("rknn"):
        with open_toolchain("rknn", {"chip": "rk3588"}) as toolchain:
            assert toolchain.place(proto.SerializeToString()).loads


def reading_the_mean(last):
    norm = "y, mean = LayerNormalization<axis=-1, epsilon=0.01>(x, gains, gains)"
    text = f"(float[1,4,8] x) => (y, {last}) {{ {norm} {'z = Tanh(mean)' * (last == 'z')} }}"
    return infer_shapes(parse(text, {"gains": CONSTANTS["gains"]}))


def test_a_second_output_may_be_an_output_but_not_be_read():
    assert [predicted(reading_the_mean(last)) is not None for last in ("mean", "z")] == [True, False]


def test_each_lowering_changes_some_case():
    models = [load(model(*case[:2])) for case in CASES.values()] + [load(reading_the_mean("z"))]
    models += [load(model("1,8,8,8", body)) for body, _ in SCHEDULES.values()]

    def verdicts(left_out=None):
        kept = [name for name in PROFILE.runtime.lowerings if name != left_out]
        profile = PROFILE.replace(runtime=PROFILE.runtime.replace(lowerings=kept))
        results = (outline(each, profile) for each in models)
        return [(each.loads, len(each.partitions), {node.op for node in each.cpu}) for each in results]

    with_all = verdicts()
    assert [name for name in PROFILE.runtime.lowerings if verdicts(name) == with_all] == []


# The input's shape, the nodes, and the operators that rk3576, rk3588 and rk3566 leave on the CPU.
SWAP = "a = Relu(x) b = Transpose<perm=[0,2,1]>(a) y = Relu(b)"
BY_CHIP = {
    "whole groups": ("1,4,16", "y = Relu(x)", ["", "", "Reshape"]),
    "ragged groups": ("1,4,12", "y = Relu(x)", ["", "Reshape", "Reshape"]),
    "a long swap": ("1,8400,88", SWAP, ["", "Transpose", "Reshape Transpose"]),
    "an odd swap": ("1,6,8", SWAP, ["", "Reshape", "Reshape Transpose"]),
    "a product of rows": ("1,4,8,16", "a = Relu(x) y = MatMul(a, matrix)", ["", "", "Transpose"]),
    "height for width": ("1,4,12,12", "a = Relu(x) y = Transpose<perm=[0,1,3,2]>(a)", ["", "", "Transpose"]),
    "transposes that cancel": (
        "1,16,4,4",
        "a = Relu(x) b = Transpose<perm=[0,2,3,1]>(a) c = MatMul(b, matrix) y = Transpose<perm=[0,3,1,2]>(c)",
        ["", "", ""],
    ),
    "softmax": ("1,8,4,4", "y = Softmax<axis=1>(x)", ["", "", "exSoftmax13"]),
}
CHIPS = ("rk3576", "rk3588", "rk3566")


def listed(cpu):
    return " ".join(sorted({node.op for node in cpu}))


@pytest.mark.parametrize("name", BY_CHIP)
def test_the_simulator_on_each_chip(name):
    shape, body, expected = BY_CHIP[name]
    results = [outline(load(model(shape, body)), load_profile(chip, "onnx")) for chip in CHIPS]
    assert [listed(each.cpu) for each in results] == expected


@pytest.mark.skipif(not is_installed("rknn"), reason="RKNN is not installed")
@pytest.mark.parametrize("chip", CHIPS)
def test_the_compiler_on_each_chip(chip):
    with open_toolchain("rknn", {"chip": chip}) as toolchain:
        left = {name: toolchain.place(model(*BY_CHIP[name][:2]).SerializeToString()).cpu for name in BY_CHIP}
    expected = {name: BY_CHIP[name][2][CHIPS.index(chip)] for name in BY_CHIP}
    assert {name: listed(cpu) for name, cpu in left.items()} == expected


def test_opset_20_is_refused():
    assert [predicted(model("1,4,8,8", "y = Relu(x)", opset)) for opset in (19, 20)] == [set(), None]


def test_only_many_long_kernels_stall_the_compiler():
    def bank(count):
        convs = " ".join(f"c{n} = Conv<strides=[1,{n + 1}]>(x, bank)" for n in range(count))
        return model("1,1,1,1024", f"{convs} y = Concat<axis=3>({', '.join(f'c{n}' for n in range(count))})")

    stalls = [
        any(why.fact == "rknn_kernel_pieces" for _, why in outline(load(bank(count)), PROFILE).failures)
        for count in (2, 26)
    ]
    assert stalls == [False, True]


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("scaled queries", "scale-after-product"),
        ("layer norm by default", "spell-out-defaults"),
        ("raw pads", "merge-pad-into-window"),
        ("pad of channels last", "merge-pad-into-window"),
    ],
)
def test_fix_goes_around_the_importer(name, cure, tmp_path):
    result = graphfit.fix(model(*CASES[name][:2]), "rk3588", tmp_path / "fixed.onnx", config=False)
    assert result.verified
    assert cure in {each.rule for each in result.applied}
    assert predicted(tmp_path / "fixed.onnx") == set()


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("ragged planes", "reshape-in-steps"),
        ("a ragged plane to tokens", "reshape-in-steps"),
        ("levels of 6 channels", "join-levels-as-images"),
        ("split attention", "add-channel-groups"),
        ("standardised weights", "fold-constants"),
    ],
)
def test_fix_leaves_one_partition(name, cure, tmp_path):
    path = tmp_path / "fixed.onnx"
    result = graphfit.fix(model(*CASES[name][:2]), "rk3588", path, config=False)
    assert (result.verified, result.after.partitions) == (True, 1)
    assert cure in {each.rule for each in result.applied}
    if is_installed("rknn"):
        with open_toolchain("rknn", {"chip": "rk3588"}) as toolchain:
            assert toolchain.place(path).partitions == 1


def test_fix_puts_a_lookup_before_the_arithmetic_on_a_mask(tmp_path):
    text = """(int64[1,16] ids, float[1,1,1,16] mask) => (float[1,1,16,16] y) {
        m = Tanh(mask) g = Gather(table, ids) u = Unsqueeze(g, i1) y = Add(u, m) }"""
    proto, path = parse(text, CONSTANTS, 17), tmp_path / "fixed.onnx"
    assert len(outline(load(proto), PROFILE).groups) == 2
    result = graphfit.fix(proto, "rk3588", path, config=False)
    assert "reorder-nodes" in {each.rule for each in result.applied}
    assert len(outline(load(path), PROFILE).groups) == 1
    assert not graphfit.fix(path, "rk3588", tmp_path / "again.onnx", config=False).applied


def test_fix_joins_the_partitions_of_robertas_positions(tmp_path):
    text = """(int64[1,16] ids) => (float[1,16,16] y) {
        e = Equal(ids, second) n = Not(e) c = Cast<to=6>(n) s = CumSum(c, second) m = Mul(s, c)
        w = Cast<to=7>(m) p = Add(w, second) t = GatherElements<axis=1>(types, p)
        a = Gather(table, ids) b = Gather(table, t) d = Gather(table, p) u = Add(a, b) y = Add(u, d) }"""
    proto = infer_shapes(parse(text, {**CONSTANTS, "types": np.zeros((1, 32), np.int64)}, 17))
    result = graphfit.fix(proto, "rk3588", tmp_path / "fixed.onnx", config=False)
    assert (result.before.partitions, result.after.partitions, result.verified) == (2, 1, True)
    if is_installed("rknn"):
        with open_toolchain("rknn", {"chip": "rk3588"}) as toolchain:
            assert toolchain.place(tmp_path / "fixed.onnx").partitions == 1


def test_the_pads_that_a_rule_makes_do_not_crash_the_importer(compiler):
    padded = model("1,16,8,8", "a = Relu(x) y = Conv<pads=[1,1,1,1]>(a, taps)")
    split = apply_rule(split_pad_from_window, padded)
    assert split.ops == ["Relu", "Pad", "Conv"]
    assert predicted(split.model) == set()
    assert compiler.place(split.model.SerializeToString()).loads
