"""Each wrong candidate here agrees with its original on naive inputs."""

import numpy as np
import pytest

from graphfit.formats import load
from graphfit.rewrite import Builder
from graphfit.rewrite.editor import Editor
from graphfit.validation import Reference, interface_changes
from graphfit.validation.exactness import difference
from graphfit.validation.feeds import make_feed, trial_count
from graphfit.validation.metrics import measure
from graphfit.validation.specs import input_specs
from tests.runtimes.models import convolutions, tflite_convolutions
from tests.support import parse, written
from tests.tflite.models import two_signatures

VECTOR = "(float[16] x) => (float[16] y)"
BRANCH = (
    "y = If(c) <then_branch = t () => (float[16] a) {{ a = {}(x) }}, else_branch = e () "
    "=> (float[16] b) {{ b = Neg(x) }}>"
)
CONSTANTS = {
    "top": np.float32(100),
    "rate": np.int64(16000),
    "table": np.arange(500, dtype=np.float32),
    "cap": np.int64(300),
}


def model(text):
    return parse(text, CONSTANTS).SerializeToString()


def check(original, *candidates, **options):
    with Reference(load(original), original) as reference:
        return [reference.check(candidate, **options) for candidate in candidates]


@pytest.mark.parametrize(
    ("signature", "right", "wrong"),
    [
        (VECTOR, "y = Abs(x)", "y = Identity(x)"),
        (VECTOR, "y = Min(x, top)", "y = Identity(x)"),
        ("(float[16] x, bool c) => (float[16] y)", BRANCH.format("Abs"), "y = Neg(x)"),
        (
            "(float[16] x, int64 n) => (float[16] y)",
            "c = Equal(n, rate) " + BRANCH.format("Abs"),
            "y = Neg(x)",
        ),
        ("(int64[64] i) => (float[64] y)", "y = Gather(table, i)", "j = Min(i, cap) y = Gather(table, j)"),
        (
            "(float[16] x, float top) => (float[16] y)",
            "y = Add(x, top)",
            "k = Constant<value_float=100.0>() y = Add(x, k)",
        ),
        ("(float[N,4] x) => (float[N,4] y)", "y = Softmax<axis=0>(x)", "z = Sub(x, x) y = Exp(z)"),
        (
            "(seq(float[4]) s) => (float[?] y)",
            "y = ConcatFromSequence<axis=0>(s)",
            "z = ConcatFromSequence<axis=0>(s) y = Abs(z)",
        ),
        (
            VECTOR,
            "r = RandomNormalLike(x) y = Add(x, r)",
            "n = Identity(x) r = RandomNormalLike(n) y = Sub(x, r)",
        ),
    ],
)
def test_the_inputs_expose_a_wrong_rewrite(signature, right, wrong):
    original = model(f"{signature} {{ {right} }}")
    # The extra node moves every other, which must not change a random node's numbers.
    moved = model(f"{signature} {{ unused = Identity(cap) {right} }}")
    same, different = check(original, moved, model(f"{signature} {{ {wrong} }}"))
    assert (same.status, different.status) == ("same", "different")
    assert different.reason.startswith("output 'y' differs")


def test_a_dynamic_size_is_tried_at_more_than_one_value():
    signature = "(float[N,4] x) => (float[N,4] y)"
    pinned = model(f"{signature} {{ s = Constant<value_ints=[2,4]>() y = Reshape(x, s) }}")
    (found,) = check(model(f"{signature} {{ y = Identity(x) }}"), pinned)
    assert found.status == "broken"
    assert "x=3x4" in found.reason


def test_sizes_are_searched_until_the_original_runs():
    picky = model(
        "(float[1,N] x) => (float[?,224] y) { s = Constant<value_ints=[-1,224]>() y = Reshape(x, s) }"
    )
    assert check(picky, picky)[0].same


@pytest.mark.parametrize("body", ["y = nobody.Knows(x)", "z = Sub(x, x) y = Div(z, z)"])
def test_an_original_that_cannot_run_or_gives_only_nan_is_not_verified(body):
    original = model(f"{VECTOR} {{ {body} }}")
    assert check(original, original)[0].status == "unverified"


def test_an_original_that_differs_from_itself_is_not_verified():
    training = "r = Constant<value_float=0.5>() t = Constant<value=bool {1}>() y = Dropout(x, r, t)"
    original = model(f"{VECTOR} {{ {training} }}")
    assert check(original, original)[0].status == "unverified"


def test_every_tflite_signature_is_run():
    original = two_signatures()
    edited = load(original)
    (node,) = edited.graphs[1].nodes
    build = Builder(node.graph)
    Editor(edited).replace({node.output: build.op("SQUARE", node.inputs[0])}, build, node)
    same, different = check(original, original, written(edited))
    assert (same.status, different.status) == ("same", "different")
    assert "signature decode" in different.reason


def test_a_split_model_and_a_changed_interface():
    original = model(f"{VECTOR} {{ h = Neg(x) y = Max(h, x) }}")
    head = model("(float[16] x) => (float[16] h) { h = Neg(x) }")
    tail = "(float[16] h, float[16] x) => (float[16] y) {{ y = {}(h, x) }}"
    negated = model(f"{VECTOR} {{ y = Relu(x) }}")
    with Reference(load(original), original) as reference:
        assert reference.check(head, tail=model(tail.format("Max"))).same
        assert reference.check(head, tail=model(tail.format("Min"))).status == "different"
        assert reference.check(head).reason == "it has no output 'y'"
        assert reference.check(negated, convert_feed=lambda feed: {"x": np.abs(feed["x"])}).same


def test_a_quantised_output_must_be_bit_exact_and_is_measured_in_real_values():
    original = tflite_convolutions(None, quantized=True)
    same, different = check(
        original, original, tflite_convolutions(None, quantized=True, middle_scale=0.0201)
    )
    assert (same.status, different.status) == ("same", "different")
    assert different.outputs[0].max_abs == pytest.approx(0.015, rel=0.01) or different.outputs[
        0
    ].max_abs == pytest.approx(0.03, rel=0.01)


def test_a_heavy_model_gets_fewer_trials_and_its_own_second_process():
    heavy = convolutions(size=4096)
    assert (trial_count(load(convolutions())), trial_count(load(heavy))) == (8, 2)
    original = convolutions().SerializeToString()
    with Reference(load(original), original, trials=2) as reference:
        found = reference.check(convolutions(gain=1.01).SerializeToString())
    assert (found.status, found.trials) == ("different", 2)
    assert found.relative_error == pytest.approx(0.01, rel=1e-3)


def test_an_input_that_sets_a_size_stays_small():
    specs = input_specs(load(model("(int64[4] s) => (float[?,?,?,?] y) { y = ConstantOfShape(s) }")))
    assert all(
        1 <= make_feed(specs, trial).values["s"].min() <= make_feed(specs, trial).values["s"].max() <= 5
        for trial in range(8)
    )


@pytest.mark.parametrize(
    ("want", "got", "same"),
    [
        (np.float32([100, 1]), np.float32([100.009, 1.001]), True),
        (np.float32([100, 1]), np.float32([100, 1.002]), False),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), True),
        (np.float32([np.inf, 1]), np.float32([np.inf, 2]), False),
        (np.float32([np.nan, 1]), np.float32([0, 1]), False),
        (np.float32([1]), np.float32([[1]]), False),
        (np.float32([1]), np.float64([1]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
    ],
)
def test_exactness(want, got, same):
    assert (difference(want, got) is None) == same


def test_metrics():
    want = np.float32([[3, 4], [0, 0]])
    error = measure("y", [(want, np.float32([[4, 3], [0, 0]])), (want, want)])
    assert (error.max_abs, error.relative, error.top1) == (1, 0.25, 0.75)
    assert (error.cosine, error.sqnr_db) == pytest.approx((24 / 25, 10 * np.log10(25 / 2)))
    assert measure("y", [(want, want * np.nan)]).mismatch


def test_interface_changes():
    dynamic, renamed = convolutions(batch="N"), convolutions()
    dynamic.metadata_props.add(key="labels", value="cat")
    renamed.graph.node[-1].output[0] = renamed.graph.output[0].name = "z"
    assert interface_changes(load(convolutions(batch="N")), load(convolutions())) == []
    assert interface_changes(load(dynamic), load(renamed)) == [
        "the outputs are [z] instead of [y]",
        "metadata 'labels' is lost or changed",
    ]
