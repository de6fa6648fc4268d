"""Operators that trade pixels for channels or for batches."""

from collections.abc import Sequence

from graphfit.formats.tflite.shapes import Size, product, setting
from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal
from graphfit.rulebook.tflite._declare import cure, exact
from graphfit.rulebook.tflite._moves import cut, keeps_scale, pad, reshape, shape_of, with_data
from graphfit.rulebook.tflite._windows import padded_window, sweeps_of


def _swapped(build: Builder, data: Tensor, four: Sequence[Size]) -> Tensor:
    """The data as four axes, with the middle two exchanged."""
    return data if 1 in four[1:3] else build.transpose(reshape(build, data, four), [0, 2, 1, 3])


def space_to_depth(build: Builder, data: Tensor, rows: int, columns: int) -> Tensor:
    batch, height, width, depth = shape_of(data)[0], data.dim(1) // rows, data.dim(2) // columns, data.dim(3)
    moved = _swapped(build, data, [product([batch, height]), rows, width, columns * depth])
    return reshape(build, moved, [batch, height, width, rows * columns * depth])


def depth_to_space(build: Builder, data: Tensor, rows: int, columns: int) -> Tensor:
    batch, height, width, depth = shape_of(data)[0], data.dim(1), data.dim(2), data.dim(3) // (rows * columns)
    moved = _swapped(build, data, [product([batch, height]), width, rows, columns * depth])
    return reshape(build, moved, [batch, height * rows, width * columns, depth])


@cure("tflite-blocks-to-transpose", root=("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"))
def blocks_to_transpose(node: Node, build: Builder) -> Proposal:
    """Write SPACE_TO_DEPTH or DEPTH_TO_SPACE as one TRANSPOSE of four axes between two reshapes."""
    move, block = space_to_depth if node.op == "SPACE_TO_DEPTH" else depth_to_space, node.attrs["block_size"]
    return move(build, node.inputs[0], block, block) if keeps_scale(node) and block > 0 else None


@cure("tflite-batches-to-transposes", root=("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"))
def batches_to_transposes(node: Node, build: Builder) -> Proposal:
    """Write SPACE_TO_BATCH_ND or BATCH_TO_SPACE_ND of an image as small transposes, and PAD or SLICE."""
    data = node.inputs[0]
    if data.rank != 4 or not keeps_scale(node):
        return None
    (rows, columns), depth = setting(node, "block_shape"), data.dim(3)
    if node.op == "SPACE_TO_BATCH_ND":
        top, bottom, left, right = setting(node, "paddings")
        blocks = space_to_depth(build, pad(build, data, {1: (top, bottom), 2: (left, right)}), rows, columns)
        moved = _swapped(build, blocks, [1, product(shape_of(blocks)[:3]), rows * columns, depth])
        return reshape(build, moved, shape_of(node.output))
    top, bottom, left, right = setting(node, "crops")
    batch, height, width = shape_of(node.output)[0], data.dim(1), data.dim(2)
    moved = _swapped(build, data, [1, rows * columns, product([batch, height, width]), depth])
    image = depth_to_space(
        build, reshape(build, moved, [batch, height, width, rows * columns * depth]), rows, columns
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
    block, sweeps = setting(node, "block_shape"), sweeps_of(conv)
    if block != setting(split, "block_shape") or any(
        s.stride * s.dilation > 1 or s.is_padded for s in sweeps
    ):
        return None
    top, bottom, left, right = setting(split, "paddings")
    crops = setting(node, "crops")
    edges = {1: (top - crops[0], bottom - crops[1]), 2: (left - crops[2], right - crops[3])}
    dilation = {"dilation_h_factor": block[0], "dilation_w_factor": block[1], "padding": "VALID"}
    if min(map(min, edges.values())) >= 0:
        return padded_window(build, conv, split.inputs[0], edges, **dilation)
    whole = with_data(
        build, conv, pad(build, split.inputs[0], {1: (top, bottom), 2: (left, right)}), **dilation
    )
    return cut(
        build,
        whole,
        {axis: range(crops[2 * axis - 2], whole.dim(axis) - crops[2 * axis - 1]) for axis in (1, 2)},
    )
