import numpy as np
import pytest

from tests.rules.numerics import axis_of, rewritten, run, run_in_float16, single
from tests.rules.sketch import Sketch, applied_once, declines, lacks, refusing
from tests.rules.table import for_each, generates

FLOAT = ["float32"]


def trailing_norm(op, since, outputs=(1,)):
    def draw(s):
        s.vary(since, FLOAT)
        dims = s.sizes(s.randint(1, 4), 3, 5)
        axis = axis_of(s, dims)
        count = s.randint(1, 2) if op == "LayerNormalization" else 1
        weights = [s.choice([s.weights, s.input])(*dims[axis:]) for _ in range(count)]
        epsilon = s.choice([1e-5, 0.1])
        return s.op(op, s.input(*dims), *weights, axis=axis, epsilon=epsilon, outputs=s.choice(outputs))

    return draw


@for_each([refusing(), refusing("ReduceMax")])
def _layer_and_rms_norm_decompose(accepts):
    draw = trailing_norm("LayerNormalization", 17, (1, 3))
    generates("decompose-layer-norm", draw, accepts, then=lacks("LayerNormalization"))
    generates(
        "decompose-rms-norm", trailing_norm("RMSNormalization", 23), accepts, then=lacks("RMSNormalization")
    )


@pytest.mark.parametrize("size", [0, 1e-3, 1, 3000])
def test_layer_norm_survives_float16(size):
    values = (np.random.default_rng(0).normal(size=(2, 64)) * size).astype(np.float16)
    wanted = run(single("LayerNormalization", [2, 64], np.ones(64, np.float32)), values.astype(np.float32))
    half = single("LayerNormalization", [2, 64], np.ones(64, np.float16), dtype="float16")
    np.testing.assert_allclose(
        run_in_float16(rewritten(half, "decompose-layer-norm"), values), wanted, atol=0.01
    )


generates("normalize-last-axis", trailing_norm("LayerNormalization", 17), share=0.8)
generates("normalize-last-axis", trailing_norm("RMSNormalization", 23), share=0.8)
generates(
    "layer-norm-to-instance-norm",
    trailing_norm("LayerNormalization", 17),
    then=lacks("LayerNormalization"),
)


def test_norms_move_to_the_last_axis_or_to_another_operator():
    s = Sketch()
    with_statistics = s.model(*s.op("LayerNormalization", s.input(2, 3), s.weights(3), outputs=3))
    assert declines("normalize-last-axis", with_statistics)
    assert declines("layer-norm-to-instance-norm", with_statistics)


@generates("decompose-instance-norm", then=lacks("InstanceNormalization"))
def instance_and_group_norm(s, op="InstanceNormalization", since=7, **settings):
    s.vary(since, FLOAT)
    x = s.input(s.randint(1, 2), 6, *s.sizes(s.randint(1, 3), 3, 5))
    return s.op(op, x, s.weights(6), s.weights(6), epsilon=s.choice([1e-5, 0.1]), **settings)


def grouped(s):
    return instance_and_group_norm(s, "GroupNormalization", 21, num_groups=s.choice([1, 2, 3, 6]))


generates(
    "instance-norm-to-layer-norm",
    lambda s: instance_and_group_norm(s, since=17),
    then=lacks("InstanceNormalization"),
)


def test_instance_and_group_norm():
    for seed in range(8):
        s = Sketch(seed)
        model = s.model(grouped(s))
        model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
        assert "GroupNormalization" not in applied_once("group-norm-to-instance-norm", model).ops


@generates("decompose-lp-norm", then=lacks("LpNormalization"))
def lp(s):
    s.vary(9, FLOAT)
    return s.op("LpNormalization", s.op("Relu", s.input(3, 2, 4)), axis=s.randrange(-3, 3), p=s.randint(1, 2))


def test_mean_variance_and_lp_norm():
    for axes in ([0, 2, 3], [1, 2, 3]):
        applied_once(
            "decompose-mean-variance-norm",
            single("MeanVarianceNormalization", [2, 3, 4, 5], axes=axes, opset=13),
        )


@generates("decompose-training-batch-norm", then=lacks("BatchNormalization"))
def batch_norm_in_training_mode(s, training=1):
    s.vary(17, FLOAT)
    inputs = (
        s.input(2, 3, *s.sizes(s.randint(1, 2), 3, 5)),
        s.weights(3),
        s.weights(3),
        s.input(3),
        s.input(3),
    )
    return s.op("BatchNormalization", *inputs, training_mode=training, momentum=0.7, outputs=1 + 2 * training)


def test_batch_norm_in_training_mode():
    s = Sketch()
    assert declines("decompose-training-batch-norm", s.model(batch_norm_in_training_mode(s, 0)))


def spelled_out(s, centred=True, axes=None, mean_axes=None, epsilon_inside=True):
    axes, x, epsilon = axes or s.choice([[-1], [1, 2], [2]]), s.input(2, 4, 4), np.array(1e-3, s.dtype)
    if centred:
        x = s.op("Sub", x, s.op("ReduceMean", x, axes=mean_axes or axes))
    square = s.op("Mul", x, x) if s.random() < 0.5 else s.op("Pow", x, np.array(2, s.dtype))
    variance = s.op("ReduceMean", square, axes=axes)
    if epsilon_inside:
        root = s.op("Sqrt", s.op("Add", *s.sample([variance, epsilon], 2)))
    else:
        root = s.op("Add", s.op("Sqrt", variance), epsilon)
    y = s.op("Div", x, root) if s.random() < 0.5 else s.op("Mul", s.op("Reciprocal", root), x)
    for op in ("Mul", "Add")[: s.randint(0, 2)]:
        y = s.op(op, y, s.weights(*s.choice([(4,), (1, 1, 4), (4, 1), (2, 1, 1)])))
    return y


generates("fuse-layer-norm", lambda s: s.vary(17, FLOAT) or spelled_out(s), then=lacks("ReduceMean"))
generates("fuse-rms-norm", lambda s: s.vary(23, FLOAT) or spelled_out(s, False), then=lacks("ReduceMean"))


@pytest.mark.parametrize(
    "fault", [{"axes": [1]}, {"axes": [2], "mean_axes": [1]}, {"epsilon_inside": False}, {"centred": False}]
)
def test_lookalikes_are_not_layer_norm(fault):
    s = Sketch()
    assert declines("fuse-layer-norm", s.model(spelled_out(s, **fault)))


@generates("fuse-l2-norm", then=lambda applied: applied.ops == ["LpNormalization"])
def l2_norm_fuses(s, floor=1e-12):
    s.vary(11, FLOAT)
    x = s.input(2, 3, 4)
    norm = s.op("Clip", s.op("ReduceL2", x, axes=[s.randrange(-3, 3)]), np.float32(floor))
    return s.op("Div", x, s.op("Expand", norm, shape=[2, 3, 4]))


def test_l2_norm_fuses():
    s = Sketch()
    assert declines("fuse-l2-norm", s.model(l2_norm_fuses(s, 0.5)))
