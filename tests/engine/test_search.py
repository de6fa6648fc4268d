import numpy as np
import pytest

import graphfit
from benchmarks.random_onnx import random_model
from graphfit.formats import load
from graphfit.profiles import load_profile
from graphfit.rewrite import Kind, rule
from graphfit.rewrite.catalogue import built_in_rules
from graphfit.rewrite.editor import Editor
from graphfit.rewrite.search import Search
from tests.cli_support import BASIC_OPS, sandwich, toy_target
from tests.support import assert_same, parse, written


def applied(result):
    return {entry.rule: entry.count for entry in result.applied}


def ops(model):
    return [node.op_type for node in model.graph.node]


def only(*rules):
    return {"rules": rules, "select": [each.name for each in rules]}


@rule("neg-as-sub", root="Neg", cures_only=True)
def neg_as_sub(node, build):
    return build.op("Sub", np.float32(0), node.inputs[0])


@rule("sub-as-add", root="Sub", cures_only=True)
def sub_as_add(node, build):
    return build.op("Add", node.inputs[0], build.op("Mul", node.inputs[1], -1))


@rule("mul-as-neg", root="Mul")
def mul_as_neg(node, build):
    return build.op("Neg", node.inputs[0]) if node.inputs[1].scalar() == -1 else None


def test_a_rule_is_applied_only_for_the_target_that_needs_it(tmp_path):
    assert ops(graphfit.fix(sandwich(), toy_target(tmp_path)).model) == ["Conv", "Abs", "Add", "Div", "Conv"]
    result = graphfit.fix(sandwich(), toy_target(tmp_path, f"{BASIC_OPS} Softsign"))
    assert (result.applied, result.model, result.verified) == ((), sandwich(), True)


def test_folding_that_the_runtime_does_itself_is_no_gain(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { n = Neg(w) y = Add(x, n) }", {"w": np.float32([1, 2])})
    assert graphfit.fix(model, toy_target(tmp_path)).applied == ()


def test_steps_that_pay_only_together(tmp_path):
    target = toy_target(tmp_path, "Conv Add Mul")
    assert graphfit.fix(sandwich("Neg"), target, **only(neg_as_sub)).applied == ()
    result = graphfit.fix(sandwich("Neg"), target, **only(neg_as_sub, sub_as_add))
    assert (applied(result), result.after.partitions) == ({"neg-as-sub": 1, "sub-as-add": 1}, 1)


def test_rules_that_undo_each_other_end(tmp_path):
    result = graphfit.fix(
        sandwich("Neg"), toy_target(tmp_path, "Conv"), **only(neg_as_sub, sub_as_add, mul_as_neg)
    )
    assert result.applied == ()


def test_a_cure_that_would_open_a_partition_in_the_tail_is_left_while_an_island_is_cured(tmp_path):
    text = """(float[4] x) => (float[4] y) {
        a = Relu(x) b = Neg(a) c = Relu(b) d = Neg(c) e = Relu(d)
        f = Sin(e) g = Neg(f) y = Cos(g) }"""
    result = graphfit.fix(parse(text), toy_target(tmp_path, "Relu Sub"), **only(neg_as_sub))
    assert (result.before.partitions, result.after.partitions) == (3, 1)
    assert ops(result.model) == ["Relu", "Sub", "Relu", "Sub", "Relu", "Sin", "Neg", "Cos"]


def test_one_model_suits_several_targets(tmp_path):
    first = toy_target(tmp_path, "Conv Add Mul Sub", name="first")
    second = toy_target(tmp_path, "Conv Add Mul", name="second")
    rules = only(neg_as_sub, sub_as_add)
    assert "Sub" in ops(graphfit.fix(sandwich("Neg"), first, **rules).model)
    both = graphfit.fix(sandwich("Neg"), [first, second], **rules)
    assert [(each.after.target, each.after.cpu) for each in both.verdicts] == [("first", ()), ("second", ())]


def test_an_opset_too_old_for_the_target_is_converted(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { y = Relu(x) }", opset=9)
    target = toy_target(tmp_path, extra="opset = { min = 13 }")
    result = graphfit.fix(model, target)
    assert (result.before.loads, result.after.loads, result.model.opset_import[0].version) == (
        False,
        True,
        13,
    )
    assert graphfit.fix(model, target, ignore=["convert-opset"]).applied == ()


def test_a_wrong_rule_is_caught_named_and_left_out(tmp_path):
    wrong = rule("softsign-is-sigmoid", root="Softsign")(
        lambda node, build: build.op("Sigmoid", node.inputs[0])
    )
    text = """(float[4] x) => (float[4] y) {
        a = Identity(x) b = Relu(a) c = Softsign(b) d = Identity(c) y = Relu(d) }"""
    result = graphfit.fix(parse(text), toy_target(tmp_path), rules=[wrong])
    assert [(entry.rule, entry.is_fault) for entry in result.left_out] == [("softsign-is-sigmoid", True)]
    assert result.verified and not result.ok
    assert not result.after.cpu
    assert_same(parse(text), result.model)


def test_a_rule_that_raises_is_named_and_the_others_go_on(tmp_path):
    broken = rule("broken", root="Conv")(lambda node, build: 1 / 0)
    result = graphfit.fix(sandwich(), toy_target(tmp_path), rules=[broken])
    assert result.left_out[0].rule == "broken"
    assert "ZeroDivisionError" in result.left_out[0].reason
    assert result.after.partitions == 1


@pytest.mark.parametrize(
    ("approximate", "limit", "is_applied"), [(False, 1, False), (True, 1, True), (True, 1e-4, False)]
)
def test_an_approximation_needs_the_flag_and_stays_within_the_limit(tmp_path, approximate, limit, is_applied):
    near = rule("elu-as-relu", root="Elu", kind=Kind.APPROXIMATE)(
        lambda node, build: build.op("Relu", node.inputs[0])
    )
    model = parse("(float[64] x) => (float[64] y) { a = Elu(x) y = Add(a, ten) }", {"ten": np.float32(10)})
    result = graphfit.fix(model, toy_target(tmp_path), approximate=approximate, max_error=limit, **only(near))
    assert bool(result.applied) == is_applied
    assert [entry.rule for entry in result.left_out] == ["elu-as-relu"] * (approximate and not is_applied)
    if is_applied:
        assert result.errors[0].max_abs == pytest.approx(1, abs=0.01)


def test_a_model_that_cannot_be_run_is_not_rewritten_unless_asked(tmp_path):
    model = parse("(float[4] x) => (float[4] y) { a = Relu(x) b = Softsign(a) y = vendor.Secret(b) }")
    result = graphfit.fix(model, toy_target(tmp_path))
    assert (result.verified, result.withheld, result.applied, result.model) == (False, True, (), model)
    result = graphfit.fix(model, toy_target(tmp_path), unverified=True)
    assert not result.verified
    assert "Softsign" not in ops(result.model)


def test_a_constant_of_gigabytes_is_not_folded(tmp_path):
    text = """(float[2] x) => (float[2] y) {
        huge = Expand(one, sizes)
        part = Slice(huge, zero, two)
        sum = Add(x, part)
        y = Softsign(sum) }"""
    model = parse(text, {"one": np.float32([1]), "sizes": [2**29], "zero": [0], "two": [2]})
    (node,) = graphfit.lint(model, toy_target(tmp_path)).results[0].cpu
    assert node.op == "Softsign"

    loaded = load(model)
    Search(Editor(loaded), [load_profile(toy_target(tmp_path))], built_in_rules()).run()
    assert len(written(loaded)) < 2000


@pytest.mark.parametrize("seed", range(5000, 5024))
def test_random_graphs_keep_their_results_and_a_second_fix_changes_nothing(seed):
    model, target = random_model(seed), ("qnn-htp", "nnapi", "coreml")[seed % 3]
    result = graphfit.fix(model, target)
    # A rule may be left out for its rounding, which a random graph can amplify without bound.
    assert ([each for each in result.left_out if each.is_fault], result.withheld) == ([], False)
    assert_same(model, result.model, ranges=[(-1, 1), (-3, 3)])
    assert result.after.partitions <= result.before.partitions or not result.before.partitions
    assert graphfit.fix(result.model, target).applied == ()


def test_a_model_that_amplifies_rounding_keeps_its_arithmetic_and_is_still_cured(tmp_path):
    @rule("slightly-off", root="Mul")
    def slightly_off(node, build):
        inner = node.inputs[0].made_by("Mul")
        return inner and build.op("Mul", inner.inputs[0], 4.002)

    text = "(float[64] x) => (float[64] y) { a = Mul(x, two) b = Mul(a, two) c = Neg(b) y = Relu(c) }"
    target = toy_target(tmp_path, "Mul Sub Relu")
    result = graphfit.fix(parse(text, {"two": np.float32(2)}), target, **only(slightly_off, neg_as_sub))
    assert (applied(result), result.left_out, result.ok) == ({"neg-as-sub": 1}, (), True)
    assert "sensitive to rounding" in result.notes[0]


@pytest.mark.parametrize(("count", "is_merged"), [(5, True), (100, False)])
def test_arithmetic_before_a_long_ranking_is_left_as_it_is(tmp_path, count, is_merged):
    text = f"""(float[200] x) => (int64[{count}] order) {{
        a = Mul(x, third) b = Mul(a, third) best, order = TopK(b, count) }}"""
    model = parse(text, {"third": np.float32(1 / 3), "count": [count]})
    assert bool(graphfit.fix(model, toy_target(tmp_path, "Mul TopK")).applied) == is_merged


def test_no_cure_is_sought_while_a_dynamic_input_keeps_the_model_from_loading(tmp_path):
    fatal = '[[ops.Relu.limits]]\nfacts = ["inputs.static"]\nallowed = [true]\neffect = "fail"'
    target = tmp_path / "strict.toml"
    target.write_text(f'schema = 1\nexhaustive = true\nsupported = ["Sub"]\n{fatal}')
    model = parse("(float[N] x, float[2] z) => (float[N] y, float[2] w) { y = Relu(x) w = Neg(z) }")
    assert graphfit.fix(model, target, **only(neg_as_sub)).applied == ()
    assert "neg-as-sub" in applied(graphfit.fix(model, target, shapes={"x": [2]}, **only(neg_as_sub)))
