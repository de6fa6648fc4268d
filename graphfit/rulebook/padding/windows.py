"""Padding moved into and out of convolutions and pools."""

import math
from dataclasses import replace

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import pad
from graphfit.rulebook._windows import POOLS, borders, gives_indices, sweeps_of, window_settings
from graphfit.rulebook.padding._read import Padding, padding_of
from graphfit.rulebook.pooling._pools import counts_padding, padded_input, pool_like, rescaled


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


@rule("merge-pad-into-window", root=("Conv", "MaxPool", "AveragePool"))
def merge_pad_into_window(node: Node, build: Builder) -> Proposal:
    """Merge a Pad into the Conv or pool that reads it.

    Conv pads with zeros, and so does AveragePool with count_include_pad. MaxPool ignores its padding, which
    is the same as -inf, as repeating the edge, or as zeros after a Relu.

    It does not apply to other values or modes, to the batch or channel axis, to an AveragePool that leaves
    its own padding out of the count, or where a pool's padding would be as wide as its kernel.
    """
    earlier = node.inputs[0].made_by("Pad")
    if earlier is None or len(node.outputs) > 1:
        return None
    data, padding = earlier.inputs[0], padding_of(earlier)
    if padding.touches(0) or padding.touches(1) or not _pads_alike(node, padding, data.made_by("Relu")):
        return None
    own = sweeps_of(node)
    amounts = zip(own, padding.begins[2:], padding.ends[2:], strict=True)
    sweeps = [replace(s, begin=s.begin + begin, end=s.end + end) for s, begin, end in amounts]
    settings = window_settings(sweeps)
    if node.op != "Conv" and any(s.overhang or max(s.begin, s.end) >= s.kernel for s in sweeps):
        return None
    if node.op == "AveragePool":
        if not counts_padding(node) and any(sweep.is_padded for sweep in own):
            return None
        settings["count_include_pad"] = 1
    return build.again(node, data, *node.inputs[1:], **settings)


@rule("split-pad-from-window", root=("Conv", *POOLS), cures_only=True)
def split_pad_from_window(node: Node, build: Builder) -> Proposal:
    """Move the padding of a Conv or pool, ceil_mode's included, into a Pad before it.

    MaxPool gets the edge repeated or the type's lowest value; the others get zeros. Where an AveragePool
    did not count its padding, a constant map then scales the border by kernel size / elements counted.

    It does not apply to dynamic sizes or where MaxPool's indices are used.
    """
    sweeps = sweeps_of(node)
    if not any(sweep.is_padded for sweep in sweeps) or gives_indices(node):
        return None
    inner = [sweep.unpadded() for sweep in sweeps]
    if node.op == "Conv":
        padded = pad(build, node.inputs[0], *borders(sweeps))
        return build.again(node, padded, *node.inputs[1:], **window_settings(inner))
    return rescaled(build, node, pool_like(build, node, padded_input(build, node, sweeps), inner), sweeps)


@rule("explicit-padding", root=("Conv", *POOLS), cures_only=True)
def explicit_padding(node: Node, build: Builder) -> Proposal:
    """Replace auto_pad and ceil_mode by the pads that they come to at these sizes.

    ceil_mode is more padding at the end, which an AveragePool never counts. One that counts its other
    padding gets a constant map that corrects the last row and column.

    It does not apply to dynamic sizes, or where a pool's padding would be as wide as its kernel.
    """
    if node.attrs.get("auto_pad", "NOTSET") == "NOTSET" and not node.attrs.get("ceil_mode"):
        return None
    sweeps = sweeps_of(node)
    if node.op == "Conv":
        return build.again(node, *node.inputs, **window_settings(sweeps))
    if gives_indices(node) or any(max(s.begin, s.end + s.overhang) >= s.kernel for s in sweeps):
        return None
    if counts_padding(node) and not any(sweep.begin or sweep.end for sweep in sweeps):
        return build.again(node, *node.inputs, **window_settings(sweeps), count_include_pad=0)
    pooled = build.again(node, *node.inputs, **window_settings(sweeps))
    return rescaled(build, node, pooled, sweeps) if counts_padding(node) else pooled
