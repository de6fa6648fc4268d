"""Other operators that give a Resize's pixels."""

from functools import partial

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import MAX_MATRIX_SIZE, along, best_form, combine, mix, take
from graphfit.rewrite.term import BOTH_FORMATS
from graphfit.rulebook.resize._nodes import RESIZES, resized_axes
from graphfit.rulebook.resize._shared import Taps
from graphfit.rulebook.tflite._declare import approximate

MAX_GATHERED_TAPS = 8
WEIGHT_STEP = 1 / 64


def _blend(build: Builder, data: Tensor, axis: int, taps: Taps) -> Tensor | None:
    if taps.indices.shape[1] > MAX_GATHERED_TAPS:
        return None
    terms = [
        build.op(
            "Mul", take(build, data, axis, at.tolist()), along(weights.astype(data.dtype), axis, data.rank)
        )
        for at, weights in zip(taps.indices.T, taps.weights.T, strict=True)
    ]
    return combine(build, "Add", terms)


def _multiply(build: Builder, data: Tensor, axis: int, taps: Taps) -> Tensor | None:
    return mix(build, data, axis, taps.matrix()) if taps.old * taps.new <= MAX_MATRIX_SIZE else None


@rule("resize-by-axis", root=RESIZES, formats=BOTH_FORMATS, cures_only=True)
def resize_by_axis(resize: Node, build: Builder) -> Proposal:
    """Compute any Resize one axis at a time, with constant MatMuls, Gathers or Slices.

    Along one axis a resize is a constant matrix, so an image is H x W^T. That covers cubic, antialias,
    align_corners and crops. An axis on which pixels are only picked becomes a Slice or Gather, and one too
    long for a matrix becomes a weighted sum of Gathers. In the MatMul form an infinite or NaN pixel spreads
    along its row and column.

    It does not apply to dynamic sizes or to interpolated integers.
    """
    data, axes = resize.inputs[0], resized_axes(resize)
    if not data.is_float and not all(taps.inside.all() for taps in axes.values()):
        return None
    # Shrinking first keeps the tensors in between small.
    for axis, taps in sorted(axes.items(), key=lambda item: item[1].new / item[1].old):
        if picks := taps.picks():
            data = take(build, data, axis, picks)
        else:
            data = best_form(build, *(partial(form, build, data, axis, taps) for form in (_multiply, _blend)))
    inside = np.ones([1] * data.rank, bool)
    for axis, taps in axes.items():
        inside = inside & along(taps.inside, axis, data.rank)
    fill = resize.attrs.get("extrapolation_value", 0.0)
    if fill and not inside.all():
        return build.op("Add", data, np.where(inside, 0, fill).astype(data.dtype))
    return data


@approximate("tflite-integer-resize-by-axis", root="RESIZE_BILINEAR")
def integer_resize_by_axis(resize: Node, build: Builder) -> Proposal:
    """As `resize-by-axis`, for a quantised bilinear resize. Weights are in 64ths; each axis rounds."""
    data = resize.inputs[0]
    if data.quantization is None:
        return None
    for axis, taps in reversed(resized_axes(resize, exactly=False).items()):
        if picks := taps.picks():
            data = take(build, data, axis, picks)
        elif taps.old * taps.new > MAX_MATRIX_SIZE:
            return None
        else:
            # Rounded along each row's running sum, so that the row still adds up to 1.
            steps = np.diff(np.rint(taps.matrix().cumsum(1) / WEIGHT_STEP), prepend=0)
            data = mix(build, data, axis, steps * WEIGHT_STEP, WEIGHT_STEP)
    return data


def _image_factors(resize: Node, *, enlarging: bool) -> tuple[dict[int, Taps], list[int]] | None:
    """The taps, and the whole factors by which an NCHW image's height and width change."""
    data, axes = resize.inputs[0], resized_axes(resize)
    if data.rank != 4 or not axes or min(axes) < 2 or data.type_name not in ("float16", "float32"):
        return None
    pairs = [(resize.output.dim(axis), data.dim(axis))[:: 1 if enlarging else -1] for axis in (2, 3)]
    if any(large % small for large, small in pairs):
        return None
    return axes, [large // small for large, small in pairs]


@rule("upsample-by-repeating", root=RESIZES, cures_only=True)
def upsample_by_repeating(resize: Node, build: Builder) -> Proposal:
    """Do nearest upsampling by a whole factor with Concat and DepthToSpace, or a depthwise ConvTranspose.

    Each pixel becomes a block of copies of itself.

    It applies only to float NCHW images whose rounding really gives such blocks.
    """
    found = _image_factors(resize, enlarging=True)
    if found is None or any(
        taps.picks() != [index * taps.old // taps.new for index in range(taps.new)]
        for taps in found[0].values()
    ):
        return None
    data, (height, width) = resize.inputs[0], found[1]

    def shuffled() -> Tensor | None:
        if height != width or height > 4:
            return None
        return build.op("DepthToSpace", build.op("Concat", *[data] * height**2, axis=1), blocksize=height)

    def spread() -> Tensor:
        ones, size = np.ones((data.dim(1), 1, height, width), data.dtype), [height, width]
        return build.op("ConvTranspose", data, ones, group=len(ones), strides=size, kernel_shape=size)

    return best_form(build, shuffled, spread)


@rule("downsample-by-pooling", root=RESIZES, cures_only=True)
def downsample_by_pooling(resize: Node, build: Builder) -> Proposal:
    """Halve an image with AveragePool in place of a linear Resize.

    With half_pixel coordinates each output lies midway between two inputs, and so is their mean.

    It applies only to float NCHW images where every output is the mean of its own block.
    """
    found = _image_factors(resize, enlarging=False)
    if found is None:
        return None
    for taps in found[0].values():
        blocks = np.arange(taps.old).reshape(taps.new, -1)
        if not taps.equals(Taps(taps.old, blocks, np.full(blocks.shape, taps.new / taps.old))):
            return None
    return build.op("AveragePool", resize.inputs[0], kernel_shape=found[1], strides=found[1])
