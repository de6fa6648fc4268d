"""Facts of convolutions and pools, in both formats."""

from __future__ import annotations

from graphfit.graph import Node
from graphfit.profiles.facts import fact


def _is_onnx(node: Node) -> bool:
    return node.graph.dialect.format == "onnx"


@fact
def kernel(node: Node) -> list[int] | None:
    """The window's size along each spatial axis, from the attributes or else the weights."""
    if "kernel_shape" in node.attrs:
        return list(node.attrs["kernel_shape"])
    if "filter_height" in node.attrs:
        return [node.attrs["filter_height"], node.attrs["filter_width"]]
    weights = node.input(3 if node.op == "QLinearConv" else 1)
    if weights is None:
        return None
    if _is_onnx(node):
        return list(weights.dims[2:])
    return list(weights.dims[:3] if weights.rank == 5 else weights.dims[1:-1])


@fact
def dilated_kernel(node: Node) -> list[int] | None:
    """The span of the window along each spatial axis, with the gaps of its dilation."""
    sizes = kernel(node)
    if sizes is None:
        return None
    factors = [node.attrs.get(f"dilation_{axis}_factor", 1) for axis in "dhw"[-len(sizes) :]]
    gaps = node.attrs.get("dilations") or factors
    return [(size - 1) * gap + 1 for size, gap in zip(sizes, gaps, strict=False)]


@fact
def adds_border(node: Node) -> bool | None:
    """Whether the window reaches beyond the input, through explicit or SAME padding."""
    mode = str(node.attrs.get("auto_pad", node.attrs.get("padding", "")))
    if not mode.startswith("SAME"):
        return any(node.attrs.get("pads", ()))
    spans = dilated_kernel(node)
    if spans is None:
        return None
    first = 2 if _is_onnx(node) else 1
    named = [node.attrs.get(f"stride_{axis}", 1) for axis in "dhw"[-len(spans) :]]
    sizes = [node.inputs[0].dim(first + axis) for axis in range(len(spans))]
    windows = zip(sizes, spans, node.attrs.get("strides") or named, strict=False)
    return any((size - 1) // stride * stride + span > size for size, span, stride in windows)


@fact
def depthwise(node: Node) -> bool:
    """Whether a convolution has one group for each of several input channels."""
    if not _is_onnx(node):
        return node.op == "DEPTHWISE_CONV_2D"
    return bool(1 < node.attrs.get("group", 1) == node.inputs[0].dim(1))
