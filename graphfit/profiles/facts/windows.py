"""Facts of convolutions and pools, in both formats."""

from __future__ import annotations

from graphfit.graph import Node
from graphfit.graph.windows import Window, window_of
from graphfit.profiles.facts import fact


def _window(node: Node) -> Window | None:
    """None for a layer that a runtime made, which has no weights."""
    return window_of(node) if node.input(1) or node.graph.dialect.views.is_pool(node) else None


@fact
def kernel(node: Node) -> list[int] | None:
    """The size of its window: along each spatial axis, from the attributes or else the weights."""
    return window.kernel if (window := _window(node)) else None


@fact
def dilated_kernel(node: Node) -> list[int] | None:
    """The span of its dilated window: along each spatial axis, with the gaps."""
    return window.spans if (window := _window(node)) else None


@fact
def adds_border(node: Node) -> bool | None:
    """Whether the window reaches beyond the input: through explicit or SAME padding."""
    window = _window(node)
    if window is None or not window.is_same_padded:
        return window is not None and any(window.pads)
    return any(sweep.shortfall > 0 for sweep in window.declared_sweeps())


@fact
def depthwise(node: Node) -> bool:
    """Whether a convolution has one group for each of several input channels."""
    return node.op == "DEPTHWISE_CONV_2D" or bool(1 < node.attrs.get("group", 1) == node.inputs[0].dim(1))
