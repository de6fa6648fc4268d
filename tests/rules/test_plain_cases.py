"""Generators that one line of ONNX text can say. The edges of these rules are tested with their families."""

import numpy as np

from tests.numerics.cases import feed_forward, flat_index, rms_norm
from tests.rules.sketch import lacks, refusing
from tests.rules.table import generates, written

CONSTANTS = {
    **{name: np.float32(value) for name, value in (("zero", 0), ("half", 0.5), ("one", 1), ("two", 2))},
    "yes": np.array(True),
    "no": np.array(False),
    "first": np.array(0),
    "three": np.array(3),
    "row": "M",
    "square": "M,M",
    "filters": "2,3,1,1",
    "gains": "4",
    "ones": np.ones(4, np.float32),
    "none": np.zeros(0, np.float32),
    "picks": np.array([2, 0, 0]),
    "some": np.array([False, True]),
    "blocks": np.array([1, 1, 2, 2, 3, 3]),
    "image": np.array([1, 1, 6, 6]),
    "byte": np.uint8(100),
    "units": np.array([1, 1, 1]),
    "table": np.arange(24, dtype=np.uint8).reshape(6, 4),
}
# A rule, and the operators that it must remove; then its graph's inputs, and nodes that end in y.
ROWS = """
divide-before-softmax Mul; float[N,M] x; s = Mul([[x, half|two, x]]) y = Softmax<axis=0>(s)
constant-factor-last; float[N,M] x; p = Mul(x, x) y = Mul([[row|half]], p)
add-to-sub Add; float[N,M] x; s = Add([[x, row|half, x]]) y = Mul(s, two)
cast-from-bool-as-where Cast; bool[N,M] x; y = Cast<to=[[1|10]]>(x)
cast-in-two-steps; uint8[N,M] x; y = Cast<to=[[7|11]]>(x)
cast-like-to-cast CastLike; [[float|float16|int32]][N] x; y = CastLike(row, x)
channel-order-to-conv Gather; float[N,3,M,K] x; y = Gather<axis=1>(x, picks)
decompose-binarizer ai.onnx.ml.Binarizer; float[N,M] x; y =
    ai.onnx.ml.Binarizer<threshold=[[0.0|0.5|-2.0]]>(x)
decompose-mean-variance-norm MeanVarianceNormalization; float[N,M] x; s = Sin(x) y =
    MeanVarianceNormalization<axes=[0,1]>(s)
dequantize-table; float[6,N] x; i = ArgMax(x) r = Gather(table, i) y = DequantizeLinear(r, half, byte)
drop-idle-resize Resize; float[N,3,M,K] x; y = Resize<mode="[[nearest|linear|cubic]]">(x, , ones)
drop-needless-repeat Expand; float[N,M] x; y = Expand(x, units)
drop-neutral-arithmetic Add Sub Mul Div; float[N,M] x; y = [[Add(x, zero)|Sub(x, zero)|Mul(one, x)|Div(x,
    one)]]
drop-no-op Identity Dropout; float[N,M] x; a = [[Identity|Dropout]](x) y = Tanh(a)
drop-settled-where Where; float[N,M] x; y = Where([[yes|no]], x, row)
drop-unused-pool-indices; float[N,3,M,K] x; y, places = MaxPool<kernel_shape=[ [[1|2]], 2]>(x)
expand-determinant Det; [[float[N,2,2]|float[N,3,3] ]] x; s = Sin(x) y = Det(s)
fold-channel-order-into-conv Gather; float[N,3,M,K] x; g = Gather<axis=1>(x, picks) y = Conv(g, filters)
fold-constants Tanh MatMul; float[N,M] x; c = [[Tanh(row)|MatMul(row, square)]] y = Add(x, c)
fold-into-input-quantization Add Sub Mul Div; uint8[N,M] x; d = DequantizeLinear(x, half, byte) y =
    [[Add|Sub|Mul|Div]](d, two)
fuse-block-shuffle Transpose; float[1,4,3,3] x; r = Reshape(x, blocks) t = Transpose<perm=[0,1,4,2,5,3]>(r)
    y = Reshape(t, image)
fuse-gemm MatMul Add; float[N,M] x; p = MatMul(x, square) y = Add([[p, row|row, p]])
group-norm-to-instance-norm GroupNormalization; float[N,4,M,3] x; s = Sin(x) y =
    GroupNormalization<num_groups=[[1|2|4]]>(s, gains, gains)
if-to-where If; float[N,M] x, bool c; y = If(c) <then_branch = a () => (float[N,M] p) { p = [[Tanh|Log]](x)
    }, else_branch = b () => (float[N,M] q) { q = Neg(x) }>
inline-constant-if If; float[N,M] x; y = If([[yes|no]]) <then_branch = a () => (float[N,M] p) { p =
    [[Tanh|Log]](x) }, else_branch = b () => (float[N,M] q) { q = Neg(x) }>
inline-function local.F; float[N,M] x; y = local.F(x) } <domain: "local", opset_import: ["": 21]> F (a) =>
    (b) { b = [[Neg|Tanh]](a)
is-nan-to-equal IsNaN; float[N,M] x; l = [[Log|Sqrt]](x) y = IsNaN(l)
match-pow-types; float[N,M] x; y = Pow(x, [[three|first]])
merge-casts; [[uint8|int16|bool]][N,M] x; a = Cast<to=[[1|6|7]]>(x) y = Cast<to=[[1|6|11]]>(a)
merge-duplicates; float[N,M] x; a = Mul(x, row) b = Mul(x, row) y = [[Add|Max]](a, b)
narrow-float64; float[N,M] x; d = Cast<to=11>(x) n = [[Neg|Abs|Transpose]](d) y = Cast<to=1>(n)
resolve-constant-compress Compress; float[N,M] x; c = Compress<axis=[[0|1]]>(x, some) y =
    ReduceSum<keepdims=0>(c)
resolve-sequence SequenceAt; float[N,M] x; s = SplitToSequence<axis=[[0|1]]>(x) y = SequenceAt(s, first)
round-float64; float[N,M] x; d = Cast<to=11>(x) n = [[Tanh(d)|Mul(d, d)]] y = Cast<to=1>(n)
simplify-concat; float[N] x; y = Concat<axis=0>([[x, none|none, x, row]])
unroll-loop Loop; float[M] x; z, all = Loop(three, yes, x) <body = b (int64 i, bool go, float[M] s) => (bool
    again, float[M] t, float[M] o) { h = Tanh(s) t = [[Add|Mul]](h, row) o = Neg(t) again = Identity(go) }>
    y = ReduceSum<keepdims=0>(all)
unroll-scan Scan; float[N,M] x; z, y = Scan(row, x) <num_scan_inputs=1, body = b (float[M] s, float[M] v) =>
    (float[M] t, float[M] o) { h = Tanh(s) t = [[Add|Mul]](h, v) o = Neg(t) }>
"""


def graph(inputs, nodes, **constants):
    used = {name: value for name, value in CONSTANTS.items() if name in nodes}
    return written(f"({inputs}) => (y) {{ {nodes} }}", (21,), **used | constants)


for line in ROWS.replace("\n   ", "").strip().splitlines():
    head, inputs, nodes = line.split("; ")
    name, *gone = head.split()
    generates(name, graph(inputs, nodes), then=lacks(*gone), cases=8)

ATTENTION = written(
    "(float[1,2,M,K] x) => (y) { s = Sin(x) y = Attention<is_causal=[[0|1]]>(s, s, s) }", (23,)
)
generates("expand-definition", ATTENTION, refusing("Attention"), then=lacks("Attention"), cases=4)
CUBIC = 's = Sin(x) y = Resize<mode="cubic">(s, , scales)'
generates(
    "approximate-resize",
    graph("float[N,3,M,K] x", CUBIC, scales=np.float32([1, 1, 2, 3])),
    within=0.6,
    cases=4,
)
SWAPPED = "m = [[Tanh|Sigmoid]](x) g = Gather(wide, ids) u = Unsqueeze(g, axis) y = Add(u, m)"
LOOKUP = graph("int32[1,16] ids, float[1,1,1,16] x", SWAPPED, wide="3000,16", axis=np.array([1]))
generates("reorder-nodes", LOOKUP, target="rk3588", cases=2)


# These cure what goes wrong in the target's float16, so only `fix` applies them.
for name, draw in {
    "guard-norm": lambda s: rms_norm(s.uniform(2e4, 3e4)),
    "scale-into-range": lambda s: feed_forward(
        f"y = LayerNormalization<epsilon={s.random():.3f}>(sum, ones)"
    ),
    "index-in-integers": lambda s: flat_index(s.randint(60, 100)),
    "clip-before-decay": graph("float[N,M] x", "y = Softplus(x)"),
}.items():
    generates(name, draw, target="qnn-htp", cases=2)
