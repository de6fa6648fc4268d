"""Facts that the validators of NNAPI, Core ML and the TFLite delegates ask for."""

from __future__ import annotations

import math

from graphfit.graph import Node
from graphfit.profiles.facts import fact

FLOAT32_MAX = 3.4028234663852886e38
WHOLE_WITHIN = 1e-4  # ONNX Runtime's tolerance for the reciprocal of a scale.


@fact
def clip_interval(node: Node) -> list[float]:
    """The interval that it clips to: infinite where it has none."""
    bounds = []
    for name, absent in (("min", -math.inf), ("max", math.inf)):
        value = node.arg(name, absent)
        value = value[0] if isinstance(value, list) else value
        bounds.append(absent if abs(value) >= FLOAT32_MAX else float(value))
    return bounds


@fact
def shrinks_evenly(node: Node) -> bool | None:
    """Whether a Resize that shrinks by `scales` divides both its height and its width by whole factors."""
    scales = node.arg("scales")
    if not scales or len(scales) < 2 or min(scales) >= 1:
        return None
    image = node.inputs[0]
    axes = node.attrs.get("axes") or range(image.rank)
    pairs = [(image.dim(axis), scale) for axis, scale in zip(axes, scales, strict=False) if scale != 1]
    return len(pairs) == 2 and all(_divides(size, scale) for size, scale in pairs)


def _divides(size: int, scale: float) -> bool:
    if not 0 < scale < 1:
        return False
    factor = round(1 / scale)
    return abs(1 / scale - factor) < WHOLE_WITHIN and size % factor == 0


@fact
def rescales_down(node: Node) -> bool | None:
    """Whether the input's scale times the weights' is below the output's, where each has just one."""
    scales = [tensor.quantization.scales for tensor in (*node.inputs[:2], node.output) if tensor.quantization]
    if [len(each) for each in scales] != [1, 1, 1]:
        return None
    (data,), (weights,), (result,) = scales
    return data * weights < result


@fact
def along_last_axis(node: Node) -> bool | None:
    """Whether a PACK or UNPACK works along the last axis of the stacked tensor."""
    axis = node.attrs.get("axis")
    return None if axis is None else axis in (-1, max(node.inputs[0].rank, node.output.rank) - 1)


@fact
def mixed_rank_broadcast(node: Node) -> str | None:
    """The way in which operands of different ranks line up: for ranks above 1.

    "one-batch" is [1, H, W, C] with rank 3 or [1, 1], and "batch-and-channels" is [N, H, W, C] with [N, C].
    """
    if len(node.inputs) != 2:
        return None
    short, long = sorted((tensor.dims for tensor in node.inputs), key=len)
    if len(short) <= 1 or len(short) == len(long):
        return None
    if len(long) == 4 and long[0] == 1 and (len(short) == 3 or short == (1, 1)):
        return "one-batch"
    return "batch-and-channels" if len(long) == 4 and short == (long[0], long[3]) else "other"


@fact
def next_output_types(node: Node) -> list[str]:
    """The type of the first output of each node that reads this one's."""
    return [reader.output.type_name for reader in node.output.consumers if reader.outputs]


@fact
def corner_aligned_scale(node: Node) -> list[float]:
    """The scale between the outermost pixel centres: in height and width of NHWC; 0 for one pixel."""
    sizes = [(node.inputs[0].dim(axis), node.output.dim(axis)) for axis in (1, 2)]
    return [(new - 1) / (old - 1) if old > 1 else 0 for old, new in sizes]
