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
