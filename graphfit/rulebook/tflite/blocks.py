"""Operators that trade pixels for batches."""

import numpy as np

from graphfit.formats.tflite.shapes import product, setting
from graphfit.graph import Node
from graphfit.graph.views import keeps_scale
from graphfit.graph.windows import Conv, Sweep
from graphfit.rewrite import Builder, Proposal
from graphfit.rewrite.axes import cut, pad, reshape, shape_of
from graphfit.rulebook.convolution._convs import (
    depth_to_space,
    space_to_depth,
    swapped,
)
from graphfit.rulebook.tflite._declare import cure, exact


@cure("tflite-batches-to-transposes", root=("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"))
def batches_to_transposes(node: Node, build: Builder) -> Proposal:
    """Write SPACE_TO_BATCH_ND or BATCH_TO_SPACE_ND of an image as small transposes, and PAD or SLICE."""
    data = node.inputs[0]
    if data.rank != 4 or not keeps_scale(node):
        return None
    (rows, columns), depth = setting(node, "block_shape"), data.dim(3)
    if node.op == "SPACE_TO_BATCH_ND":
        top, bottom, left, right = setting(node, "paddings")
        blocks = space_to_depth(build, pad(build, data, [top, left, 0], [bottom, right, 0]), (rows, columns))
        moved = swapped(build, blocks, [1, product(shape_of(blocks)[:3]), rows * columns, depth])
        return reshape(build, moved, shape_of(node.output))
    top, bottom, left, right = setting(node, "crops")
    batch, height, width = shape_of(node.output)[0], data.dim(1), data.dim(2)
    moved = swapped(build, data, [1, rows * columns, product([batch, height, width]), depth])
    image = depth_to_space(
        build, reshape(build, moved, [batch, height, width, rows * columns * depth]), (rows, columns)
    )
    return cut(build, image, {1: range(top, height * rows - bottom), 2: range(left, width * columns - right)})


@exact("tflite-batches-to-dilation", root="BATCH_TO_SPACE_ND")
def batches_to_dilation(node: Node, build: Builder) -> Proposal:
    """Replace a convolution between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND by a dilated convolution.

    That is how TensorFlow spells one. The convolution must have no stride, dilation or padding of its own.
    """
    conv = node.inputs[0].made_by("CONV_2D", "DEPTHWISE_CONV_2D")
    split = conv.inputs[0].made_by("SPACE_TO_BATCH_ND") if conv else None
    if conv is None or split is None or not (keeps_scale(node) and keeps_scale(split)):
        return None
    view, block = Conv.of(conv), setting(node, "block_shape")
    if block != setting(split, "block_shape") or any(
        s.stride * s.dilation > 1 or s.is_padded for s in view.sweeps()
    ):
        return None
    data, sweeps, kept = split.inputs[0], [], {}
    edges = np.subtract(setting(split, "paddings"), setting(node, "crops")).reshape(2, 2).tolist()
    for axis, sweep, gap, (begin, end) in zip((1, 2), view.sweeps(), block, edges, strict=True):
        sweeps.append(Sweep(data.dim(axis), sweep.kernel, 1, gap, max(begin, 0), max(end, 0)))
        kept[axis] = range(max(-begin, 0), sweeps[-1].count + min(end, 0))
    return cut(build, view.emit(build, data, sweeps), kept)
