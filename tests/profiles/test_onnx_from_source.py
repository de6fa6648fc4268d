"""The ONNX profiles that are read from ONNX Runtime's source, on both sides of their limits."""

import numpy as np
import pytest

from graphfit.formats import load
from graphfit.graph import Quantization
from graphfit.profiles import Support, load_profile
from tests.support import parse

NN = "coreml-neuralnetwork"


def one(call, shape=(1, 4, 8, 8), dtype="float", opset=18, y=None, **constants):
    """A model of one node, which reads x and, if it has a shape, y."""
    inputs = {"x": shape} | ({"y": y} if y else {})
    signature = ", ".join(f"{dtype}[{','.join(map(str, dims))}] {name}" for name, dims in inputs.items())
    call = call if call.startswith("out,") else f"out = {call}"
    model = parse(f"({signature}) => (out) {{ {call} }}", constants, opset)
    return load(model).graph.nodes[-1]


def ones(*shape):
    return np.ones(shape, np.float32)


def resize(mode, transform, scale, size=8):
    options = f'mode="{mode}", coordinate_transformation_mode="{transform}", nearest_mode="floor"'
    return one(f"Resize<{options}>(x, , s)", (1, 4, size, size), s=np.float32([1, 1, scale, scale]))


def nearest(transform):
    return resize("nearest", transform, 2)


def clip(low, high):
    return one("Clip(x, a, b)", a=np.float32(low), b=np.float32(high))


def conv(group, dilation):
    return one(f"Conv<group={group}, dilations=[{dilation},{dilation}]>(x, w)", w=ones(4, 4 // group, 3, 3))


def pad(*pads, mode="constant"):
    return one(f'Pad<mode="{mode}">(x, p, v)', p=np.int64(pads * 2), v=np.float32(0))


def gather(rank):
    return one("Gather<axis=1>(x, i)", (2,) * rank, i=np.int64(0))


def transposed_conv(last):
    return one(f"ConvTranspose<pads=[1,1,{last},{last}]>(x, w)", w=ones(4, 4, 3, 3))


def split(*sizes):
    return one("out, rest = Split<axis=1>(x, s)", s=np.int64(sizes))


def refused_facts(target, node):
    return {each.fact or each.kind for each in Support(load_profile(target, "onnx")).refusals(node)}


# The target, the fact at fault, a maker of nodes, and its arguments inside and outside the limit.
EDGES = [
    ("nnapi", "inputs.static", lambda n: one("Relu(x)", (n, 4)), 1, "N"),
    ("nnapi", "input0.type", lambda t: one("Relu(x)", dtype=t), "float", "float16"),
    ("nnapi", "inputs.rank", lambda r: one("Add(x, x)", (2,) * r), 4, 5),
    ("nnapi", "clip_interval", lambda high: clip(0, high), 6, 1),
    ("nnapi", "dilations", lambda group: conv(group, 2), 4, 2),
    ("nnapi", "mode", lambda mode: pad(0, 0, 1, 1, mode=mode), "constant", "reflect"),
    ("nnapi", "pads", lambda n: pad(0, 0, n, n), 1, -1),
    ("nnapi", "outputs.elements.uniform", lambda n: split(n, 4 - n), 2, 1),
    ("nnapi", "shrinks_evenly", lambda size: resize("linear", "half_pixel", 0.5, size), 8, 9),
    ("nnapi", "coordinate_transformation_mode", nearest, "asymmetric", "half_pixel"),
    ("nnapi", "A.shape[:-2]", lambda n: one("MatMul(x, y)", (2, 3, 4), y=(n, 4, 5)), 2, 1),
    ("nnapi", "A.rank", lambda shape: one("MatMul(x, w)", shape, w=ones(4, 5)), (3, 4), (1, 3, 4)),
    ("nnapi", "C.shape[-1]", lambda n: one("Gemm(x, w, c)", (3, 4), w=ones(4, 5), c=ones(n)), 5, 1),
    ("nnapi", "ceil_mode", lambda n: one(f"MaxPool<kernel_shape=[3,3], ceil_mode={n}>(x)"), 0, 1),
    ("nnapi-28", "axes_from_end", lambda axis: one(f"Softmax<axis={axis}>(x)"), 3, 1),
    ("coreml", "inputs.rank", lambda r: one("Relu(x)", (2,) * r), 5, 6),
    ("coreml", "input0.type", lambda t: one("Add(x, x)", dtype=t), "float16", "int32"),
    ("coreml", "input0.shape", lambda n: one("Conv(x, w)", (1, 1, n), w=ones(1, 1, 3)), 16384, 16385),
    ("coreml", "data.rank", gather, 4, 5),
    ("coreml", "resize_scale[:-2]", lambda n: pad(0, n, 1, 1, mode="reflect"), 0, 1),
    ("coreml", "scales", lambda scale: resize("linear", "half_pixel", scale), 2, 1.5),
    ("coreml", "shrinks_evenly", lambda scale: resize("linear", "half_pixel", scale), 0.25, 0.75),
    ("coreml", "clip_interval.uniform", lambda high: clip(0, high), 1, 0),
    ("coreml", "slope.shape[1:]", lambda shape: one("PRelu(x, s)", s=ones(*shape)), (4, 1, 1), (4, 8, 8)),
    ("coreml", "pads.uniform", transposed_conv, 1, 0),
    (NN, "normalized_axes", lambda axis: one(f"Concat<axis={axis}>(x, x)"), -3, 2),
    (NN, "resize_scale[:-2]", lambda n: pad(0, n, 1, 1), 0, 1),
    (NN, "resize_scale[-2:]", lambda scale: resize("nearest", "asymmetric", scale), 2, 0.5),
]


@pytest.mark.parametrize(("target", "fact", "make", "inside", "outside"), EDGES)
def test_a_limit_has_two_sides(target, fact, make, inside, outside):
    assert refused_facts(target, make(inside)) == set()
    assert refused_facts(target, make(outside)) == {fact}


@pytest.mark.parametrize(
    ("make", "first"),
    [
        (lambda: one("Add(x, x)"), 27),
        (lambda: conv(1, 1), 28),
        (lambda: conv(1, 2), 29),
        (lambda: pad(0, 0, 1, 1), 29),
        (lambda: resize("linear", "asymmetric", 2), 29),
        (lambda: resize("linear", "half_pixel", 2), 30),
        (lambda: one("Elu(x)"), 30),
    ],
)
def test_nnapi_takes_a_node_from_one_feature_level_on(make, first):
    node = make()
    taking = [level for level in range(27, 32) if not refused_facts(f"nnapi-{level}", node)]
    assert taking == list(range(first, 32))


@pytest.mark.parametrize(
    ("make", "target"),
    [
        (lambda: one("Erf(x)"), "coreml"),
        (lambda: one("Relu(x)", dtype="float16"), "coreml"),
        (lambda: one("MatMul(x, x)"), "coreml"),
        (lambda: one("LRN<size=3>(x)"), NN),
    ],
)
def test_core_ml_formats_differ(make, target):
    assert [name for name in ("coreml", NN) if not refused_facts(name, make())] == [target]


def test_an_open_clip_is_no_relu6():
    assert refused_facts("nnapi", one("Clip(x, a)", a=np.float32(0))) == {"clip_interval"}


def as_group(node, dtype="uint8", scale=0.5, weights=(1, 0)):
    """The node as the simulator presents a QDQ group. `weights` is their number of scales and zero point."""
    for tensor in [*node.inputs, node.output]:
        count, zero = weights if tensor.is_constant else (1, 0)
        tensor.dtype = np.dtype("int8" if tensor.is_constant else dtype)
        tensor.quantization = Quantization((scale,) * count, (zero,) * count)
    return node


@pytest.mark.parametrize(
    ("target", "make", "settings", "facts"),
    [
        ("nnapi", lambda: conv(1, 1), {"weights": (4, 0)}, set()),
        ("nnapi-28", lambda: conv(1, 1), {"weights": (4, 0)}, {"input1.quantization"}),
        ("nnapi", lambda: conv(1, 1), {"weights": (1, 3)}, {"input1.symmetric"}),
        ("nnapi", lambda: conv(1, 1), {"dtype": "int8"}, {"input0.type", "output0.type"}),
        ("nnapi", lambda: one("Softmax(x)"), {"scale": 1 / 256}, set()),
        ("nnapi", lambda: one("Softmax(x)"), {"scale": 1 / 255}, {"output0.scale"}),
        ("nnapi", lambda: one("Sigmoid(x)"), {}, {"limit"}),
    ],
)
def test_nnapi_takes_only_some_quantised_groups(target, make, settings, facts):
    assert refused_facts(target, as_group(make(), **settings)) == facts
