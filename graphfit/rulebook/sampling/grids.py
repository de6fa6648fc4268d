"""AffineGrid, GridSample and DeformConv."""

import math
from itertools import product

import numpy as np

from graphfit.graph import Array, Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import storable
from graphfit.rewrite.term import Term, concat

CUBIC_SHARPNESS = -0.75
MAX_TAPS = 1 << 22
LONGEST_SIDE = 128  # Float16 holds a coordinate up to this one to a 16th of a pixel.
MAX_PARTIAL_SAMPLES = 1 << 23


@rule("affine-grid-to-matmul", root="AffineGrid", cures_only=True)
def affine_grid_to_matmul(node: Node, build: Builder) -> Proposal:
    """Write an AffineGrid of a constant size as the product of the constant base grid with the transform."""
    theta, sizes = Term.of(node, build), storable(node.arg("size")[2:])
    if node.attrs["align_corners"]:
        if 1 in sizes:
            return Skip("runtimes disagree on where a single aligned sample lies")
        lines = [np.linspace(-1, 1, size) for size in sizes]
    else:
        lines = [(2 * np.arange(size) + 1) / size - 1 for size in sizes]
    coordinates = [*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)]
    base = np.stack(coordinates).reshape(len(coordinates), -1)
    return (theta @ base).transpose([0, 2, 1]).reshape([theta.dims[0], *sizes, len(sizes)]).tensor


@rule("resolve-constant-grid", root="GridSample", cures_only=True)
def resolve_constant_grid(node: Node, build: Builder) -> Proposal:
    """Write a GridSample with a constant grid as a Gather of each sample's neighbours and a weighted sum.

    Any number of spatial axes and every mode is covered, with zero or border padding. Reflection is left
    alone, and so is a cubic sample beyond the border, on which runtimes disagree.
    """
    x, grid = Term.of(node, build), node.inputs[1].array()
    (batch, channels, *sizes), padding = x.dims, node.attrs["padding_mode"]
    mode, area = node.attrs["mode"].removeprefix("bi"), math.prod(sizes)
    if padding == "reflection" or (mode == "cubic" and padding != "zeros") or not np.isfinite(grid).all():
        return Skip("it reflects, samples beyond the border with a cubic, or has a grid that is not finite")
    points = grid.reshape(batch, -1, len(sizes)).astype(np.promote_types(grid.dtype, np.float32))
    if points.size * 4 ** len(sizes) > MAX_TAPS or not x.tensor.is_float:
        return None
    per_axis = [_taps(points[..., -1 - axis], size, mode, node) for axis, size in enumerate(sizes)]
    indices, weights = [], []
    for taps in product(*per_axis):
        inside = np.all(
            [(place >= 0) & (place < size) for (place, _), size in zip(taps, sizes, strict=True)], 0
        )
        flat = np.ravel_multi_index([place for place, _ in taps], sizes, mode="clip")
        # A neighbour outside the image reads the zero after it: a weight of 0 would not hide an infinity.
        indices.append(np.where(inside, flat, area))
        weights.append(np.prod([weight for _, weight in taps], 0))
    images = concat([x.reshape([batch, channels, area]), x.zeros([batch, channels, 1])], 2)
    samples = []
    for index in range(batch):
        near = images.slice(0, index, index + 1).gather(2, np.array(indices)[:, index].ravel())
        near = near.reshape([1, channels, len(indices), points.shape[1]])
        samples.append(
            near if mode == "nearest" else (near * np.array(weights)[:, index]).reduce("ReduceSum", [2])
        )
    return concat(samples, 0).reshape([batch, channels, *grid.shape[1:-1]]).tensor


@rule("grid-sample-to-matmul", root="GridSample", cures_only=True)
def grid_sample_to_matmul(node: Node, build: Builder) -> Proposal:
    """Write a bilinear GridSample of a small image, with a run-time grid, as a MatMul and a weighted sum.

    A sample at x takes max(1 - |x - j|, 0) of column j, and likewise of each row. A 1x1 convolution of the
    grid gives those distances. Every pixel then meets every sample, so the work grows with both, and an
    infinite or NaN pixel spreads.

    It covers zero and border padding, on images of up to 128 pixels a side.
    """
    x, grid = Term.of(node, build), Term.of(node, build, 1)
    if x.rank != 4 or grid.tensor.is_constant or not x.tensor.is_float or grid.dtype != x.dtype:
        return None
    if not node.attrs["mode"].endswith("linear") or node.attrs["padding_mode"] == "reflection":
        return Skip("it is not bilinear, or it reflects")
    (batch, channels, height, width), count = x.dims, math.prod(grid.dims[1:3])
    if max(height, width) > LONGEST_SIDE or batch * channels * height * count > MAX_PARTIAL_SAMPLES:
        return Skip("its image is too large, or it takes too many samples")
    planes = grid.reshape([batch, 1, count, 2]).transpose([0, 3, 1, 2])

    def weights(coordinate: int, size: int) -> Term:
        scale, source = (size - node.attrs["align_corners"]) / 2, planes
        if node.attrs["padding_mode"] == "border" and scale:
            source = planes.clip(-(size - 1) / 2 / scale, (size - 1) / 2 / scale)
        filters = np.zeros((size, 2, 1, 1))
        filters[:, coordinate] = scale
        gaps = source.op("Conv", filters, (size - 1) / 2 - np.arange(size), kernel_shape=[1, 1])
        return (-abs(gaps) + 1).maximum(0).reshape([batch, 1, size, count])

    rows = x.reshape([batch, 1, channels * height, width]) @ weights(0, width)
    samples = (rows.reshape([batch, channels, height, count]) * weights(1, height)).reduce("ReduceSum", [2])
    return samples.reshape(node.output.dims).tensor


def _taps(normalized: Array, size: int, mode: str, node: Node) -> list[tuple[Array, Array]]:
    """The index and the weight of each neighbour along one axis."""
    aligned = node.attrs["align_corners"]
    place = (normalized + 1) / 2 * (size - 1) if aligned else ((normalized + 1) * size - 1) / 2
    place = place.clip(0, size - 1) if node.attrs["padding_mode"] == "border" else place.clip(-3, size + 2)
    if mode == "nearest":
        return [(np.rint(place).astype(int), np.ones_like(place))]
    below = np.floor(place).astype(int)
    if mode == "linear":
        return [(below, 1 - (place - below)), (below + 1, place - below)]
    return [(below + offset, _cubic(np.abs(place - below - offset))) for offset in (-1, 0, 1, 2)]


def _cubic(distance: Array) -> Array:
    near = ((CUBIC_SHARPNESS + 2) * distance - CUBIC_SHARPNESS - 3) * distance**2 + 1
    far = CUBIC_SHARPNESS * (distance - 1) * (distance - 2) ** 2
    return np.asarray(np.where(distance <= 1, near, far))


@rule("deform-conv-to-grid-sample", root="DeformConv", cures_only=True)
def deform_conv_to_grid_sample(node: Node, build: Builder) -> Proposal:
    """Write a two-dimensional DeformConv as a GridSample of every kernel position and a 1 x 1 convolution.

    The offsets and the mask may be computed at run time. Each group of offsets becomes one image of the
    batch.
    """
    x, weights, offsets = (Term(build, tensor) for tensor in node.inputs[:3])
    if x.rank != 4:
        return Skip("it is not two-dimensional")
    (batch, channels, *sizes), kernel, (height, width) = x.dims, weights.dims[2:], offsets.dims[2:]
    images, taps = batch * node.attrs["offset_group"], math.prod(kernel)
    moves = offsets.reshape([images, taps, 2, height * width])
    places = np.indices(storable((*kernel, height, width))).reshape(2, 2, taps, 1, -1)
    coordinates = []
    for axis in (1, 0):
        dilation, stride = (node.attrs.get(name, [1, 1])[axis] for name in ("dilations", "strides"))
        base = places[0, axis] * dilation + places[1, axis] * stride - node.attrs.get("pads", [0] * 4)[axis]
        normalized = moves.slice(2, axis, axis + 1) * (2 / sizes[axis]) + ((2 * base + 1) / sizes[axis] - 1)
        coordinates.append(normalized.reshape([images, taps, height * width, 1]))
    samples = x.reshape([images, batch * channels // images, *sizes]).op("GridSample", concat(coordinates, 3))
    if mask := node.input("mask"):
        samples = samples * Term(build, mask).reshape([images, 1, taps, height * width])
    filters = weights.reshape([weights.dims[0], weights.dims[1] * taps, 1, 1])
    bias = [tensor] if (tensor := node.input("B")) else []
    columns = samples.reshape([batch, channels * taps, height, width])
    return columns.op("Conv", filters, *bias, kernel_shape=[1, 1], group=node.attrs["group"]).tensor
