"""A cure is made only if it saves time, and a large one only if it saves much."""

import numpy as np
import pytest

import graphfit
from graphfit.fixing.blame import first_failing
from graphfit.rewrite import rule
from graphfit.rewrite.moves import Step
from tests.cli_support import sandwich, toy_target
from tests.support import parse


@pytest.mark.parametrize(("crossing_us", "partitions", "severity"), [(200, 1, "error"), (0, 2, "warning")])
def test_a_cure_is_made_and_asked_for_only_if_it_costs_less_than_the_crossing(
    tmp_path, crossing_us, partitions, severity
):
    target = toy_target(tmp_path, extra=f"cost = {{ crossing_us = {crossing_us}, launch_us = 20 }}")
    (linted,) = graphfit.lint(sandwich(), target).results
    (island,) = [finding for finding in linted.findings if finding.code == "GF101"]
    assert (island.severity, bool(island.fix)) == (severity, partitions == 1)
    assert ("takes longer" in (linted.blockers[0].advice or "")) == (partitions == 2)
    result = graphfit.fix(sandwich(), target)
    assert (result.after.partitions, result.ok) == (partitions, True)
    gain = result.to_dict()["estimated_gain"]
    assert gain is None if partitions == 2 else 0.3 < gain["share"] < 0.5


@pytest.mark.parametrize(("gmacs", "is_made"), [(1000, True), (0.01, False)])
def test_a_file_grows_much_only_for_a_large_share_of_the_time(tmp_path, gmacs, is_made):
    @rule("neg-by-table", root="Neg", cures_only=True)
    def neg_by_table(node, build):
        return build.op("Mul", node.inputs[0], np.full(node.output.dims, -1, np.float32))

    text = "(float[1024,16] x) => (float[1024,16] y) { a = MatMul(x, w) b = Neg(a) y = MatMul(b, w) }"
    model = parse(text, {"w": np.eye(16, dtype=np.float32)})
    target = toy_target(tmp_path, "MatMul Mul", f"cost = {{ accelerator_gmacs = {gmacs} }}")
    chosen = {"rules": [neg_by_table], "select": ["neg-by-table"]}
    assert bool(graphfit.fix(model, target, **chosen).applied) == is_made
    assert graphfit.lint(model, target, **chosen).fits != is_made


@pytest.mark.parametrize("fault", [0, 1, 2, 20, 21, 22, 41, 60])
def test_the_step_at_fault_is_found_and_at_once_if_it_is_the_first_to_change_arithmetic(fault):
    rules = [rule(name, root="*")(lambda node, build: None) for name in ("fold", "merge", "scale")]
    steps = [Step(rules[index % 2], "", index, rounds=False) for index in range(60)]
    steps[20] = steps[40] = Step(rules[2], "", 0, rounds=True)
    asked = []
    assert first_failing(steps, lambda count: asked.append(count) or count >= fault) == fault
    assert len(asked) <= (2 if fault == 21 else 10)


def test_a_needless_node_stays_if_the_runtime_needs_it_to_fuse_a_pattern():
    text = """(float[1,64,256] x) => (float[1,64,256] y) {
        m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
        e = Add(v, tiny) s = Sqrt(e) n = Div(d, s) g = Mul(n, ones) b = Add(g, zeros)
        r = Relu(b) a = Abs(r) h = Mul(a, two) y = Mul(h, two) }"""
    constants = {"two": 2, "tiny": 1e-5, "ones": np.ones(256), "zeros": np.zeros(256)}
    model = parse(text, {name: np.float32(value) for name, value in constants.items()}, opset=17)
    result = graphfit.fix(model, "qnn-htp", select=["drop-neutral-arithmetic", "merge-affine-steps"])
    assert [(entry.rule, entry.count) for entry in result.applied] == [("merge-affine-steps", 1)]
