"""Facts that hold for many operators of both formats."""

from __future__ import annotations

from graphfit.graph import Node
from graphfit.profiles.facts import fact


@fact
def version(node: Node) -> int:
    """The operator's version: in ONNX, the opset that last changed it."""
    return node.version


@fact
def opset(node: Node) -> int:
    """The model's ONNX opset."""
    return node.graph.dialect.opset


@fact
def quantized(node: Node) -> bool:
    """Whether it computes on quantised activations: a TFLite integer operator, or an ONNX QDQ group."""
    variables = [tensor for tensor in node.inputs if not tensor.is_constant]
    return any(tensor.quantization is not None for tensor in variables + node.outputs)


@fact
def same_quantization(node: Node) -> bool:
    """Whether all quantised activations, in and out, share one scale and zero point."""
    activations = [tensor for tensor in node.inputs if not tensor.is_constant] + node.outputs
    return len({tensor.quantization for tensor in activations} - {None}) <= 1


@fact
def input_count(node: Node) -> int:
    """The number of inputs that are present."""
    return sum(map(bool, node.inputs))


@fact
def output_count(node: Node) -> int:
    """The number of outputs that are present."""
    return sum(map(bool, node.outputs))


@fact
def broadcast(node: Node) -> str:
    """The kind of broadcast: none, scalar, one-way (one has the output's shape) or two-way."""
    inputs = [tensor for tensor in node.inputs if tensor]
    stretched = [tensor for tensor in inputs if tensor.dims != node.output.dims]
    if not stretched:
        return "none"
    if len(stretched) == len(inputs):
        return "two-way"
    return "scalar" if all(tensor.size == 1 for tensor in stretched) else "one-way"


@fact
def normalized_axes(node: Node) -> list[int] | None:
    """The axis that it works along: `axis` or `axes`, counted from 0 in the first input, in order."""
    axes = node.arg("axes")
    if axes is None:
        axes = node.arg("axis")
    rank = node.inputs[0].rank
    if axes is None or rank == 0:
        return None
    return sorted(axis % rank for axis in (axes if isinstance(axes, list | tuple) else [axes]))


@fact
def axes_from_end(node: Node) -> list[int] | None:
    """The axis that it works along, counted from the end: -1 is the last."""
    axes = normalized_axes(node)
    return None if axes is None else [axis - node.inputs[0].rank for axis in axes]


@fact
def axis_size(node: Node) -> list[int] | None:
    """The size of the axis that it works along: one for each of `normalized_axes`."""
    axes = normalized_axes(node)
    return None if axes is None else [node.inputs[0].dim(axis) for axis in axes]


@fact
def resize_scale(node: Node) -> list[float] | None:
    """The factor by which it resizes: the output's size over the first input's, along each axis."""
    before, after = node.inputs[0].dims, node.output.dims
    if len(before) != len(after) or 0 in before:
        return None
    return [new / old for old, new in zip(before, after, strict=True)]


@fact
def omitted_attributes(node: Node) -> list[str]:
    """The attribute that the file leaves to its default: a list, for ONNX."""
    written = getattr(node.source, "attribute", None)
    return [] if written is None else sorted(set(node.attrs) - {attribute.name for attribute in written})


@fact
def whole_blocks(node: Node) -> bool:
    """Whether the depth of a MatMulNBits is a multiple of its block size."""
    return bool(node.attrs.get("K", 0) % node.attrs.get("block_size", 1) == 0)
