"""The sliding window of a TFLite convolution or pool."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graphfit.formats.tflite.operators import POOLS
from graphfit.graph import Node, Quantization, Tensor, Unknown
from graphfit.rewrite import Builder
from graphfit.rulebook._windows import Sweep
from graphfit.rulebook.tflite._moves import pad, with_data

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


def same_padded(sweep: Sweep) -> Sweep:
    total = max((-(-sweep.size // sweep.stride) - 1) * sweep.stride + sweep.span - sweep.size, 0)
    return replace(sweep, begin=total // 2, end=total - total // 2)


def sweeps_of(node: Node, data: Tensor | None = None, /, **changes: Any) -> list[Sweep]:
    """Down and across; with other data or options if they are given."""
    attrs, data = {**node.attrs, **changes}, data or node.inputs[0]
    kernel = (attrs["filter_height"], attrs["filter_width"]) if node.op in POOLS else node.inputs[1].dims[1:3]
    sweeps = [
        Sweep(data.dim(axis), taps, attrs[f"stride_{letter}"], attrs.get(f"dilation_{letter}_factor", 1))
        for axis, letter, taps in zip((1, 2), "hw", kernel, strict=True)
    ]
    if any(min(sweep.kernel, sweep.stride, sweep.dilation) < 1 for sweep in sweeps):
        raise Unknown(f"{node.name} has no valid window")
    return list(map(same_padded, sweeps)) if attrs["padding"] == "SAME" else sweeps


def borders_of(sweeps: list[Sweep]) -> dict[int, tuple[int, int]]:
    return {axis: (sweep.begin, sweep.end) for axis, sweep in enumerate(sweeps, 1)}


def padded_window(
    build: Builder, node: Node, data: Tensor, edges: Mapping[int, tuple[int, int]], **changes: Any
) -> Tensor:
    """A convolution with these borders of zeros: by SAME if that gives the same windows, else by PAD."""
    same = sweeps_of(node, data, **changes | {"padding": "SAME"})
    given = [replace(sweep, begin=edges[axis][0], end=edges[axis][1]) for axis, sweep in enumerate(same, 1)]
    if all((a.begin, a.count) == (b.begin, b.count) for a, b in zip(same, given, strict=True)):
        return with_data(build, node, data, **changes | {"padding": "SAME"})
    return with_data(build, node, pad(build, data, edges), **changes | {"padding": "VALID"})


def is_hybrid(node: Node) -> bool:
    """Float data with integer weights. The kernel then scales the data by its range, so nothing may change
    that.
    """
    return node.op not in POOLS and node.output.is_float and not node.inputs[1].is_float


def channels_of(tensor: Tensor, span: range) -> Quantization | None:
    """The quantisation of some of the channels of a filter or bias."""
    given = tensor.quantization
    if given is None or len(given.scales) == 1:
        return given
    part = slice(span.start, span.stop)
    return Quantization(given.scales[part], given.zero_points[part], given.axis if len(span) > 1 else 0)
