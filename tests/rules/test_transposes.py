import numpy as np
import pytest

from tests.rules.sketch import Sketch, applied_once, conv, declines, lacks, window
from tests.rules.table import generates


@generates("merge-transposes", then=lambda applied: applied.ops.count("Transpose") <= 1)
def transposes_merge(s):
    s.vary(dtypes=("float32", "int64"))
    rank = s.randint(2, 5)
    first = s.op("Transpose", s.input(*s.sizes(rank)), perm=s.perm(rank))
    return s.op("Transpose", first, perm=s.choice([s.perm(rank), None]))


@generates("transpose-to-reshape", share=0.2, then=lacks("Transpose"))
def moving_unit_axes_is_a_reshape(s):
    s.vary()
    return s.op("Transpose", s.input(*s.sample([1, 1, 3, 3], 4)), perm=s.perm(4))


def any_movable(s, data, rank):
    """Keeps every size at least 2, and needs no knowledge of the sizes."""
    axis = s.randrange(rank)
    signed = s.choice([axis, axis - rank]) if s.opset >= 11 else axis
    doubled = lambda: s.op("Concat", data, s.op("Tanh", data), axis=signed)  # noqa: E731
    return s.choice(
        [
            lambda: s.op("Sigmoid", data),
            lambda: s.op("Softmax", data, axis=signed) if s.opset >= 13 else s.op("Abs", data),
            lambda: s.op(
                "Sub",
                *s.op("Split", doubled(), axis=signed, outputs=2, num_outputs=2 if s.opset >= 18 else None),
            ),
            lambda: s.op("Slice", doubled(), starts=[1], ends=[99], axes=[signed]),
            lambda: s.pad(data, s.sizes(2 * rank, 0, 1), value=2),
            lambda: s.op("Add", data, s.op(s.choice(["ReduceMean", "ReduceSum"]), data, axes=[signed])),
            lambda: s.op("Gather", data, np.array([1, 0, 1]), axis=signed),
            lambda: s.op("Tile", data, np.array(s.sizes(rank, 1, 2))),
        ]
    )()


@generates("move-transposes", then=lacks("Transpose"))
def a_pair_cancels_around_any_region(s):
    s.vary(dtypes=("float32",))
    rank = s.randint(2, 4)
    perm, sizes = s.perm(rank), s.sizes(rank, 2, 3)
    moved = [sizes[axis] for axis in perm]
    data = s.op("Mul", s.op("Transpose", s.input(*sizes), perm=perm), s.weights(*moved[s.randrange(rank) :]))
    data = s.op("Add", data, s.op("Transpose", s.input(*sizes), perm=perm))
    data = s.op("Add", s.op("PRelu", data, s.weights(moved[-1])), s.input(moved[-1]))
    for _ in range(s.randint(1, 4)):
        data = any_movable(s, data, rank)
    return s.op("Transpose", data, perm=np.argsort(perm).tolist())


@generates("move-transposes", share=0.2)
def regions_with_other_rims_keep_their_results(s):
    s.vary(dtypes=("float32",))
    tensors = [s.op("Transpose", s.input(3, 3, 3), perm=s.perm(3))]
    for _ in range(6):
        first, second, axis = s.choice(tensors), s.choice(tensors), s.randrange(3)
        options = [("Add", [first, second], {}), ("Transpose", [first], {"perm": s.perm(3)})] * 2
        op, inputs, settings = s.choice(
            [*options, ("Softmax", [first], {"axis": axis}), ("Tanh", [first], {})]
        )
        tensors.append(s.op(op, *inputs, **settings))
    reduced = s.op("ReduceMax", tensors[-2], axes=[s.randrange(3)], keepdims=0)
    return [tensors[-1], reduced, s.op("ArgMax", tensors[0], axis=s.randrange(3), keepdims=0)][
        : s.randint(1, 3)
    ]


def test_per_axis_quantisation_moves():
    s = Sketch()
    scale, zero = s.gains(3), np.zeros(3, "int8")
    data = s.op("QuantizeLinear", s.op("Transpose", s.input(2, 3, 4), perm=[2, 0, 1]), scale, zero, axis=2)
    model = s.model(s.op("Transpose", s.op("DequantizeLinear", data, scale, zero, axis=2), perm=[1, 2, 0]))
    assert applied_once("move-transposes", model).ops == ["QuantizeLinear", "DequantizeLinear"]


def test_no_transpose_comes_between_a_dequantize_and_its_operator():
    s = Sketch()
    data = s.op("Cast", s.op("Transpose", s.input(1, 4, 4, 3), perm=[0, 3, 1, 2]), to=3)
    assert declines("move-transposes", s.model(conv(s, s.op("DequantizeLinear", data, np.float32(1)), 3, 2)))


@pytest.mark.parametrize(("axis", "moves"), [(1, True), (2, False)])
def test_an_old_softmax_moves_only_with_all_its_axes(axis, moves):
    s = Sketch(opset=11)
    data = s.op("Softmax", s.op("Transpose", s.input(2, 3, 3, 3), perm=[0, 3, 1, 2]), axis=axis)
    model = s.model(s.op("Transpose", data, perm=[0, 2, 3, 1]))
    assert (
        applied_once("move-transposes", model).ops == ["Softmax"]
        if moves
        else declines("move-transposes", model)
    )


def test_a_move_that_adds_transposes_is_not_proposed():
    s = Sketch()
    assert declines("move-transposes", s.model(s.op("Add", s.op("Transpose", s.input(2, 3)), s.input(3, 2))))


@generates("absorb-transpose-in-gemm", share=0.8)
def gemm_takes_in_transposes(s):
    s.vary()
    left, right = (
        s.op("Transpose", s.input(3, 3)),
        s.choice([s.weights(3, 3), s.op("Transpose", s.input(3, 3))]),
    )
    if s.random() < 0.5:
        return s.op("MatMul", left, right)
    return s.op("Gemm", left, right, s.weights(3), transA=s.randint(0, 1), transB=s.randint(0, 1), alpha=2.0)


@generates("absorb-transpose-after-product", then=lacks("Transpose"))
def a_transposed_product_swaps_its_factors(s):
    s.vary()
    if s.random() < 0.5:
        left = s.op("Transpose", s.input(2, 3, 4), perm=[0, 2, 1])
        return s.op("Transpose", s.op("MatMul", left, s.weights(3, 5)), perm=[0, 2, 1])
    flags = {"transA": s.randint(0, 1), "transB": s.randint(0, 1)}
    return s.op("Transpose", s.op("Gemm", s.input(3, 3), s.weights(3, 3), s.weights(3), **flags))


@generates("absorb-transpose-in-flattened-weights", then=lacks("Transpose"))
def flattened_weights_are_reordered(s):
    s.vary()
    data = s.op("Transpose", s.input(2, 2, 3, 4), perm=[0, *(axis + 1 for axis in s.perm(3))])
    flat = s.op("Flatten", data)
    if s.random() < 0.5:
        return s.op("MatMul", flat, s.weights(24, 5))
    return s.op("Gemm", flat, s.weights(5, 24), s.weights(5), transB=1)


@generates("absorb-transpose-in-window", then=lambda applied: applied.ops == ["Conv", "Transpose"])
def a_swap_of_height_and_width_passes_a_conv(s):
    s.vary()
    return conv(s, s.op("Transpose", s.input(1, 3, 7, 9), perm=[0, 1, 3, 2]), 3, 2, **window(s, 2))


def test_a_moved_batch_or_channel_axis_is_not_absorbed():
    s = Sketch()
    data = s.op("Transpose", s.input(3, 3, 3, 3), perm=[1, 0, 3, 2])
    model = s.model(conv(s, data, 3, 2), s.op("MatMul", s.op("Flatten", data), s.weights(27, 2)))
    for name in ("window", "flattened-weights", "gemm"):
        assert declines(f"absorb-transpose-in-{name}", model)
