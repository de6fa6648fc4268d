"""Facts that LiteRT's GPU delegate decides by as it builds its own graph."""

from __future__ import annotations

import math

from graphfit.graph import Node, Tensor
from graphfit.profiles.facts import fact


def _as_image(tensor: Tensor) -> tuple[int, ...]:
    """Batch, height, width and channels. The first axis is the batch at any rank."""
    batch, *rest = tensor.dims or (1,)
    return (batch, *[1] * (3 - len(rest)), *rest)


@fact
def repeats_input(node: Node) -> bool:
    """Whether it reads the same computed tensor twice."""
    computed = [tensor for tensor in node.inputs if tensor and not tensor.is_constant]
    return len(set(computed)) < len(computed)


@fact
def constant_batches(node: Node) -> list[int]:
    """The size of the first axis of each constant that has four axes."""
    return [tensor.dim(0) for tensor in node.inputs if tensor and tensor.is_constant and tensor.rank == 4]


@fact
def computed_batches(node: Node) -> list[int]:
    """The size of the first axis of each computed tensor, in or out."""
    tensors = (*node.inputs, *node.outputs)
    return [tensor.dim(0) for tensor in tensors if tensor and not tensor.is_constant and tensor.rank]


@fact
def byte_quantization(node: Node) -> list[str]:
    """The quantisation of each computed 8-bit tensor.

    It is `none`, `per-tensor` or `per-axis`.
    """
    tensors = (t for t in (*node.inputs, *node.outputs) if t and not t.is_constant)
    grids = [tensor.quantization for tensor in tensors if tensor.type_name in ("int8", "uint8")]
    return ["none" if not grid else "per-axis" if len(grid.scales) > 1 else "per-tensor" for grid in grids]


@fact
def row_is_last_axis(node: Node) -> bool:
    """Whether it multiplies along the last axis of its input, and so flattens nothing."""
    return _as_image(node.inputs[0])[3] == node.inputs[1].dim(-1)


@fact
def slopes_fit_image(node: Node) -> bool:
    """Whether it has one slope for each channel, or one for each value of an image."""
    image, slopes = _as_image(node.inputs[0]), node.inputs[1].dims
    if slopes and math.prod(slopes[:-1]) == 1:
        return slopes[-1] == image[3]
    return slopes in (image[1:], (1, *image[1:]))


@fact
def bounds_fit_image(node: Node) -> bool:
    """Whether its bounds lie within the input, and cut no batch of an input with three axes."""
    begin, end, strides = (list(node.arg(name)) for name in ("begin", "end", "strides"))
    # Three bounds are read as height, width and channels, whatever the rank.
    before, after = _as_image(node.inputs[0]), _as_image(node.output)
    if len(begin) not in (3, 4) or (len(begin) == 3 and before[0] != after[0]):
        return False
    axes = zip(before[-len(begin) :], after[-len(begin) :], begin, end, strides, strict=False)
    for index, (size, kept, start, stop, step) in enumerate(axes):
        start = 0 if node.attrs["begin_mask"] >> index & 1 else start + size * (start < 0)
        stop = size if node.attrs["end_mask"] >> index & 1 else stop + size * (stop < 0)
        if step > 0 and (stop - start + step - 1) // step != kept:
            return False
    return True
