"""The rules on transposes and reshapes that serve both formats, on TFLite."""

import numpy as np
import pytest

from graphfit.formats.tflite.builder import ModelBuilder, scaled
from tests.rules.sketch import up_to_rank
from tests.tflite.litert import apply, run

pytestmark = pytest.mark.parametrize("dtype", ["float32", "int8"])


def start(dtype, *shape):
    builder = ModelBuilder()
    return builder, builder.input("x", shape, dtype, scaled(0.1, 3) if dtype == "int8" else None)


def ops_after(name, model, accepts=lambda node: True):
    applied = apply(name, model, lambda node: not accepts(node))
    assert applied.count, applied.skips
    np.testing.assert_array_equal(run(applied.model), run(model), strict=True)
    return applied.ops


def test_transposes_cancel_around_a_region(dtype):
    b, x = start(dtype, 1, 2, 3, 4)
    quantization = scaled(0.3, -5) if dtype == "int8" else None
    gains = b.constant(np.array([1, -2, 3]), dtype, x.quantization)
    y = b.op("TRANSPOSE", x, perm=[0, 3, 1, 2])
    y = b.op("MUL", y, gains, fused_activation_function="RELU", quantization=quantization)
    y = b.op("TRANSPOSE", b.op("CONCATENATION", y, y, axis=1), perm=[0, 2, 3, 1])
    assert ops_after("move-transposes", b.to_bytes(y)) == ["MUL", "CONCATENATION"]


def test_transposes_merge(dtype):
    b, x = start(dtype, 2, 3, 4)
    y = b.op("TRANSPOSE", b.op("TRANSPOSE", x, perm=[1, 2, 0]), perm=[1, 2, 0])
    assert ops_after("merge-transposes", b.to_bytes(y)) == ["TRANSPOSE"]


def test_moving_a_unit_axis_is_a_reshape(dtype):
    b, x = start(dtype, 2, 1, 4)
    assert ops_after("transpose-to-reshape", b.to_bytes(b.op("TRANSPOSE", x, perm=[1, 0, 2]))) == ["RESHAPE"]


def test_reshapes_merge(dtype):
    b, x = start(dtype, 2, 3, 4)
    y = b.op("RESHAPE", b.op("RESHAPE", x, shape=[6, 4]), shape=[2, 12])
    assert ops_after("merge-reshapes", b.to_bytes(y)) == ["RESHAPE"]


def test_transposes_cancel_across_a_reshape(dtype):
    b, x = start(dtype, 2, 3, 4)
    y = b.op("RESHAPE", b.op("TRANSPOSE", x, perm=[2, 0, 1]), shape=[4, 6])
    assert ops_after("merge-shuffles", b.to_bytes(b.op("TRANSPOSE", y, perm=[1, 0]))) == ["RESHAPE"]


def test_a_window_partition_fits_in_four_axes(dtype):
    b, x = start(dtype, 1, 4, 6, 5)
    y = b.op("TRANSPOSE", b.op("RESHAPE", x, shape=[1, 2, 2, 2, 3, 5]), perm=[0, 1, 3, 2, 4, 5])
    model = b.to_bytes(b.op("RESHAPE", y, shape=[4, 6, 5]))
    assert ops_after("lower-transpose-rank", model, up_to_rank(4)) == ["RESHAPE", "TRANSPOSE", "RESHAPE"]


def test_transposes_cancel_around_a_change_of_type(dtype):
    b, x = start(dtype, 1, 2, 3, 4)
    y = b.op("DEQUANTIZE" if dtype == "int8" else "TANH", b.op("TRANSPOSE", x, perm=[0, 3, 1, 2]))
    y = b.op("ADD", y, b.op("DEQUANTIZE", b.constant(np.array([1, -2, 3]), "float16")))
    assert "TRANSPOSE" not in ops_after(
        "move-transposes", b.to_bytes(b.op("TRANSPOSE", y, perm=[0, 2, 3, 1]))
    )
