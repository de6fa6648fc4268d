import numpy as np
import pytest

from tests.rules.sketch import Sketch, conv, declines, lacks
from tests.rules.table import for_each, generates


def short_kernels(node):
    return node.op != "Conv" or max(node.inputs[1].dims[2:]) <= 5


def long_conv(s, groups=1, dilation=1):
    s.vary(dtypes=("float32",))
    taps, stride, channels = s.randint(8, 40), s.choice([1, 2, 3, 16, 50]), groups * s.randint(1, 2)
    place = s.choice([[0], [0, 1], [1, 0]])  # Of the long axis, among the spatial ones.

    def on_axis(value, other=1):
        return [other if index else value for index in place]

    data = s.input(s.randint(1, 2), channels, *on_axis(s.randint(taps * dilation, 130)))
    weights = s.weights(2 * groups, channels // groups, *on_axis(taps))
    bias = [s.weights(2 * groups)] if s.random() < 0.5 else []
    pads = on_axis(s.randint(0, 9), 0) + on_axis(s.randint(0, 9), 0)
    settings = {"strides": on_axis(stride), "dilations": on_axis(dilation), "pads": pads, "group": groups}
    return s.op("Conv", data, weights, *bias, **settings)


generates("conv-by-blocks", long_conv, short_kernels)


def square_kernels(node):
    return node.op != "Conv" or sum(size > 1 for size in node.inputs[1].dims[2:]) == 2


generates("conv-by-blocks", long_conv, square_kernels, share=0.5)


def test_blocks_leave_a_lone_filter_alone():
    s = Sketch()
    assert declines(
        "conv-by-blocks", s.model(s.op("Conv", s.input(1, 1, 60), s.weights(1, 1, 20))), short_kernels
    )


@pytest.mark.parametrize("oddity", [{"groups": 2}, {"dilation": 2}])
def test_blocks_leave_groups_and_dilation_alone(oddity):
    s = Sketch()
    assert declines("conv-by-blocks", s.model(long_conv(s, **oddity)), short_kernels)


def test_blocks_leave_an_image_alone():
    s = Sketch()
    model = s.model(s.op("Conv", s.input(1, 1, 4, 40), s.weights(2, 1, 1, 20)))
    assert declines("conv-by-blocks", model, short_kernels)


@generates("inverse-root-to-pow", then=lacks("Div", "Reciprocal", "Sqrt"))
def a_division_by_a_root_becomes_a_power(s):
    s.vary()
    shape = s.sizes(s.randint(1, 4))
    root = s.op("Sqrt", s.op("Add", s.op("Abs", s.input(*shape)), s.gains()))
    above = s.choice([None, np.ones((), s.dtype), np.ones((2, *shape), s.dtype), s.weights(*shape)])
    return s.op("Reciprocal", root) if above is None else s.op("Div", above, root)


def test_a_root_that_is_divided_stays():
    s = Sketch()
    assert declines("inverse-root-to-pow", s.model(s.op("Div", s.op("Sqrt", s.input(3)), s.input(3))))


def only_images(node):
    return node.op == "Reshape" or node.output.rank == 4


@for_each(["Max", "Min", "PRelu", "Pad", "Tile", "Where"])
def _an_operator_gets_four_axes(op):
    def draw(s):
        s.vary(since=9, dtypes=("float32",))
        shape = s.sizes(s.randint(1, 3), 3, 5)
        x = s.input(*shape)
        if op == "Pad":
            return s.pad(x, s.sizes(2 * len(shape), 0, 2), s.choice(["constant", "reflect", "edge"]), 1.5)
        if op == "Tile":
            return s.op(op, x, repeats=s.sizes(len(shape), 1, 2))
        other = s.weights(*shape[s.randint(0, len(shape)) :])
        return s.op(op, *([s.weights(*shape) > 0] if op == "Where" else []), x, other)

    generates("raise-rank", draw, only_images)


def test_more_axes_must_cure_the_node():
    s = Sketch()
    assert declines("raise-rank", s.model(s.op("Max", s.input(2, 3), s.input(3))), lambda node: False)


def slices_move_before_a_reshape(s):
    s.vary()
    before, size, after = s.randint(1, 2), s.randint(2, 6), s.sizes(2)
    data = s.op("Relu", s.input(before, 1, size, *after))
    view, axis, at = (
        s.op("Reshape", data, shape=[before, size, -1]),
        s.choice([1, -2]),
        s.randrange(1, size),
    )
    if s.random() < 0.5:
        return s.op("Split", view, outputs=2, axis=axis, split=[at, size - at])
    return [s.op("Slice", view, starts=[a], ends=[b], axes=[axis]) for a, b in ((0, at), (at - size, 99))]


def ends_in_reshapes(applied):
    outputs = {output.name for output in applied.model.graph.output}
    return all(node.op_type == "Reshape" for node in applied.model.graph.node if node.output[0] in outputs)


generates("slice-before-reshape", slices_move_before_a_reshape, then=ends_in_reshapes)


def test_slices_stay_on_an_axis_that_the_reshape_made():
    s = Sketch()
    view = s.op("Reshape", s.input(4, 2, 3), shape=[2, 4, 3])
    assert declines("slice-before-reshape", s.model(s.op("Slice", view, starts=[0], ends=[2], axes=[1])))


def test_slices_stay_if_the_whole_is_read_too():
    s = Sketch()
    view = s.op("Reshape", s.input(1, 1, 4, 3), shape=[1, 4, 3])
    part = s.op("Slice", view, starts=[0], ends=[2], axes=[1])
    assert declines("slice-before-reshape", s.model(part, s.op("Relu", view)))


@for_each(["ReduceMax", "ReduceMean", "ReduceSum"])
def _a_reduction_keeps_the_axes_that_a_reshape_restores(op):
    def draw(s):
        s.vary(since=11)
        shape = s.sizes(s.randint(2, 4), 2)
        axes = s.sample(range(len(shape)), s.randint(1, len(shape) - 1))
        reduced = s.op(
            op, s.input(*shape), axes=[axis - s.choice([0, len(shape)]) for axis in axes], keepdims=0
        )
        return s.op("Reshape", reduced, shape=[1 if axis in axes else n for axis, n in enumerate(shape)])

    generates("keep-reduced-axes", draw, then=lacks("Reshape"))


def test_an_axis_that_comes_back_elsewhere_is_not_kept():
    s = Sketch()
    reduced = s.op("ReduceSum", s.input(3, 3), axes=[0], keepdims=0)
    assert declines("keep-reduced-axes", s.model(s.op("Reshape", reduced, shape=[3, 1])))


def bounded(s, sign=1, shape=()):
    s.vary(since=9)
    op, idle = s.choice([("Max", -np.inf), ("Min", np.inf)])
    operands = [s.op("Tanh", s.input(*s.sizes(2))), np.full(shape, sign * idle, s.dtype)]
    return s.op("Neg", s.op(op, *s.sample(operands, 2)))


generates("drop-infinite-bound", bounded, then=lacks("Max", "Min"))


def test_only_an_idle_infinite_bound_goes():
    for seed in range(8):
        s = Sketch(seed)
        assert declines(
            "drop-infinite-bound", s.model(bounded(s, -1) if seed % 2 else bounded(s, 1, (2, 1, 1)))
        )


def a_layer_norm_gets_its_defaults_written_out(s):
    s.vary(since=17)
    width = s.randint(4, 8)
    given = s.choice([{}, {"axis": 1}, {"epsilon": 0.01}])
    return s.op("LayerNormalization", s.input(2, width), s.gains(width), s.weights(width), **given)


def has_both(applied):
    return {"axis", "epsilon"} <= {attribute.name for attribute in applied.model.graph.node[0].attribute}


generates("spell-out-defaults", a_layer_norm_gets_its_defaults_written_out, then=has_both)


def scaled_product(s, *scale_shape):
    s.vary()
    rows, inner = s.sizes(2, 2)
    is_swapped = s.random() < 0.5
    operands = [s.input(2, *((inner, rows) if is_swapped else (rows, inner))), s.gains(*scale_shape)]
    scaled = s.op("Mul", *s.sample(operands, 2))
    return s.op(
        "MatMul", s.op("Transpose", scaled, perm=[0, 2, 1]) if is_swapped else scaled, s.input(inner, 3)
    )


generates("scale-after-product", scaled_product, then=lambda applied: applied.ops[-1] == "Mul")


def test_a_scale_that_varies_stays():
    s = Sketch()
    assert declines("scale-after-product", s.model(scaled_product(s, 2, 1, 1)))


@generates("conv-rows-to-channels")
def rows_become_channels(s):
    s.vary()
    data = s.input(s.randint(1, 2), 3, s.randint(2, 8), s.randint(1, 5))
    return conv(s, data, 3, 2, kernel_shape=[1, 1])


@pytest.mark.parametrize("oddity", [{"kernel_shape": [1, 3]}, {"strides": [2, 1]}, {"pads": [1, 0, 0, 0]}])
def test_rows_stay_under_any_other_window(oddity):
    s = Sketch()
    model = s.model(conv(s, s.input(1, 3, 4, 5), 3, 2, **{"kernel_shape": [1, 1], **oddity}))
    assert declines("conv-rows-to-channels", model)
