from functools import partial

import numpy as np
import pytest

from tests.rules.numerics import rewritten, run, run_in_float16, single
from tests.rules.sketch import Sketch, applied_once, declines, lacks, refusing, window
from tests.rules.table import for_each, generates


def any_pool(s, ops=("MaxPool", "AveragePool", "LpPool"), ranks=(1, 2, 3)):
    op, rank = s.choice(ops), s.choice(ranks)
    s.vary(dtypes=("float32",) if op == "LpPool" else ("float32", "float32", "float16"))
    dilated = s.opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[op]
    settings = window(s, rank, dilated=dilated, is_pool=True)
    if "pads" in settings and s.opset >= (18 if op == "LpPool" else 10):
        settings["ceil_mode"] = s.randint(0, 1)
    settings |= {"AveragePool": {"count_include_pad": s.randint(0, 1)}, "LpPool": {"p": s.randint(1, 3)}}.get(
        op, {}
    )
    return s.op(op, s.input(s.randint(1, 2), 2, *s.sizes(rank, 7, 9)), **settings)


generates("pool-as-2d", partial(any_pool, ranks=(1, 3)), share=0.8)


generates(
    "average-pool-to-conv",
    partial(any_pool, ops=["AveragePool"], ranks=(1, 2)),
    share=0.8,
    then=lacks("AveragePool"),
)


pools = ("MaxPool", "AveragePool")


generates("pool-by-slices", partial(any_pool, ops=pools), share=0.5, then=lacks(*pools))


generates("lp-pool-to-average", partial(any_pool, ops=["LpPool"]), share=0.8, then=lacks("LpPool"))


generates("flip-count-include-pad", partial(any_pool, ops=["AveragePool"]), share=0.5)


@for_each(["MaxPool", "AveragePool"])
def _a_large_pool_becomes_small_ones(op):
    def draw(s):
        s.vary()
        sizes = s.sizes(2, 12, 30)
        kernel, strides = s.choice([(sizes, [1, 1]), ([6, 8], [6, 4]), (s.sizes(2, 5, 9), s.sizes(2, 1, 3))])
        return s.op(
            op, s.input(1, 2, *sizes), kernel_shape=kernel, strides=strides, pads=[s.randint(0, 1)] * 4
        )

    def small(node):
        return max(node.attrs.get("kernel_shape", [1])) <= 4

    generates("split-large-pool", draw, small, share=1 if op == "MaxPool" else 0.3)


def test_indices_go_only_if_unused():
    s = Sketch()
    values, indices = s.op("MaxPool", s.input(1, 1, 6), kernel_shape=[5], pads=[1, 1], outputs=2)
    assert len(applied_once("drop-unused-pool-indices", s.model(values)).model.graph.node[0].output) == 1
    for name in (
        "drop-unused-pool-indices",
        "pool-as-2d",
        "pool-by-slices",
        "split-large-pool",
        "split-pad-from-window",
    ):
        assert declines(name, s.model(values, indices))


@for_each([(), ("ReduceMean", "ReduceMax")])
def _a_global_pool_takes_another_form(also):
    pools = ("GlobalAveragePool", "GlobalMaxPool")

    def draw(s):
        s.vary()
        return s.op(s.choice(pools), s.input(2, 3, *s.sizes(s.randint(1, 3))))

    generates("swap-global-pool", draw, refusing(*pools, *also), then=lacks(*pools, *also))


def test_only_a_window_over_the_whole_image_is_global():
    s = Sketch()
    data = s.input(1, 2, 4, 5)
    assert applied_once("swap-global-pool", s.model(s.op("MaxPool", data, kernel_shape=[4, 5]))).count
    s = Sketch()
    assert declines(
        "swap-global-pool", s.model(s.op("MaxPool", s.input(1, 2, 4, 5), kernel_shape=[4, 4], strides=[2, 2]))
    )


@generates("global-lp-pool-to-average", then=lacks("GlobalLpPool"))
def a_global_norm_is_made_from_a_mean(s):
    s.vary(dtypes=("float32",))
    return s.op("GlobalLpPool", s.input(2, 3, *s.sizes(2)), p=s.randint(1, 3))


@generates("reduction-to-pool", share=0.4, then=lacks("ReduceMean", "ReduceMax"))
def a_reduction_of_neighbouring_axes_is_a_pool(s):
    s.vary()
    axes = s.sample(range(4), s.randint(1, 3))
    return s.op(
        s.choice(["ReduceMean", "ReduceMax"]), s.input(*s.sizes(4)), axes=axes, keepdims=s.randint(0, 1)
    )


@generates("decompose-lrn", then=lacks("LRN"))
def lrn_is_spelled_out(s):
    s.vary(dtypes=("float32",))
    return s.op(
        "LRN", s.input(2, 6, 3, 2), size=s.choice([1, 3, 5]), alpha=s.random() / 100, beta=0.6, bias=2.0
    )


def test_lrn_does_not_square_float16():
    s = Sketch(dtype="float16")
    assert declines("decompose-lrn", s.model(s.op("LRN", s.input(1, 3, 4, 4), size=3)))


@pytest.mark.parametrize(
    ("name", "op", "settings"),
    [
        ("global-lp-pool-to-average", "GlobalLpPool", {}),
        ("lp-pool-to-average", "LpPool", {"kernel_shape": [2, 2]}),
    ],
)
@pytest.mark.parametrize("p", [2, 3])
def test_the_powers_of_a_norm_fit_float16(name, op, settings, p):
    values = np.random.default_rng(0).uniform(-600, 600, (1, 3, 4, 4)).astype(np.float32)
    half = rewritten(single(op, values.shape, dtype="float16", p=p, **settings), name)
    expected = run(single(op, values.shape, opset=18, p=p, **settings), values)
    np.testing.assert_allclose(run_in_float16(half, values), expected, rtol=1e-2)


@generates("split-large-pool", accepts=lambda node: max(node.attrs.get("kernel_shape", [9])) <= 3, share=0.3)
def a_maximum_shares_out_its_padding(s):
    s.vary(10)
    kernel, settings = s.sizes(2, 4, 8), {"strides": s.sizes(2, 1, 3), "ceil_mode": s.randint(0, 1)}
    pads = [s.randint(0, size // 2) for size in kernel * 2]
    return s.op("MaxPool", s.input(1, 2, *s.sizes(2, 4, 12)), kernel_shape=kernel, pads=pads, **settings)
