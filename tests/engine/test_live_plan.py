"""The verdicts that the search keeps up to date must be those of a plan of the whole model."""

import numpy as np
import pytest

import graphfit
from benchmarks.random_onnx import random_model
from graphfit.formats import load
from graphfit.profiles import load_profile
from graphfit.rewrite import rule
from graphfit.rewrite.catalogue import built_in_rules
from graphfit.rewrite.editor import Editor
from graphfit.rewrite.ledger import Ledger
from graphfit.rewrite.moves import LOOK_AHEAD, Mover
from graphfit.rewrite.rule import Kind
from graphfit.simulate import outline
from tests.support import parse


@pytest.mark.parametrize("target", ["rk3588", "rk3566", "qnn-htp"])
def test_after_a_move_the_penalty_is_nearly_always_that_of_a_fresh_plan(target):
    profile, agreed = load_profile(target, "onnx"), []
    rules = [each for each in built_in_rules() if each.kind is Kind.EXACT]
    for seed in range(6):
        editor = Editor(load(random_model(seed)))
        ledger = Ledger(editor, [outline(editor.model, profile)])
        mover = Mover(editor, ledger, rules)
        for node in list(editor.model.walk()):
            if node in node.graph.members and mover.improve(node, LOOK_AHEAD):
                kept = ledger.total.penalty
                ledger.adopt([outline(editor.model, profile)])
                agreed.append(kept == ledger.total.penalty)
    assert len(agreed) >= 6
    assert sum(agreed) >= 0.95 * len(agreed)


def test_a_cure_is_tried_at_a_reshape_that_only_the_compilers_layouts_put_on_the_cpu():
    @rule("drop-view", root="Reshape", cures_only=True)
    def drop_view(node, build):
        relu = node.inputs[0].made_by("Relu")
        view = relu and relu.inputs[0].made_by("Reshape")
        return view and build.op("Relu", view.inputs[0])

    text = """(float[1,8,3,5] x) => (float[1,8,3,5] y) {
        a = Relu(x) b = Reshape(a, flat) c = Relu(b) d = Reshape(c, image) y = Relu(d) }"""
    model = parse(text, {"flat": np.int64([1, 4, 10, 3]), "image": np.int64([1, 8, 3, 5])})
    result = graphfit.fix(model, "rk3588", rules=[drop_view], select=["drop-view"])
    assert [entry.op for entry in result.before.cpu] == ["Reshape", "Reshape"]
    assert (result.after.partitions, result.after.cpu) == (1, ())


def test_a_node_that_the_runtime_expands_late_is_cured_though_nothing_is_on_the_cpu():
    result = graphfit.fix(
        parse("(float[8] x) => (float[8] y) { a = Relu(x) b = Mish(a) y = Abs(b) }", opset=18), "qnn-htp"
    )
    assert result.before.partitions > result.after.partitions == 1
