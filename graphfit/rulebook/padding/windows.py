"""Padding moved into and out of convolutions and pools."""

import math
from dataclasses import replace

from graphfit.formats.tflite.views import CONVOLUTIONS
from graphfit.graph import Node
from graphfit.graph.views import Padding, padding_of
from graphfit.graph.windows import POOLS, Conv, gives_indices, window_of
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import pad
from graphfit.rewrite.term import BOTH_FORMATS
from graphfit.rulebook.padding.forms import PADS
from graphfit.rulebook.pooling._pools import padded_input, rescaled


def _pads_alike(node: Node, padding: Padding, source: Node | None) -> bool:
    if node.op != "MaxPool":
        return padding.adds_zeros
    is_lowest = padding.value == -math.inf or (padding.value == 0 and source is not None)
    is_dense = max(node.attrs.get("dilations") or [1]) == 1
    return (
        is_dense
        and not padding.crops
        and (is_lowest if padding.mode == "constant" else padding.mode == "edge")
    )


@rule("merge-pad-into-window", root=("Conv", "MaxPool", "AveragePool", *CONVOLUTIONS), formats=BOTH_FORMATS)
def merge_pad_into_window(node: Node, build: Builder) -> Proposal:
    """Merge a Pad into the Conv or pool that reads it.

    Conv pads with zeros, and so does AveragePool with count_include_pad. MaxPool ignores its padding, which
    is the same as -inf, as repeating the edge, or as zeros after a Relu.

    It does not apply to other values or modes, to the batch or channel axis, to an AveragePool that leaves
    its own padding out of the count, or where a pool's padding would be as wide as its kernel. TFLite's only
    padding is SAME, which puts an odd pixel at the far side, so PyTorch's even borders at stride 2 stay.
    """
    earlier = node.inputs[0].made_by(*PADS)
    if earlier is None or len(node.outputs) > 1:
        return None
    window, data, padding = window_of(node), earlier.inputs[0], padding_of(earlier)
    if padding.touches(0) or padding.touches(window.channel_axis):
        return None
    if not _pads_alike(node, padding, data.made_by("Relu")):
        return None
    own = window.sweeps()
    sweeps = [
        replace(sweep, begin=sweep.begin + padding.begins[axis], end=sweep.end + padding.ends[axis])
        for axis, sweep in zip(window.axes, own, strict=True)
    ]
    if isinstance(window, Conv):
        merged = window.emit(build, data, sweeps)
        return merged if len(build.nodes) == 1 else Skip("SAME padding would place the windows elsewhere")
    if any(s.overhang or max(s.begin, s.end) >= s.kernel for s in sweeps):
        return None
    is_average = window.kind == "AveragePool"
    if is_average and not window.counts_padding and any(sweep.is_padded for sweep in own):
        return None
    return replace(window, counts_padding=is_average).emit(build, data, sweeps)


@rule("split-pad-from-window", root=("Conv", *POOLS, *CONVOLUTIONS), formats=BOTH_FORMATS, cures_only=True)
def split_pad_from_window(node: Node, build: Builder) -> Proposal:
    """Move the padding of a Conv or pool, ceil_mode's included, into a Pad before it.

    MaxPool gets the edge repeated or the type's lowest value; the others get zeros. Where an AveragePool
    did not count its padding, a constant map then scales the border by kernel size / elements counted.

    It does not apply to dynamic sizes or where MaxPool's indices are used.
    """
    window = window_of(node)
    sweeps = window.sweeps()
    if not any(sweep.is_padded for sweep in sweeps) or gives_indices(node):
        return None
    inner = [sweep.unpadded() for sweep in sweeps]
    if isinstance(window, Conv):
        return window.emit(build, pad(build, window.data, *window.borders(sweeps)), inner)
    return rescaled(build, window, window.emit(build, padded_input(build, window), inner))


@rule("explicit-padding", root=("Conv", *POOLS), cures_only=True)
def explicit_padding(node: Node, build: Builder) -> Proposal:
    """Replace auto_pad and ceil_mode by the pads that they come to at these sizes.

    ceil_mode is more padding at the end, which an AveragePool never counts. One that counts its other
    padding gets a constant map that corrects the last row and column.

    It does not apply to dynamic sizes, or where a pool's padding would be as wide as its kernel.
    """
    if node.attrs.get("auto_pad", "NOTSET") == "NOTSET" and not node.attrs.get("ceil_mode"):
        return None
    window = window_of(node)
    sweeps = [replace(sweep, end=sweep.end + sweep.overhang, overhang=0) for sweep in window.sweeps()]
    if isinstance(window, Conv):
        return window.emit(build, window.data, sweeps)
    if gives_indices(node) or any(max(s.begin, s.end) >= s.kernel for s in sweeps):
        return None
    if window.counts_padding and any(sweep.begin or sweep.end for sweep in window.sweeps()):
        return rescaled(build, window, window.emit(build, window.data, sweeps))
    return replace(window, counts_padding=False).emit(build, window.data, sweeps)
