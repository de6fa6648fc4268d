"""What the rules on convolutions share."""

import numpy as np

from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import is_plain_constant
from graphfit.rulebook._windows import Sweep, window_settings


def plain_weights(conv: Node) -> Array:
    if not is_plain_constant(conv.inputs[1]):
        raise Unknown(f"the weights of {conv.name} are not plain constants")
    return conv.inputs[1].array()


def convolve(
    build: Builder,
    conv: Node,
    data: Tensor,
    weights: Tensor | Array,
    sweeps: list[Sweep],
    *,
    biased: bool = True,
) -> Tensor:
    """A Conv with the groups, and the bias, of `conv`."""
    bias = conv.inputs[2:] if biased else []
    return build.op("Conv", data, weights, *bias, group=conv.attrs["group"], **window_settings(sweeps))


def spread_out(weights: Array, dilations: list[int]) -> Array:
    """A dilated kernel as a dense one, with zeros in the gaps."""
    spans = [(size - 1) * step + 1 for size, step in zip(weights.shape[2:], dilations, strict=True)]
    dense = np.zeros((*weights.shape[:2], *spans), weights.dtype)
    dense[tuple(slice(None, None, step) for step in (1, 1, *dilations))] = weights
    return dense
