"""A rule with no guards of its own stays right, because the editor has them."""

import numpy as np
import onnx
import pytest

from graphfit.formats import load
from graphfit.rewrite import Replace, rule
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.catalogue import built_in_rules
from graphfit.rewrite.editor import Editor
from tests.support import apply_rule, assert_same, parse, written

RULES = {each.name: each for each in built_in_rules()}
W = {"w": np.float32([1, 2])}


@rule("negate-weight", root="Neg")
def negate_weight(neg, build):
    mul = neg.inputs[0].made_by("Mul")
    return mul and build.op("Mul", mul.inputs[0], -mul.inputs[1].array())


@pytest.mark.parametrize(
    ("outputs", "rest"),
    [
        ("float[2] y, float[2] z", "z = Relu(m)"),
        ("float[2] y, float[2] m", ""),
        ("float[2] y, float[2] z", "z = Add(x, w)"),
        (
            "float[2] y, float[2] z",
            """z = If(flag) <then_branch = a () => (float[2] r) { r = Relu(m) },
                             else_branch = b () => (float[2] s) { s = Add(y, w) }>""",
        ),
    ],
    ids=["read twice", "also an output", "shared weight", "captured"],
)
def test_other_readers_keep_their_values(outputs, rest):
    model = parse(f"(float[2] x, bool flag) => ({outputs}) {{ m = Mul(x, w) y = Neg(m) {rest} }}", W)
    applied = apply_rule(negate_weight, model)
    assert applied.count == 1
    assert "Neg" not in applied.ops
    assert_same(model, applied.model)


def test_a_weight_that_the_caller_may_override_is_not_folded():
    applied = apply_rule(
        negate_weight, parse("(float[2] x, float[2] w) => (float[2] y) { m = Mul(x, w) y = Neg(m) }", W)
    )
    assert (applied.count, applied.skips) == (0, ["w is not a constant"])


def test_outputs_that_become_one_tensor_keep_their_names_and_order():
    text = """(float[2,3] x) => (float[2,3] b, float[2,3] z, float[2,3] a) {
        z = Relu(x)
        t = Transpose(z) a = Transpose(t)
        u = Transpose(x) b = Transpose(u) }"""
    applied = apply_rule(RULES["merge-transposes"], parse(text))
    assert sorted(applied.ops) == ["Identity", "Identity", "Relu"]
    assert_same(parse(text), applied.model)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda x, build: build.op("Cast", x, to=np.float16), "is float16, not float32"),
        (lambda x, build: build.op("Concat", x, x, axis=0), "has shape (4,), not (2,)"),
        (lambda x, build: build.op("Gelu", x), "opset 17 has no Gelu"),
    ],
)
def test_a_replacement_that_does_not_fit_is_skipped(make, reason):
    careless = rule("careless", root="Neg")(lambda node, build: make(node.inputs[0], build))
    applied = apply_rule(careless, parse("(float[2] x) => (float[2] y) { y = Neg(x) }"))
    assert applied.ops == ["Neg"]
    assert reason in applied.skips[0]


def test_a_new_constant_carries_shapes_downstream_and_undoing_restores_everything():
    model = parse("(float[6] x, int64[2] s) => (float[A,B] y) { r = Reshape(x, s) y = Relu(r) }")
    loaded = load(model)
    editor, before = Editor(loaded), written(loaded)
    pin = rule("pin", root="Reshape")(lambda node, build: Replace({node.inputs[1]: build.constant([2, 3])}))
    attempt(pin, loaded.graph.nodes[0], editor)
    end = editor.journal.position
    assert loaded.graph.outputs[0].shape == (2, 3)
    editor.journal.seek(0)
    assert (loaded.graph.outputs[0].shape, written(loaded)) == ((None, None), before)
    editor.journal.seek(end)
    assert loaded.graph.outputs[0].shape == (2, 3)


def test_inlined_branches_keep_their_own_weights_and_nested_branches():
    text = """(float[2] x, bool flag) => (float[2] y) {
        first = If(on) <then_branch = a () => (float[2] r) <float k = {3}> {
                t = Mul(x, k)
                r = If(flag) <then_branch = c () => (float[2] p) { p = Add(t, k) },
                              else_branch = d () => (float[2] q) { q = Neg(t) }> },
            else_branch = b () => (float[2] r) { r = Neg(x) }>
        y = If(on) <then_branch = e () => (float[2] r) <float k = {-5}> { t = Mul(first, k) r = Abs(t) },
            else_branch = f () => (float[2] r) { r = Neg(x) }> }"""
    model = parse(text, {"on": True})
    applied = apply_rule(RULES["inline-constant-if"], model)
    assert [node.op_type for node in applied.model.graph.node] == ["Mul", "If", "Mul", "Abs"]
    assert_same(
        model, applied.model, [{"x": np.float32([1, -2]), "flag": np.array(f)} for f in (True, False)]
    )


@pytest.mark.parametrize(
    ("name", "body", "left"),
    [
        ("fold-constants", "n = Neg(w) y = Add(x, n)", ["Add"]),
        ("fold-constants", "n = RandomUniformLike<seed=1.0>(w) y = Add(x, n)", ["RandomUniformLike", "Add"]),
        ("drop-no-op", "a = Dropout(x) b = Relu(a) y = Identity(b)", ["Relu"]),
        ("drop-no-op", "y = Identity(x)", ["Identity"]),
        ("merge-duplicates", "a = Elu(x) b = Elu(x) y = Add(a, b)", ["Elu", "Add"]),
        ("merge-duplicates", "a = Elu(x) b = Elu<alpha=2.0>(x) y = Add(a, b)", ["Elu", "Elu", "Add"]),
        ("merge-duplicates", "a = Sub(x, w) b = Sub(w, x) y = Mul(a, b)", ["Sub", "Sub", "Mul"]),
    ],
)
def test_structural_rules(name, body, left):
    model = parse(f"(float[2] x) => (float[2] y) {{ {body} }}", W)
    applied = apply_rule(RULES[name], model)
    assert applied.ops == left
    assert_same(model, applied.model)


def test_two_random_draws_are_not_one():
    text = "(float[2] x) => (float[2] y) { a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b) }"
    assert apply_rule(RULES["merge-duplicates"], parse(text)).count == 0


def test_a_refused_operator_expands_to_its_definition():
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Selu<gamma=2.0>(x) }", opset=18)
    assert apply_rule(RULES["expand-definition"], model).count == 0
    applied = apply_rule(RULES["expand-definition"], model, accepts=lambda node: node.op != "Selu")
    assert "Selu" not in applied.ops
    assert_same(model, applied.model)


def test_a_function_call_is_inlined_with_its_attributes():
    text = """(float[2,3] x) => (float[2,3] y) { y = local.Leak<slope=0.3>(x) }
        <domain: "local", opset_import: ["" : 17]>
        Leak<slope>(a) => (out) { out = LeakyRelu<alpha: float = @slope>(a) }"""
    applied = apply_rule(RULES["inline-function"], parse(text))
    assert onnx.helper.get_node_attr_value(applied.model.graph.node[0], "alpha") == pytest.approx(0.3)
    assert_same(parse(text), applied.model)
