"""Spell out LRN with an AveragePool across the channels.

LRN is x / (bias + alpha * mean(x^2))^beta, with the mean over `size` neighbouring channels and zeros beyond
the ends. The channels become the height of an image, which a pool can slide over.

It does not apply to float16 models. On a float16 target the squares must fit.
"""

from graphfit.graph import Node
from graphfit.graph.axes import around
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rulebook.normalizations._moments import SQUARABLE


@rule("decompose-lrn", root="LRN", cures_only=True)
def decompose_lrn(lrn: Node, build: Builder) -> Proposal:
    data, attrs = lrn.inputs[0], lrn.attrs
    if data.type_name != "float32":
        return None
    build.needs(data, SQUARABLE)
    size, (batch, channels, pixels) = attrs["size"], around(data.dims, 1)
    squares = build.reshape(build.op("Mul", data, data), [batch, 1, channels, pixels])
    pads = [(size - 1) // 2, 0, size // 2, 0]
    means = build.op("AveragePool", squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1)
    base = build.op("Add", build.op("Mul", build.reshape(means, data.dims), attrs["alpha"]), attrs["bias"])
    return build.op("Div", data, build.op("Pow", base, attrs["beta"]))
