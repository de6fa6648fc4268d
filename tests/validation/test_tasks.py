import numpy as np
import onnx
import pytest

import graphfit
from graphfit.formats import load
from graphfit.validation.gate import Thresholds
from graphfit.validation.rubric import Rubric, TaskChoice
from graphfit.validation.tasks import Sample
from tests.support import parse

RNG = np.random.default_rng(0)
HEAD = """(float[1,4,64] a, float[1,2,64] b) => (float[1,64,6] y) {
    boxes = Abs(a)
    scores = Sigmoid(b)
    both = Concat<axis=1>(boxes, scores)
    %s
    y = Transpose<perm=[0,2,1]>(last)
}"""
FAITHFUL = HEAD % "last = Identity(both)"
IN_ONE_BYTE = HEAD % "q = QuantizeLinear(both, step)  last = DequantizeLinear(q, step)"


@pytest.fixture(autouse=True)
def _seeded():
    RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state


def ending_in(op, shape, name="y", kind="float"):
    operands = "x, x" if op == "MatMul" else "x"
    tokens = "int64[1,8] ids, " if kind == "tokens" else ""
    size = ",".join(map(str, shape))
    return load(parse(f"({tokens}float[] x) => (float[{size}] {name}) {{ {name} = {op}({operands}) }}"))


def measured(model, wants, gots, task=None, feed=None):
    rubric, name = Rubric(model, TaskChoice(task)), model.graph.outputs[0].name
    wants, gots = (
        [each if isinstance(each, dict) else {name: each} for each in side] for side in (wants, gots)
    )
    rubric.recognize(wants)
    return rubric.measure([Sample(feed or {}, want, got) for want, got in zip(wants, gots, strict=True)])


@pytest.mark.parametrize(
    ("op", "shape", "name", "kind", "task"),
    [
        ("MatMul", (1, 10), "y", "float", "classifier"),
        ("Softmax", (1, 512), "y", "float", "classifier"),
        ("MatMul", (1, 8, 9), "y", "tokens", "classifier"),
        ("MatMul", (1, 512), "y", "float", "embedding"),
        ("Tanh", (1, 8, 384), "y", "tokens", "embedding"),
        ("MatMul", (1, 1, 5000), "logits", "tokens", "decoder"),
        ("Softmax", (1, 21, 32, 32), "y", "float", "segmenter"),
        ("MatMul", (1, 63), "landmarks", "float", None),
        ("Tanh", (1, 3, 32, 32), "y", "float", None),
    ],
)
def test_the_task_is_recognised(op, shape, name, kind, task):
    values = [RNG.normal(size=shape)]
    _, score = measured(ending_in(op, shape, name, kind), values, values)
    assert (score and (score.task, pytest.approx(score.value))) == (task and (task, 1))


@pytest.fixture
def head(tmp_path):
    onnx.save(parse(FAITHFUL), tmp_path / "float.onnx")
    onnx.save(parse(IN_ONE_BYTE, {"step": np.float32(2.5)}), tmp_path / "bytes.onnx")
    np.savez(tmp_path / "data.npz", a=RNG.uniform(200, 600, (8, 4, 64)), b=RNG.normal(-2, 2, (8, 2, 64)))
    return tmp_path / "float.onnx", tmp_path / "bytes.onnx", "cpu", tmp_path / "data.npz"


def test_boxes_do_not_hide_scores_that_are_all_zero(head):
    result = graphfit.validate(*head[:3], data=head[3], approximate=True)
    (output,) = result.cpu.outputs
    assert output.cosine > 0.9999
    assert output.top1 is None
    assert {part.name: round(part.cosine, 2) for part in output.parts} == {"boxes": 1, "scores": 0}
    assert (result.passed, result.cpu.score.task, result.cpu.score.value) == (False, "detector", 0)
    assert "F1 of the detections is 0" in result.failures[0]
    assert (
        "the part 'scores'"
        in graphfit.validate(*head[:3], data=head[3], task="none", approximate=True).failures[0]
    )


def test_a_metric_of_ones_own_decides(head):
    def samples_seen(expected, actual):
        return sum(want["y"].shape == got["y"].shape for want, got in zip(expected, actual, strict=True))

    same = head[0], head[0], "cpu"
    assert graphfit.validate(*same, data=head[3], metric=samples_seen, min_score=8).passed
    failures = graphfit.validate(*same, data=head[3], metric=samples_seen, min_score=9).failures
    assert "samples_seen is 8" in failures[0]
    with pytest.raises(graphfit.InputError, match="give --data"):
        graphfit.validate(*same, task="detector")
    with pytest.raises(graphfit.InputError, match="has the form of a segmenter"):
        graphfit.validate(*same, data=head[3], task="Segmenter")


def test_boxes_and_logits_in_two_outputs_are_a_detector():
    want = {
        "y": RNG.uniform(10, 20, (1, 64, 16)),
        "z": np.where(np.arange(64) < 4, 3.0, -900).reshape(1, 64, 1),
    }
    got = want | {"z": np.where(np.arange(64) < 2, 3.0, want["z"].ravel() - 6).reshape(1, 64, 1)}
    errors, score = measured(ending_in("Relu", (1, 64, 16)), [want], [got])
    assert min(each.cosine for each in errors) > 0.99
    assert score.value == pytest.approx(2 / 3)  # Half are recalled, and none is invented.


def test_a_list_of_detections_may_come_in_another_order():
    corners = RNG.uniform(0, 300, (40, 2))
    rows = np.c_[corners, corners + 50, RNG.uniform(size=40), RNG.integers(0, 9, 40)][None]
    model = ending_in("Relu", rows.shape)
    errors, score = measured(model, [rows], [rows[:, ::-1]])
    assert (score.value, Thresholds().shortfalls(errors, score)) == (1, [])
    assert measured(model, [rows], [rows + np.eye(6)[5] * 9])[1].value == 0


def test_luck_on_close_calls_does_not_pass_a_classifier():
    wants = [np.float32([[0.3, 0, -9]])] * 8
    gots = [want + np.float32([[1, 0, 0]]) for want in wants]
    _, score = measured(ending_in("MatMul", (1, 3)), wants, gots)
    assert (score.value, score.cautious) == (1, 0.5)
    assert "may be 0.5 on others" in Thresholds().task_shortfall(score)
    assert Thresholds(score=0.5).task_shortfall(score) is None


def test_padding_is_not_pooled():
    want = RNG.normal(size=(1, 8, 384))
    got, mask = want.copy(), np.int64([[1] * 5 + [0] * 3])
    got[:, 5:] = 7
    model = ending_in("Tanh", want.shape, kind="tokens")
    (error,), score = measured(model, [want], [got], feed={"attention_mask": mask})
    assert (score.value, error.cosine) == pytest.approx((1, 1))
    assert measured(model, [want], [got])[1].value < 0.5


def test_a_small_class_counts_as_much_as_the_background():
    want = np.zeros((1, 2, 32, 32))
    want[:, 0], want[0, 1, 0] = 1, 2
    _, score = measured(ending_in("Softmax", want.shape), [want], [np.minimum(want, [[[1]], [[0]]])])
    assert score.value == pytest.approx((31 / 32 + 0) / 2)


def test_one_close_call_fails_only_a_cosine_that_was_asked_for():
    wants = [np.float32([[0.99, 0.01]])] * 31 + [np.float32([[0.55, 0.45]])]
    errors, score = measured(ending_in("Softmax", (1, 2)), wants, [*wants[:31], np.float32([[0.75, 0.25]])])
    assert errors[0].cosine < 0.97
    assert Thresholds().shortfalls(errors, score) == []
    assert "cosine" in Thresholds(cosine=0.97).shortfalls(errors, score)[0]


def test_a_table_of_probabilities_is_no_detector():
    values = [RNG.uniform(size=(1, 172, 88))]
    assert measured(ending_in("Sigmoid", (1, 172, 88)), values, values)[1] is None
