"""Operators that ONNX Runtime replaces by their definitions, judged by the simulator and by QNN itself."""

from collections import Counter

import numpy as np
import pytest
from onnx.shape_inference import infer_shapes

from graphfit.formats import load
from graphfit.profiles import load_profile
from graphfit.runtimes import is_installed, open_toolchain
from graphfit.simulate import outline
from tests.support import parse

SHAPES = {"k": (2, 4, 32), "state": (2, 4, 8, 8), "taps": (4, 1, 3), "heads": (2, 3, 6, 8)}
LINEAR = 'y, s = LinearAttention<kv_num_heads=4, q_num_heads=4, update_rule="linear">(x, k, k%s)'
# The input's shape, the node, its opset, and then the partitions and some of the counts of CPU operators.
CASES = {
    "no past": ("2,4,32", LINEAR % "", 27, 1, {"Scan": 1, "Reshape": 4, "Transpose": 4}),
    "a past of known size": ("2,4,32", LINEAR % ", state", 27, 2, {"Scan": 1, "Reshape": 4}),
    "causal": ("2,4,8", "y, s = CausalConvWithState(x, taps)", 27, 2, {"Conv": 1, "Slice": 1}),
    "a window": ("2,3,4,8", "y = Attention<left_window_size=2>(x, heads, heads)", 25, 1, {"Softmax": 0}),
}


def model(shape, body, opset):
    used = {name: np.ones(dims, np.float32) for name, dims in SHAPES.items() if f" {name}" in body}
    return infer_shapes(parse(f"(float[{shape}] x) => ({body.partition(' =')[0]}) {{ {body} }}", used, opset))


def predicted(name):
    result = outline(load(model(*CASES[name][:3])), load_profile("qnn-htp", "onnx"))
    return len(result.partitions), Counter(each.op for each in result.cpu)


@pytest.mark.parametrize("name", CASES)
def test_the_simulator(name):
    *_, partitions, some = CASES[name]
    count, cpu = predicted(name)
    assert (count, {op: cpu[op] for op in some}) == (partitions, some)


@pytest.mark.skipif(not is_installed("ort-qnn"), reason="QNN is not installed")
def test_qnn_leaves_the_same_nodes():
    with open_toolchain("ort-qnn") as toolchain:
        placements = {name: toolchain.place(model(*CASES[name][:3]).SerializeToString()) for name in CASES}
    real = {
        name: (each.partitions, Counter(node.op for node in each.cpu)) for name, each in placements.items()
    }
    assert real == {name: predicted(name) for name in CASES}
