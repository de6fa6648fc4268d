"""Rules that get round what one compiler fails on, or leaves on the CPU."""

import numpy as np

from tests.rules.sketch import lacks
from tests.rules.table import generates, written

HEADS = """(float[M,K] x) => (y) { s = Sin(x) n = BatchNormalization(s, g, b, b, v) p = Gemm(n, w, c)
    q = [[MatMul(s, u)|Gemm<alpha=0.5>(s, u, c)]] h = Mul(q, c) y = Add(p, h) }"""
generates(
    "merge-added-layers",
    written(HEADS.replace("K", "4"), g="4", b="4", v=np.float32([1, 2, 3, 4]), w="4,N", u="4,N", c="N"),
    then=lacks("BatchNormalization", "Mul"),
)

GROUP_NORM = """(float[N,6,5,7] x) => (y) { r = Reshape(x, groups) n = InstanceNormalization(r, g, b)
    y = Reshape(n, image) }"""
generates(
    "group-norm-by-channels",
    written(GROUP_NORM, groups=np.int64([0, 3, -1]), image=np.int64([-1, 6, 5, 7]), g="3", b="3"),
    then=lacks("Reshape", "InstanceNormalization"),
)

generates(
    "separate-attention", written("(float[N,M,M] x) => (y) { p = Softmax<axis=-1>(x) y = MatMul(p, x) }")
)

RAGGED = """(float[ [[1,6,5,7|2,3,5,7|30,7|210]] ] x) => (y) { y = Reshape(x, [[rows|tall|both]]) }"""
SIZES = {"rows": [1, 2, 1, 105], "tall": [2, 21, 5], "both": [5, 3, 2, 7]}
generates(
    "reshape-in-steps",
    written(RAGGED, **{name: np.int64(sizes) for name, sizes in SIZES.items()}),
    then=lambda applied: "Max" in applied.ops,
)

LEVELS = """(float[N,6,M,K] x) => (y) { s = Reshape(x, anchors) t = Transpose<perm=[0,3,1,2]>(s)
    a = Reshape(t, rows) p = Sin(x) u = Transpose<perm=[0,2,3,1]>(p) b = Reshape(u, rows)
    g = GlobalMaxPool(x) c = Reshape(g, rows) y = Concat<axis=1>(a, b, c) }"""
generates(
    "join-levels-as-images", written(LEVELS, anchors=np.int64([0, 2, 3, -1]), rows=np.int64([0, -1, 3]))
)

TWO_OUTPUTS = (
    "(float[1,[[20|100]],16] x) => (y, z) { a = Tanh(x) y = MatMul(a, w) b = MatMul(a, u) z = Sigmoid(b) }"
)
generates("join-outputs", written(TWO_OUTPUTS, w="16,3", u="16,5"), target="rk3588", cases=2)

generates(
    "add-channel-groups",
    written("(float[N,M,K,2,3] x) => (y) { y = ReduceSum<keepdims=[[0|1]]>(x, axes) }", axes=np.int64([1])),
    then=lacks("ReduceSum"),
)

POSITIONS = """(int64[1,[[12|16]] ] x) => (y) { e = Equal(x, one) n = Not(e) k = Cast<to=6>(n)
    c = CumSum(k, one) m = Mul(c, k) i = Cast<to=7>(m) p = Add(i, one) g = Gather(table, p) y = Tanh(g) }"""
generates("index-on-four-axes", written(POSITIONS, one=np.int64(1), table="3000,8"), target="rk3588", cases=2)
