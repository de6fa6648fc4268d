"""Facts that only Rockchip's compiler cares about."""

from __future__ import annotations

import math

from graphfit.graph import Node
from graphfit.graph.views import padding_of
from graphfit.profiles.facts import fact
from graphfit.simulate.window import whole_graph_of

LONGEST_KERNEL, TAPS_PER_PIECE = 31, 16
CHANNEL_GROUP = 8
# By rank: where the axes go when a tensor is given four.
IMAGE_AXES = {1: "W", 2: "CW", 3: "NCW", 4: "NCHW"}


def _pieces(conv: Node) -> int:
    longest = max(conv.inputs[1].dims[2:])
    return math.ceil(longest / TAPS_PER_PIECE) if longest > LONGEST_KERNEL else 0


@fact
def rknn_kernel_pieces(node: Node) -> int:
    """The number of pieces into which the long kernels of the model are cut: for a Conv that has one."""
    if not _pieces(node):
        return 0
    return sum(_pieces(each) for each in whole_graph_of(node).members if each.op == "Conv")


@fact
def rknn_splits_batched_conv(node: Node) -> bool:
    """Whether a Reshape to three axes stands between a Conv that has a batch and a Split.

    The compiler makes a Split of several Slices. It also makes a batch of the groups that a Transpose
    moves out of a Conv's channels, as in YOLO's box decoder.
    """
    conv, readers = node.inputs[0].made_by("Conv"), [reader.op for reader in node.output.consumers]
    if conv is None or conv.output.rank != 4 or node.output.rank != 3:
        return False
    if "Split" not in readers and readers.count("Slice") < 2:
        return False
    swap = (conv.inputs[0].made_by("Softmax") or conv).inputs[0].made_by("Transpose")
    is_grouped = swap and swap.attrs.get("perm") == [0, 2, 1, 3]
    return conv.output.dim(0) > 1 or bool(is_grouped)


@fact
def rknn_scales_transposed_attention(node: Node) -> bool:
    """Whether a MatMul makes attention scores from queries that are scaled and transposed, as in YOLO11."""
    after, scores = set(), node.output
    while (step := scores.only_consumer) and step.op in ("exSoftmax13", "Reshape", "Softmax", "Transpose"):
        after.add(step.op.replace("exSoftmax13", "Softmax"))  # Its name where it stays on the CPU.
        scores = step.output
    before, queries = set(), node.inputs[0]
    while step := queries.made_by("Mul", "Reshape", "Transpose"):
        fed = [tensor for tensor in step.inputs if not tensor.is_constant]
        if len(fed) != 1:
            break
        before.add(step.op)
        queries = fed[0]
    return {"Mul", "Transpose"} <= before and {"Softmax", "Transpose"} <= after


def splits_group(pad: Node, channel_axis: int) -> bool:
    borders = list(zip(*pad.graph.dialect.views.pad_amounts(pad), strict=True))
    before, after = borders.pop(channel_axis)
    if not (before or after) or (before and not any(map(any, borders))):
        return False
    is_aligned = before % CHANNEL_GROUP == 0 and not (
        after and pad.inputs[0].dim(channel_axis) % CHANNEL_GROUP
    )
    return not is_aligned or pad.attrs.get("mode", "constant") != "constant"


def _pads_with_zeros(pad: Node) -> bool:
    if not all(tensor.is_constant for tensor in pad.inputs[1:] if tensor):
        return False
    padding = padding_of(pad)
    return padding.mode == "constant" and padding.value == 0


def joins_window(pad: Node) -> bool:
    """Whether the importer merges a Pad into the Conv or AveragePool that reads it."""
    if pad.inputs[0].made_by("Transpose") and pad.inputs[0].only_consumer:
        return False  # It has moved the Pad above the Transpose by then.
    return _pads_with_zeros(pad) and any(step.op in ("AveragePool", "Conv") for step in pad.output.consumers)


@fact
def rknn_merges_raw_pads(node: Node) -> bool:
    """Whether a Pad of an image joins a window, and the file stores its pads as raw bytes."""
    pads = node.input(1)
    if pads is None or node.inputs[0].rank != 4 or not joins_window(node):
        return False
    records = [each.t for each in getattr(pads.source, "attribute", ())] or [pads.source]
    return bool(getattr(records[0], "raw_data", None))


@fact
def rknn_pads_short_pool(node: Node) -> bool:
    """Whether zeros are padded for a MaxPool on one spatial axis."""
    is_pooled = any(step.op == "MaxPool" for step in node.output.consumers)
    return is_pooled and node.inputs[0].rank == 3 and _pads_with_zeros(node)


@fact
def rknn_changed_axes(node: Node) -> str | None:
    """The axes whose size changes, by their letters in the image that the NPU holds: "HW", "C", "none"."""
    letters = IMAGE_AXES.get(node.output.rank)
    before = (1,) * (node.output.rank - node.inputs[0].rank) + node.inputs[0].dims
    if letters is None or len(before) != len(letters):
        return None
    changed = (
        letter for letter, old, new in zip(letters, before, node.output.dims, strict=True) if old != new
    )
    return "".join(changed) or "none"


@fact
def rknn_splits_channel_group(node: Node) -> bool:
    """Whether a Pad adds other channels than whole groups of 8 constants, and cannot become a Conv."""
    if node.output.rank != 2:
        return splits_group(node, min(node.output.rank - 1, 1))
    # A Gemm anywhere makes it hold the columns of every matrix as channels, rather than the rows.
    return splits_group(node, int(any(each.op == "Gemm" for each in node.graph.members)))


@fact
def rknn_is_one_pixel(node: Node) -> bool:
    """Whether the NPU holds the output as the channels of a single pixel."""
    dims = node.output.dims
    return len(dims) == 1 or (len(dims) > 2 and node.output.size == dims[1] > 1)


@fact
def rknn_softmax_sides(node: Node) -> list[int]:
    """The height and width of a Softmax along the last axis. Along another, it works on the channels."""
    data = node.inputs[0]
    return list(data.dims[2:]) if node.arg("axis") % max(data.rank, 1) == data.rank - 1 else []


@fact
def names_axes(node: Node) -> bool:
    """Whether a reduction has `axes`, be that an attribute or an input in its version."""
    return "axes" in node.attrs or node.input("axes") is not None
