"""One Resize in place of another."""

import math

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import around
from graphfit.rewrite import Builder, Kind, Proposal, rule
from graphfit.rewrite.axes import with_size
from graphfit.rewrite.term import BOTH_FORMATS
from graphfit.rulebook.resize._nodes import (
    RESIZES,
    accepted_resize,
    equal_resize,
    is_image_resize,
    plain_taps,
    resized_axes,
)
from graphfit.rulebook.resize._shared import Taps


@rule("drop-idle-resize", root=RESIZES)
def drop_idle_resize(resize: Node, build: Builder) -> Proposal:
    """Drop a Resize that leaves every pixel where it is.

    It does not apply where the sizes stay but a crop or a fractional scale moves the pixels.
    """
    data = resize.inputs[0]
    return data if data.dims == resize.output.dims and not resized_axes(resize) else None


@rule("swap-resize-mode", root=RESIZES, formats=BOTH_FORMATS, cures_only=True)
def swap_resize_mode(resize: Node, build: Builder) -> Proposal:
    """Swap a Resize's modes for ones that the target takes and that give the same pixels at these sizes.

    Each output pixel is a weighted sum of input pixels. The rule works out those weights for every mode,
    coordinate transformation and rounding, and offers the ones that agree. Nearest upsampling by a whole
    factor, for one, is the same for half_pixel with rounding as for asymmetric with floor, and antialias
    does nothing when enlarging. Nearest upsampling by 4, 8 and so on may also become several doublings.

    It does not apply where no accepted mode agrees, or sizes are dynamic.
    """
    axes = resized_axes(resize)
    return (
        (equal_resize(build, resize.inputs[0], axes, resize) or _doubled(build, resize, axes))
        if axes
        else None
    )


def _doubled(build: Builder, resize: Node, axes: dict[int, Taps]) -> Tensor | None:
    data: Tensor | None = resize.inputs[0]
    factor = max(taps.new // taps.old for taps in axes.values())
    if factor & (factor - 1) or any(
        t.picks() != np.arange(t.old).repeat(factor).tolist() for t in axes.values()
    ):
        return None
    while data is not None and factor > 1:
        twice = {axis: Taps.picking(data.dim(axis), np.arange(data.dim(axis)).repeat(2)) for axis in axes}
        data, factor = equal_resize(build, data, twice, resize), factor // 2
    return data


@rule("resize-as-image", root=RESIZES, cures_only=True, min_opset=11)
def resize_as_image(resize: Node, build: Builder) -> Proposal:
    """Resize a tensor of any rank or layout with Resizes of the last two axes of a four-axis one.

    Resizing is separable. The last two axes go together, and any other axis becomes the height of an image
    whose width is everything after it. Only Reshapes lie between.

    It does not apply where the target takes no Resize with the same pixels.
    """
    data, axes = resize.inputs[0], resized_axes(resize)
    if not axes or is_image_resize(data, axes):
        return None
    for axis in [axis for axis in axes if axis < data.rank - 2]:
        image = build.reshape(data, [1, *around(data.dims, axis)])
        resized = equal_resize(build, image, {2: axes[axis]}, resize)
        if resized is None:
            return None
        data = build.reshape(resized, with_size(data.dims, axis, axes[axis].new))
    last = {axis + 4 - data.rank: taps for axis, taps in axes.items() if axis >= data.rank - 2}
    if not last:
        return data
    image = build.reshape(data, [1, math.prod(data.dims[:-2]), *(1, *data.dims)[-2:]])
    resized = equal_resize(build, image, last, resize)
    return resized and build.reshape(resized, resize.output.dims)


@rule("approximate-resize", root=RESIZES, formats=BOTH_FORMATS, kind=Kind.APPROXIMATE, cures_only=True)
def approximate_resize(resize: Node, build: Builder) -> Proposal:
    """Swap a Resize for the closest one that the target takes. This changes the pixels.

    Closest is by the squared difference between the weights that make each output pixel, so cubic or
    antialiased resizing usually becomes linear, and one rounding becomes the next best.

    It does not apply to a crop that reaches outside the image, or to other tensors than images.
    """
    data, axes = resize.inputs[0], resized_axes(resize, exactly=False)
    if not axes or not is_image_resize(data, axes) or not all(taps.inside.all() for taps in axes.values()):
        return None
    views = build.graph.dialect.views
    modes = ("nearest", "linear") if data.is_float or data.quantization else ("nearest",)
    others = [s for s in views.samplings if s.mode in modes]
    others.sort(key=lambda s: sum(taps.distance(plain_taps(s, taps)) for taps in axes.values()))
    return accepted_resize(build, data, axes, others)
