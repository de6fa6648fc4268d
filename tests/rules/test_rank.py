from itertools import permutations

import numpy as np
import pytest

from graphfit.formats import load
from graphfit.rulebook.rank._shared import Shuffle
from tests.rules.sketch import Sketch, applied_once, declines, lacks, up_to_rank
from tests.rules.table import for_each, generates


def within(limit):
    return lambda applied: all(map(up_to_rank(limit), load(applied.model).walk()))


@generates("merge-reshapes", then=lambda applied: len(applied.ops) == 1)
def reshapes_merge(s):
    s.vary(dtypes=("float32", "int32"))
    data = s.op("Unsqueeze", s.op("Reshape", s.input(2, 3, 4), shape=[6, -1, 2]), axes=[s.randrange(3)])
    return s.op("Reshape", s.op("Flatten", data, axis=s.randint(1, 3)), shape=s.choice([[0, -1], [2, 3, 4]]))


@generates("plain-reshape", then=lacks("Flatten"))
def reshapes_name_every_size(s):
    s.vary()
    return s.op("Flatten", s.input(*s.sizes(3)), axis=s.randrange(3))


@pytest.mark.parametrize("first", ["batch", 0])
def test_dynamic_and_empty_reshapes_stay(first):
    s = Sketch()
    model = s.model(s.op("Flatten", s.op("Unsqueeze", s.input(first, 3, 2), axes=[1])))
    assert declines("merge-reshapes", model) and declines("plain-reshape", model)


@pytest.mark.parametrize("limit", [4, 5])
def test_every_transpose_of_six_axes_has_a_plan(limit):
    values = np.arange(144).reshape(2, 3, 2, 2, 3, 2)
    for perm in permutations(range(6)):
        result = values
        for step in Shuffle(values.shape, perm).in_steps(limit):
            assert len(step.dims) <= limit
            result = result.reshape(step.dims).transpose(step.perm)
        assert np.array_equal(result.ravel(), values.transpose(perm).ravel())


@generates("lower-transpose-rank", accepts=up_to_rank(4), then=within(4))
def a_shuffle_fits_in_four_axes(s):
    s.vary(dtypes=("float32", "int32"))
    sizes = s.sizes(s.randint(5, 7), 1, 3)
    data = s.op("Reshape", s.input(int(np.prod(sizes))), shape=sizes)
    return s.op("Reshape", s.op("Transpose", data, perm=s.perm(len(sizes))), shape=[1, -1])


@generates("block-shuffle-to-transposes", accepts=up_to_rank(4), then=within(4))
def block_shuffles_become_transposes(s):
    s.vary(dtypes=("float32",))
    op, block = s.choice(["DepthToSpace", "SpaceToDepth"]), s.randint(2, 3)
    mode = s.choice(["DCR", "CRD"]) if op == "DepthToSpace" and s.opset >= 11 else None
    return s.op(op, s.input(s.randint(1, 2), 2 * block**2, 6, 12), blocksize=block, mode=mode)


@pytest.mark.parametrize(
    ("dims", "perm", "op"),
    [
        ([2, 3, 2, 2, 4, 6], [0, 1, 4, 2, 5, 3], "DepthToSpace"),
        ([2, 2, 2, 3, 4, 6], [0, 3, 4, 1, 5, 2], "DepthToSpace"),
        ([2, 12, 2, 2, 3, 2], [0, 3, 5, 1, 2, 4], "SpaceToDepth"),
        ([2, 3, 2, 2, 4, 6], [0, 1, 4, 3, 5, 2], None),
    ],
)
def test_only_true_pixel_shuffles_fuse(dims, perm, op):
    s = Sketch()
    shuffled = s.op("Transpose", s.op("Reshape", s.input(2, 12, 4, 6), shape=dims), perm=perm)
    model = s.model(s.op("Reshape", shuffled, shape=[2, 3, 8, 12] if op == "DepthToSpace" else [2, 48, 2, 3]))
    assert (
        applied_once("fuse-block-shuffle", model).ops == [op] if op else declines("fuse-block-shuffle", model)
    )


@generates("fold-shuffle-mode-into-conv")
def a_conv_takes_in_the_shuffle_mode(s):
    s.vary(11, ("float32",))
    data = s.op("Conv", s.input(1, 2, 3, 3), s.weights(12, 2, 1, 1), s.weights(12))
    return s.op("DepthToSpace", data, blocksize=2, mode=s.choice(["CRD", "DCR"]))


def any_operator(s, data, sizes):
    axis = s.randrange(6)
    other = [n if place >= axis else 1 for place, n in enumerate(sizes)]
    return s.choice(
        [
            lambda: s.op("Sigmoid", data),
            lambda: s.op("Mul", data, s.weights(*other)),
            lambda: s.op("Sub", s.op("Reshape", s.input(int(np.prod(other))), shape=other), data),
            lambda: s.op(s.choice(["ReduceL2", "ReduceSum"]), data, axes=[axis], keepdims=s.randint(0, 1)),
            lambda: s.op(s.choice(["Softmax", "LogSoftmax"]), data, axis=axis),
            lambda: s.op("Concat", data, s.op("Neg", data), axis=axis),
            lambda: s.op("Gather", data, np.array(s.choice([0, [0, -1], [[0], [0]]])), axis=axis),
            lambda: s.op("Slice", data, starts=[-1, 0], ends=[9, 2], axes=s.sample(range(6), 2)),
            lambda: s.op(
                "Slice", data, starts=[-1], ends=[-9], axes=[axis], steps=[-2] if s.opset > 9 else None
            ),
            lambda: s.pad(data, s.sizes(12, 0, 1), "edge"),
            lambda: s.op("Tile", data, np.array(s.sizes(6, 1, 2))),
            lambda: s.op("Expand", data, np.array([max(n, 2) for n in sizes])) if s.opset > 7 else data,
            lambda: s.op("MatMul", data, s.weights(*other[s.choice([0, 4]) : 4], sizes[-1], 2)),
            lambda: s.op("Transpose", data, perm=s.perm(6)),
            lambda: s.op("Cast", s.op("ArgMax", data, axis=axis), to=1),
        ]
    )()


@for_each(range(3))
def _a_run_of_operators_fits_in_four_axes(batch):
    def draw(s):
        s.seed(s.random() + batch)
        s.vary(dtypes=("float32",))
        sizes = s.sizes(6, 1, 3)
        data = s.op("Abs", s.op("Reshape", s.input(int(np.prod(sizes))), shape=sizes))
        return s.op("Reshape", s.op("Neg", any_operator(s, data, sizes)), shape=[-1])

    generates("lower-rank", draw, up_to_rank(4), then=within(4))


def test_an_accepted_rank_is_left_alone():
    s = Sketch()
    assert declines("lower-rank", s.model(s.op("Relu", s.input(2, 2, 2, 2, 2))), up_to_rank(5))


def test_a_form_that_was_turned_down_leaves_nothing_dangling():
    s = Sketch()
    data = s.op("Reshape", s.input(256), shape=[2, 2, 4, 4, 4])
    parts = [s.op("Slice", data, starts=[n] * 3, ends=[n + 2] * 3, axes=[2, 3, 4]) for n in (0, 1)]
    applied_once("lower-rank", s.model(s.op("Flatten", s.op("Max", *parts))), up_to_rank(3))


@generates("merge-shuffles", share=0.5, then=lambda applied: applied.ops.count("Transpose") <= 1)
def transposes_merge_across_a_reshape(s):
    s.vary(dtypes=("float32", "int32"))
    first = s.op("Transpose", s.input(2, 4, 6), perm=s.perm(3))
    shape = s.choice([[8, 6], [2, 24], [2, 2, 2, 6], [4, 1, 12], [6, 8], [3, 16]])
    return s.op("Transpose", s.op("Reshape", first, shape=shape), perm=s.perm(len(shape)))


def test_transposes_cancel_across_an_unsqueeze_but_not_across_a_cut():
    s = Sketch()
    data = s.op("Unsqueeze", s.op("Transpose", s.input(2, 3, 4), perm=[0, 2, 1]), axes=[1])
    assert applied_once("merge-shuffles", s.model(s.op("Transpose", data, perm=[0, 3, 1, 2]))).ops == [
        "Reshape"
    ]
    s = Sketch()
    data = s.op("Reshape", s.op("Transpose", s.input(2, 3)), shape=[2, 3])
    assert declines("merge-shuffles", s.model(s.op("Transpose", data)))


@generates("merge-reshapes-around-elementwise", then=lacks("Reshape", "Flatten"))
def reshapes_merge_around_activations(s):
    s.vary()
    data = s.op(s.choice(["Relu", "Tanh"]), s.op("Flatten", s.input(2, 3, 4)))
    return s.op("Reshape", s.op("Sub", s.gains(), data), shape=[2, 3, 4])


def test_reshapes_merge_around_activations():
    s = Sketch()
    data = s.op("Mul", s.op("Flatten", s.input(2, 3, 4)), s.gains(12))
    assert declines("merge-reshapes-around-elementwise", s.model(s.op("Reshape", data, shape=[24])))
