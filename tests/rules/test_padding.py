import numpy as np
import pytest

from tests.rules.sketch import Sketch, conv, declines, lacks, refusing, window
from tests.rules.table import for_each, generates
from tests.rules.test_pooling import any_pool


def any_pad(s, low=-1):
    s.vary(dtypes=("float32", "float16", "int32"))
    mode, rank = s.choice(["constant", "reflect", "edge", *["wrap"] * (s.opset >= 19)]), s.randint(1, 4)
    data = s.input(*s.sizes(rank, 5, 6))
    if s.opset >= 18 and s.random() < 0.5:
        return s.op("Pad", data, pads=s.sizes(2, low, 3), axes=[-1], mode=mode)
    return s.pad(data, s.sizes(2 * rank, low, 3), mode, 2)


@for_each([(), ("Gather",), ("Gather", "Slice")])
def _any_pad_is_a_concat(refused):
    generates("pad-by-concat", any_pad, refusing(*refused), share=0.8, then=lacks("Pad"))


generates("plain-pad", any_pad, share=0.3)


@generates("merge-pads", then=lambda applied: applied.ops == ["Pad"])
def pads_merge(s):
    s.vary()
    return s.pad(s.pad(s.input(2, 3), s.sizes(4, 1, 2), value=3), s.sizes(4, 0, 2), value=3)


@pytest.mark.parametrize("first", [{"value": 1}, {"mode": "reflect"}])
def test_unlike_pads_do_not_merge(first):
    s = Sketch()
    assert declines("merge-pads", s.model(s.pad(s.pad(s.input(3, 3), [1] * 4, **first), [1] * 4)))


@for_each(["Conv", "AveragePool", "MaxPool"])
def _a_pad_merges_into_a_window(op):
    def draw(s):
        s.vary()
        rank = s.randint(1, 2)
        pads = [0, 0, *s.sizes(rank, 0, 1), 0, 0, *s.sizes(rank, 0, 1)]
        data, fill = s.input(1, 2, *s.sizes(rank, 7, 8)), {}
        if op == "MaxPool":
            data, fill = s.choice(
                [(s.op("Relu", data), {}), (data, {"mode": "edge"}), (data, {"value": -np.inf})]
            )
        padded = s.pad(data, pads, **fill)
        if op == "Conv":
            return conv(s, padded, 2, rank, **window(s, rank))
        return s.op(op, padded, kernel_shape=s.sizes(rank, 2, 3), strides=s.sizes(rank, 1, 2))

    generates("merge-pad-into-window", draw, then=lacks("Pad"))


def test_a_pad_that_the_window_would_not_add_stays():
    s = Sketch()
    data, pads = s.input(1, 2, 4, 4), [0, 0, 1, 1] * 2
    model = s.model(
        s.op("MaxPool", s.pad(data, pads), kernel_shape=[3, 3]),
        s.op("AveragePool", s.pad(data, pads), kernel_shape=[3, 3], pads=[1] * 4),
        conv(s, s.pad(data, pads, "reflect"), 2, 2),
        conv(s, s.pad(data, pads, value=1), 2, 2),
        conv(s, s.pad(data, [0, 1, 0, 0] * 2), 4, 2),
    )
    assert declines("merge-pad-into-window", model)


def any_conv(s):
    s.vary()
    rank = s.randint(1, 3)
    return conv(s, s.input(1, 2, *s.sizes(rank, 7, 8)), 2, rank, **window(s, rank))


@for_each([any_conv, any_pool])
def _padding_splits_out(draw):
    generates("split-pad-from-window", draw, share=0.4)


@for_each([any_conv, any_pool])
def _automatic_padding_becomes_explicit(draw):
    def is_explicit(applied):
        attributes = [a for node in applied.model.graph.node for a in node.attribute]
        return not any(a.s.startswith(b"SAME") or (a.name == "ceil_mode" and a.i) for a in attributes)

    generates("explicit-padding", draw, share=0.1, then=is_explicit)
