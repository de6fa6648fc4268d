import numpy as np
import onnx
import pytest

from graphfit.formats import load
from graphfit.probing.cases import Plan
from graphfit.probing.choices import Choices
from graphfit.probing.onnx.cases import OnnxCases
from graphfit.profiles.facts.paths import parse as parse_fact
from tests.support import parse

CASES = OnnxCases(Plan())
# Constant is a tensor to graphfit. ONNX Runtime 1.32 loads none of the others.
NOT_RUNNABLE = {"Constant", "ImageDecoder", "SwiGLU"}
NEWEST_RUNNABLE_OPSET = 28


def test_every_standard_operator_has_a_valid_usual_case():
    schemas = onnx.defs.get_all_schemas_with_history()
    standard = {
        each.name for each in schemas if not each.domain and each.since_version <= NEWEST_RUNNABLE_OPSET
    }
    assert standard - NOT_RUNNABLE <= set(CASES.operators())
    for op in sorted(standard - NOT_RUNNABLE | {op for op in CASES.operators() if "." in op}):
        case = CASES.make(op, Choices({}))
        assert CASES.is_valid(case), op
        (node,) = CASES.nodes([case])
        assert node.op == op


def test_a_quantised_case_is_seen_as_its_group():
    settings = {"type": "qdq-uint16", "weight type": "int8", "weight scales": "channel", "version": 11}
    case = CASES.make("Conv", Choices(settings))
    (node,) = CASES.nodes([case])
    facts = ("inputs.type", "W.quantization", "quantized")
    assert [parse_fact(fact)(node) for fact in facts] == [["uint16", "int8", "int32"], "per-axis", True]
    assert CASES.is_valid(case)


def test_a_case_that_no_runtime_loads_is_invalid():
    assert not CASES.is_valid(CASES.make("Resize", Choices({"antialias": 1, "mode": "nearest"})))


POOL = (
    "AveragePool <kernel_shape = [{0},{0}], strides = [{1},{1}], pads = [{2},{2},{2},{2}], ceil_mode = 1> (x)"
)


@pytest.mark.parametrize(
    ("shape", "node", "constant", "fact", "expected"),
    [
        ("2,3", 'Einsum <equation = "qk, zk -> qz"> (x, x)', None, "einsum_form", "ab,cb->ac"),
        ("2,3,4", "Transpose (x)", None, "axis_order", "210"),
        ("1,3,4,4", "Resize (x, , c)", [1, 1, 1, 1.5], "changed_axes", [3]),
        ("1,3,4,4", "Resize (x, , c)", [1, 1, 1, 1.5], "whole_scales", False),
        ("1,3,4,4", "Resize (x, , c)", [1, 1, 1, 1.5], "scales_match_sizes", True),
        ("1,3,4,4", "Resize (x, , c)", [1, 1, 1, 0.6], "scales_match_sizes", False),
        ("2,3", "Pad (x, c)", [0, 2, 0, 2], "pad_reaches_across", False),
        ("2,3", "Pad (x, c)", [0, 0, 2, 0], "pad_reaches_across", True),
        ("1,1,4,4", POOL.format(3, 2, 0), None, "has_partial_window", True),
        ("1,1,4,4", POOL.format(2, 2, 0), None, "has_partial_window", False),
        ("1,1,2,2", POOL.format(3, 3, 1), None, "skips_last_window", True),
        ("1,1,4,4", POOL.format(3, 2, 0), None, "skips_last_window", False),
        ("2,2", "Gemm (x, x, c)", [1.0, 2.0], "gemm_bias", "row"),
        ("2,2", "Gemm (x, x, c)", [[1.0], [2.0]], "gemm_bias", "column"),
        ("3,2", "LayerNormalization (x, c)", [[1.0, 2.0]], "scale_form", "padded"),
        ("3,0", "Relu (x)", None, "has_empty_tensor", True),
    ],
)
def test_computed_facts(shape, node, constant, fact, expected):
    constants = (
        {} if constant is None else {"c": np.array(constant, np.int64 if "Pad" in node else np.float32)}
    )
    model = load(parse(f"(float[{shape}] x) => (y) {{ y = {node} }}", constants, opset=22))
    assert parse_fact(fact)(model.graph.nodes[0]) == expected
