import numpy as np
import pytest

from tests.rules.sketch import Sketch, applied_once, conv, declines, lacks, refusing, window
from tests.rules.table import for_each, generates

STEPS = ("BatchNormalization", "Mul", "Div", "Add", "Sub", "Neg")


def steps(s, data, channels, axis, rank, count):
    shape = [channels] + [1] * (rank - 1 - axis)
    for _ in range(count):
        op = s.choice(STEPS if axis == 1 else STEPS[1:])
        if op == "BatchNormalization":
            gain, mean = s.gains(channels), s.weights(channels)
            data = s.op(op, data, gain, s.weights(channels), mean, s.gains(channels), epsilon=0.01)
        else:
            operands = [data] if op == "Neg" else [data, s.gains(*s.choice([shape, []]))]
            data = s.op(op, *(operands if op == "Div" or s.random() < 0.7 else operands[::-1]))
    return data


def layer(s, op, data, rank, **settings):
    """Four channels in and four out."""
    if op == "MatMul":
        return s.op(op, data, s.weights(4, 4))
    if op == "Gemm":
        return s.op(op, data, s.weights(4, 4), s.weights(4), alpha=0.5, beta=2.0, transB=s.randint(0, 1))
    return conv(s, data, 4, rank - 2, op, groups=2, **settings)


def shape_for(s, op):
    return {"MatMul": [2, 3, 4], "Gemm": [3, 4]}.get(op) or [2, 4, *s.sizes(s.randint(1, 2), 7, 8)]


@for_each(["Conv", "ConvTranspose", "Gemm", "MatMul"])
def _steps_after_a_layer_fold(op):
    def draw(s):
        s.vary()
        shape = shape_for(s, op)
        rank = len(shape)
        data, axis = layer(s, op, s.input(*shape), rank), rank - 1 if op == "MatMul" else 1
        if s.random() < 0.4:
            perm = s.perm(rank)
            data, axis = s.op("Transpose", data, perm=perm), perm.index(axis)
        return s.op("Mul", steps(s, data, 4, axis, rank, s.randint(0, 3)), s.gains())

    generates(
        "fold-output-normalization", draw, share=0.9, then=lacks("BatchNormalization", "Mul", "Div", "Sub")
    )


@for_each(["Conv", "ConvTranspose", "Gemm", "MatMul"])
def _steps_before_a_layer_fold(op):
    def draw(s):
        s.vary()
        shape = shape_for(s, op)
        rank = len(shape)
        perm = s.perm(rank) if s.random() < 0.4 else list(range(rank))
        data = s.input(*(shape[perm.index(axis)] for axis in range(rank)))
        data = steps(
            s, s.op("Div", data, s.gains()), 4, perm[-1 if op == "MatMul" else 1], rank, s.randint(0, 3)
        )
        data = s.op("Transpose", data, perm=perm)
        if op == "Conv" and s.random() < 0.4:
            data = s.pad(data, ([0, 0] + [1] * (rank - 2)) * 2, s.choice(["constant", "reflect"]))
        return layer(s, op, data, rank, **(window(s, rank - 2) if op == "Conv" else {}))

    generates(
        "fold-input-normalization", draw, share=0.9, then=lacks("BatchNormalization", "Mul", "Div", "Sub")
    )


def camera(s, mean=(0.5, 0.4, 0.3)):
    scaled = s.op("Div", s.input(1, 3, 7, 8), np.array(255, s.dtype))
    return s.op("Div", s.op("Sub", scaled, np.array(mean, s.dtype).reshape(-1, 1, 1)), s.gains(3, 1, 1))


@pytest.mark.parametrize(("pads", "left"), [([0] * 4, ["Conv"]), ([1] * 4, ["Add", "Conv"])])
def test_only_padding_keeps_the_mean(pads, left):
    s = Sketch()
    assert applied_once("fold-input-normalization", s.model(conv(s, camera(s), 3, 2, pads=pads))).ops == left


def test_every_layer_that_reads_the_input_folds_at_once():
    s = Sketch()
    image = camera(s)
    model = s.model(conv(s, image, 3, 2), conv(s, image, 3, 2))
    assert applied_once("fold-input-normalization", model).ops == ["Conv", "Conv"]


@for_each([(0.5,), (0.5, 0.4, 0.3)])
def _the_border_is_corrected(mean):
    def draw(s):
        s.vary()
        return conv(s, camera(s, mean), 3, 2, **window(s, 2))

    generates("fold-shift-into-padded-conv", draw, share=0.5, then=lacks("Sub", "Div"))


def test_a_large_mean_is_subtracted_first():
    s = Sketch()
    centred = s.op("Mul", s.op("Sub", s.input(1, 3, 4, 4), np.float32(1e5)), s.gains())
    assert applied_once("fold-input-normalization", s.model(conv(s, centred, 3, 2))).ops == ["Add", "Conv"]


@pytest.mark.parametrize("factor", [6e4, 1e-7])
def test_float16_weights_stay_in_range(factor):
    s = Sketch(dtype="float16")
    data = s.op("Conv", s.input(1, 2, 3, 3), np.full((2, 2, 1, 1), 3.3, "float16"))
    assert declines("fold-output-normalization", s.model(s.op("Mul", data, np.float16(factor))))


def test_shared_values_and_spatial_constants_do_not_fold():
    s = Sketch()
    image = camera(s)
    features = conv(s, image, 3, 2)
    by_column = s.op("Mul", conv(s, s.input(1, 3, 4, 4), 3, 2), s.gains(2))
    model = s.model(image, features, s.op("Mul", features, s.gains()), by_column)
    assert declines("fold-input-normalization", model) and declines("fold-output-normalization", model)


def test_quantised_weights_stay_quantised():
    s = Sketch()
    weights = s.op("DequantizeLinear", np.ones((2, 3, 1, 1), "int8"), np.float32(0.1))
    model = s.model(s.op("Mul", s.op("Conv", camera(s), weights), s.gains()))
    assert declines("fold-input-normalization", model) and declines("fold-output-normalization", model)


def test_the_half_of_a_gelu_stays_for_the_runtime_to_fuse():
    s = Sketch()
    data = s.input(2, 4)
    gate = s.op("Add", s.op("Erf", s.op("Div", data, np.float32(2**0.5))), np.float32(1))
    gelu = s.op("Mul", s.op("Mul", data, gate), np.float32(0.5))
    assert declines("fold-input-normalization", s.model(s.op("MatMul", gelu, s.weights(4, 4))))


@generates("merge-affine-steps", share=0.8)
def chains_merge(s):
    s.vary(dtypes=("float32", "float64", "float16"))
    return steps(s, s.input(2, 3, 4), 3, 1, 3, s.randint(3, 5))


@pytest.mark.parametrize(("dtype", "ops", "value"), [("float32", "Add Sub", 2**23), ("int64", "Div Mul", 2)])
def test_rounding_on_purpose_does_not_merge(dtype, ops, value):
    s = Sketch(dtype=dtype)
    first, second = ops.split()
    constant = np.array(value, dtype)
    assert declines("merge-affine-steps", s.model(s.op(second, s.op(first, s.input(4), constant), constant)))


@generates("batch-norm-to-mul-add", then=lacks("BatchNormalization"))
def batch_norm_is_spelled_out(s):
    s.vary()
    data = s.input(2, 3, *s.sizes(s.randint(0, 3)))
    gain = s.input(3) if s.random() < 0.5 else s.gains(3)
    return s.op("BatchNormalization", data, gain, s.weights(3), s.weights(3), s.gains(3))


def test_training_mode_is_left_alone():
    s = Sketch()
    data, statistics = conv(s, s.input(2, 3, 4, 4), 3, 2), [s.gains(2) for _ in range(4)]
    model = s.model(s.op("BatchNormalization", data, *statistics, training_mode=1, outputs=3)[0])
    for name in ("batch-norm-to-mul-add", "fold-output-normalization", "affine-to-depthwise-conv"):
        assert declines(name, model)


@generates("affine-to-depthwise-conv", accepts=refusing(*STEPS), then=lacks(*STEPS))
def a_step_becomes_a_depthwise_conv(s):
    s.vary()
    return steps(s, s.input(2, 3, 4, 5), 3, 1, 4, 1)
