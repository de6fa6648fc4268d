from functools import partial
from itertools import product

import pytest

from tests.rules.sketch import Sketch, conv, declines, lacks, window
from tests.rules.table import for_each, generates


def any_conv(s, op="Conv", ranks=(1, 2, 3), **fixed):
    s.vary()
    rank = s.choice(ranks)
    settings, sizes = window(s, rank) | fixed, s.sizes(rank, 7, 8) if op == "Conv" else s.sizes(rank, 2, 5)
    if op == "ConvTranspose" and "pads" in settings:
        settings["output_padding"] = [s.randrange(stride) for stride in settings["strides"]]
        if s.random() < 0.3:
            settings |= {
                "pads": None,
                "output_shape": [n * k for n, k in zip(sizes, settings["strides"], strict=True)],
            }
    return conv(s, s.input(s.randint(1, 2), 4, *sizes), 4, rank, op, s.choice([1, 2, 4]), **settings)


def has_no(name, neutral):
    def check(applied):
        found = [a for node in applied.model.graph.node for a in node.attribute if a.name == name]
        return all(set(attribute.ints or [attribute.i]) == {neutral} for attribute in found)

    return check


BOTH = ("Conv", "ConvTranspose")


@for_each(BOTH)
def _1d_becomes_2d(op):
    generates("conv-1d-as-2d", partial(any_conv, op=op, ranks=[1]))


generates("conv-3d-as-2d", partial(any_conv, ranks=[3]), share=0.6)


@for_each(BOTH)
def _zeros_replace_dilation(op):
    generates("undilate-kernel", partial(any_conv, op=op), share=0.1, then=has_no("dilations", 1))


@generates("dilated-conv-by-phases", then=has_no("dilations", 1))
def phases_replace_dilation(s):
    return any_conv(s, ranks=[2], strides=[1, 1], dilations=[s.randint(1, 3), s.randint(2, 3)])


@for_each(product(BOTH, ["", "Concat"]))
def _groups_go(op, refused):
    generates(
        "ungroup-conv", partial(any_conv, op=op), lambda node: node.op != refused, 0.3, has_no("group", 1)
    )


generates("unstride-conv", partial(any_conv, ranks=[1, 2]), share=0.3, then=has_no("strides", 1))


@generates("split-large-kernel", accepts=lambda node: max(node.attrs.get("kernel_shape", [1])) <= 3)
def a_large_kernel_is_tiled(s):
    s.vary(10)
    settings = {
        "kernel_shape": s.sizes(2, 4, 7),
        "strides": s.sizes(2, 1, 3),
        "dilations": s.sizes(2, 1, 2),
    }
    return conv(s, s.input(1, 2, 14, 15), 2, 2, pads=s.sizes(4, 0, 3), **settings)


@for_each([True, False])
def _a_conv_transpose_gets_a_plain_size(takes_pads):
    def accepts(node):
        return takes_pads or "pads" not in node.attrs

    generates(
        "plain-conv-transpose",
        partial(any_conv, op="ConvTranspose"),
        accepts,
        0.6,
        has_no("output_padding", 0),
    )


@for_each([("subpixels", [1, 2]), ("zeros", [1, 2, 3])])
def _a_conv_transpose_becomes_a_conv(name, ranks):
    draw = partial(any_conv, op="ConvTranspose", ranks=ranks)
    generates(f"conv-transpose-by-{name}", draw, share=0.6, then=lacks("ConvTranspose"))


@pytest.mark.parametrize(
    "name", ["undilate-kernel", "ungroup-conv", "conv-transpose-by-zeros", "conv-transpose-by-subpixels"]
)
def test_weights_that_the_caller_feeds_are_not_rearranged(name):
    s = Sketch()
    result = s.op("ConvTranspose", s.input(1, 2, 4, 4), s.input(2, 1, 2, 2), group=2, dilations=[2, 2])
    assert declines(name, s.model(result))
