import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.rules.numerics import rewritten, run
from tests.rules.sketch import Sketch, applied_once, declines, lacks
from tests.rules.table import for_each, generates
from tests.support import parse

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(s, op, layout=None):
    (steps, batch, depth), width = s.sizes(3), 3
    direction = s.choice(["forward", "reverse", "bidirectional"] if layout is None else ["forward"])
    ways, rows = 1 + (direction == "bidirectional"), GATES[op] * width

    def sometimes(value):
        return value if layout is None and s.random() < 0.5 else ""

    inputs = [
        s.op("Sin", s.input(steps, batch, depth)),
        s.weights(ways, rows, depth),
        s.weights(ways, rows, width),
    ]
    inputs += [sometimes(s.weights(ways, 2 * rows)), sometimes(np.int32(s.sizes(batch, 1, steps)))]
    inputs += [sometimes(s.weights(ways, batch, width)) for _ in range(1 + (op == "LSTM"))]
    settings = {"hidden_size": width, "direction": direction, "layout": layout}
    if layout is None:
        settings["clip"] = s.choice([None, None, 0.6])
        if op == "LSTM":
            inputs.append(sometimes(s.weights(ways, 3 * width)))
            settings["input_forget"] = s.randint(0, 1)
        elif op == "GRU":
            settings["linear_before_reset"] = s.randint(0, 1)
        else:
            settings["activations"] = [s.choice(["Relu", "Tanh"]) for _ in range(ways)]
    return s.op(op, *inputs, outputs=2 + (op == "LSTM"), **settings)


@for_each(GATES)
def _recurrent_layers(op):
    generates("unroll-recurrent", lambda s: s.vary(9, ["float32"]) or recurrent(s, op), then=lacks(op))


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layers(op):
    s = Sketch(1)
    model = s.model(recurrent(s, op, layout=1)[0])
    values = s.weights(*(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim))
    (wanted,) = ReferenceEvaluator(model).run(None, {"x0": values})
    np.testing.assert_allclose(run(rewritten(model, "unroll-recurrent"), values), wanted, atol=1e-5)


def test_layers_that_cannot_be_unrolled():
    for steps, settings in (("T", {}), (600, {}), (3, {"activations": ["Elu"]})):
        s = Sketch()
        inputs = s.input(steps, 1, 2), s.weights(1, 2, 2), s.weights(1, 2, 2)
        assert declines("unroll-recurrent", s.model(s.op("RNN", *inputs, hidden_size=2, **settings)))


def loop(trips, condition, again, count, opset=17):
    text = f"""(float[2] x) => (float[2] y, float[{count},2] all) {{
        step = Tanh(x)
        y, all = Loop({"trips" if trips else '""'}, {condition}, x)
            <body = body (int64 i, bool go, float[2] s)
            => (bool again, float[2] next, float[2] item) {{
            counted = Cast<to=1>(i)
            scaled = Mul(step, counted)
            next = Add(s, scaled)
            item = Neg(next)
            total = ReduceSum<keepdims=0>(next)
            again = {again} }}> }}"""
    constants = {
        "trips": np.array(trips or 0),
        "yes": np.array(True),
        "two": np.array(2),
        "nine": np.float32(9),
    }
    return parse(text, constants, opset)


@pytest.mark.parametrize("opset", [11, 17, 24])
@pytest.mark.parametrize(
    "case",
    [
        (4, '""', "Identity(go)", 4),
        (1, "yes", "Identity(go)", 1),
        (None, "yes", "Less(i, two)", 3),
        (9, "yes", "Less(i, two)", 3),
    ],
)
def test_loops_of_known_length(case, opset):
    assert "Loop" not in applied_once("unroll-loop", loop(*case, opset)).ops


@pytest.mark.parametrize(
    "case", [(5, "yes", "Less(total, nine)"), (5, '""', "Less(i, two)"), (None, "yes", "Identity(go)")]
)
def test_loops_that_stay(case):
    assert declines("unroll-loop", loop(*case, "N"))


def test_a_loop_that_draws_seeded_numbers_stays():
    model = loop(3, "yes", "Identity(go)", 3)
    body = model.graph.node[1].attribute[0].g
    body.node[0].CopyFrom(helper.make_node("RandomNormalLike", ["s"], ["counted"], seed=1.0))
    assert declines("unroll-loop", model)


BODY = """body = body (float[2] s, float[2] v) => (float[2] t, float[2] o) {
    h = Tanh(s) t = Add(h, v) o = Neg(t) }"""


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(("reads_back", "writes_back"), [(0, 0), (1, 0), (0, 1)])
def test_scans(axis, reads_back, writes_back):
    dims = "2,3" if axis else "3,2"
    text = f"""(float[2] a, float[{dims}] x) => (float[2] y, float[{dims}] z) {{
        y, z = Scan(a, x) <num_scan_inputs=1, scan_input_axes=[{axis}], scan_output_axes=[{axis}],
            scan_input_directions=[{reads_back}], scan_output_directions=[{writes_back}], {BODY}> }}"""
    assert "Scan" not in applied_once("unroll-scan", parse(text)).ops


def test_the_batched_scan_of_opset_8():
    text = f"""(float[2,2] a, float[2,3,2] x) => (float[2,2] y, float[2,3,2] z) {{
        y, z = Scan("", a, x) <num_scan_inputs=1, {BODY}> }}"""
    assert "Scan" not in applied_once("unroll-scan", parse(text, opset=8)).ops


@pytest.mark.parametrize(
    ("result", "reader"),
    [
        ("float[4]", "SequenceAt(edited, end)"),
        ("float[4,3]", "ConcatFromSequence<axis=-1, new_axis=1>(edited)"),
        ("float[12]", "ConcatFromSequence<axis=0>(edited)"),
        ("int64", "SequenceLength(edited)"),
    ],
)
def test_sequences_of_known_items(result, reader):
    text = f"""(float[3,4] x, float[4] extra) => ({result} y) {{
        rows = SplitToSequence<keepdims=0>(x)
        longer = SequenceInsert(rows, extra, end)
        edited = SequenceErase(longer, first)
        y = {reader} }}"""
    applied = applied_once("resolve-sequence", parse(text, {"end": np.array(-1), "first": np.array(0)}))
    assert not any("Sequence" in op for op in applied.ops)


def test_a_sequence_read_at_a_computed_position_stays():
    text = "(float[3,4] x, int64 i) => (float[1,4] y) { rows = SplitToSequence(x) y = SequenceAt(rows, i) }"
    assert declines("resolve-sequence", parse(text))


def branching(then, otherwise="Neg(x)", result="float[2,3]"):
    return parse(f"""(float[2,3] x, bool[1] c, int64[2] i) => ({result} y) {{ y = If(c) <
        then_branch = a () => ({result} p) {{ p = {then} }},
        else_branch = b () => ({result} q) {{ q = {otherwise} }}> }}""")


def test_both_branches_run_and_where_chooses():
    assert applied_once("if-to-where", branching("Log(x)")).ops == ["Log", "Neg", "Reshape", "Where"]
    assert declines("if-to-where", branching("Gather(x, i)"))
    assert declines("if-to-where", branching("RandomNormalLike(x)"))
    assert declines("if-to-where", branching("Transpose(x)", result="float[A,B]"))
