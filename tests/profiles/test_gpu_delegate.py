"""LiteRT's GPU delegate, against what its own model builder said of each model."""

import numpy as np
import pytest

import graphfit
from graphfit.formats import load
from graphfit.formats.tflite.builder import scaled
from tests.tflite.litert import Case, assert_same

IMAGE = (1, 6, 8, 4)


def model(middle, shape=IMAGE, dtype="float32"):
    """`middle` between two operators that the delegate takes."""
    case = Case()
    x = case.data(shape, dtype)
    x = case.op("RELU", x, quantization=x.quantization)
    y = middle(case, x)
    return case.to_bytes(case.op("RELU", y, quantization=y.quantization))


def sliced(begin, end, strides=None, **masks):
    strides = strides or [1] * len(begin)
    return lambda c, x: c.op("STRIDED_SLICE", x, begin=begin, end=end, strides=strides, **masks)


def with_constant(op, *shape, **settings):
    def middle(c, x):
        values = c.floats(*shape) if x.is_float else c.constant(np.full(shape, 30), "int8", scaled(0.01))
        return c.op(op, x, values, quantization=x.quantization, **settings)

    return middle


def twice(op):
    return lambda c, x: c.op(op, x, x, quantization=x.quantization)


def dense(depth, **options):
    return lambda c, x: c.op("FULLY_CONNECTED", x, c.floats(5, depth), c.floats(5), **options)


def over_its_peak(c, x):
    peak = c.op("REDUCE_MAX", x, axis=[0, 1, 2, 3])
    return c.op("DIV", x, c.op("ADD", peak, np.float32(1)))


def chosen(*shape):
    return lambda c, x: c.op("SELECT_V2", c.op("LESS", x, np.float32([1])), c.floats(*shape), x)


REVERSED = sliced([0] * 4, [0] * 4, [1, 1, 1, -1], begin_mask=15, end_mask=15)
# The builder took the first of each pair whole, and gave up on the second.
PAIRS = {
    "negative stride": (model(sliced([0] * 4, IMAGE, [1, 1, 1, 2])), model(REVERSED)),
    "end past the input": (model(sliced([0, 1, 0, 0], IMAGE)), model(sliced([0, 1, 0, 0], [1, 99, 8, 4]))),
    "three axes": (
        model(sliced([0, 1, 0], [1, 8, 4]), (1, 8, 4)),
        model(sliced([0, 1, 0], [2, 8, 4]), (2, 8, 4)),
    ),
    "slice of the batch": (
        model(sliced([0, 1, 0], [0, 8, 4], end_mask=1), (2, 8, 4)),
        model(sliced([1, 0, 0], [3, 8, 4]), (3, 8, 4)),
    ),
    "shared slope": (model(with_constant("PRELU", 1, 1, 4)), model(with_constant("PRELU", 1, 1, 1))),
    "shared int8 slope": (
        model(with_constant("PRELU", 4), dtype="int8"),
        model(with_constant("PRELU", 1), dtype="int8"),
    ),
    "slope for each row": (model(with_constant("PRELU", 6, 8, 4)), model(with_constant("PRELU", 6, 1, 4))),
    "maximum of one": (model(twice("MUL")), model(twice("MAXIMUM"))),
    "int8 minimum of one": (model(twice("ADD"), dtype="int8"), model(twice("MINIMUM"), dtype="int8")),
    "difference of one": (model(twice("ADD")), model(twice("SUB"))),
    "square of a matrix": (
        model(with_constant("BATCH_MATMUL", 4, 4), (1, 4, 4)),
        model(twice("BATCH_MATMUL"), (1, 4, 4)),
    ),
    "flattening": (model(dense(4, keep_num_dims=True)), model(dense(6 * 8 * 4))),
    "batched matrix": (
        model(with_constant("BATCH_MATMUL", 4, 5)),
        model(with_constant("BATCH_MATMUL", 1, 1, 4, 5)),
    ),
    "batched constant": (
        model(with_constant("ADD", 1, 6, 8, 4), (2, 6, 8, 4)),
        model(with_constant("ADD", 2, 6, 8, 4), (2, 6, 8, 4)),
    ),
    "class token": (
        model(with_constant("CONCATENATION", 1, 1, 8, 4, axis=1)),
        model(with_constant("CONCATENATION", 1, 1, 4, axis=1), (1, 8, 4)),
    ),
    "packed twice": (
        model(lambda c, x: c.op("PACK", x, x, axis=2), (1, 8, 4)),
        model(lambda c, x: c.op("PACK", x, x, axis=1), (1, 8, 4)),
    ),
    "packed constant": (
        model(lambda c, x: c.op("PACK", x, c.op("ABS", x), axis=1), (1, 8, 4)),
        model(with_constant("PACK", 1, 8, 4, axis=1), (1, 8, 4)),
    ),
    "chosen constant": (model(chosen(*IMAGE)), model(chosen(1, 8, 4), (1, 8, 4))),
    "scalar": (
        model(lambda c, x: c.op("DIV", x, c.op("REDUCE_MAX", x, axis=[0, 1, 2, 3], keep_dims=True))),
        model(over_its_peak),
    ),
}


def lint(data, target="tflite-gpu"):
    return graphfit.lint(data, target, config=False).results[0]


@pytest.mark.parametrize("name", PAIRS)
def test_a_refusal_of_a_parser_fails_the_delegate_and_has_a_cure(name):
    taken, refused = PAIRS[name]
    assert (lint(taken).loads, lint(taken).cpu, lint(refused).loads) == (True, (), False)
    result = graphfit.fix(refused, "tflite-gpu", config=False)
    assert (result.after.loads, result.after.cpu) == (True, ())
    assert_same(refused, result.model)


def cut(longer_side):
    """A reversal on one side of an operator that stays on the CPU."""

    def middle(c, x):
        for side in (0, 1):
            x = c.op("CEIL", x) if side else REVERSED(c, x)
            for _ in range(3 * (side == longer_side)):
                x = c.op("TANH", x)
        return x

    return model(middle)


def test_a_parser_sees_only_the_partition_that_is_kept():
    assert [lint(cut(side)).loads for side in (0, 1)] == [False, True]
    assert len(lint(cut(1)).cpu) == 3


def rows_as_batch(c, x):
    return c.op("RESHAPE", dense(4)(c, c.op("RESHAPE", x, shape=[48, 4])), shape=[1, 6, 8, 5])


def test_opengl_needs_equal_batches():
    data = model(rows_as_batch)
    assert (lint(data).fits, lint(data, "tflite-gpu-opengl").loads) == (True, False)
    assert "GF208" in [finding.code for finding in lint(data).findings]
    fixed = graphfit.fix(data, "tflite-gpu-opengl", config=False)
    assert fixed.after.fits
    assert {t.dim(0) for node in load(fixed.model).walk() for t in node.outputs} == {1}
    assert "GF208" not in [finding.code for finding in lint(fixed.model).findings]
    assert_same(data, fixed.model)
