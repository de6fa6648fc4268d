"""One Resize in place of another."""

import math

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Kind, Proposal, rule
from graphfit.rewrite.axes import accepted_form, around, with_size
from graphfit.rulebook.resize._nodes import (
    RESIZES,
    equal_resize,
    plain_samplings,
    plain_taps,
    resize_forms,
    resized_axes,
    sampling_of,
)
from graphfit.rulebook.resize._shared import Sampling, Taps


@rule("drop-idle-resize", root=RESIZES)
def drop_idle_resize(resize: Node, build: Builder) -> Proposal:
    """Drop a Resize that leaves every pixel where it is.

    It does not apply where the sizes stay but a crop or a fractional scale moves the pixels.
    """
    data = resize.inputs[0]
    return data if data.dims == resize.output.dims and not resized_axes(resize) else None


@rule("swap-resize-mode", root=RESIZES, cures_only=True, min_opset=11)
def swap_resize_mode(resize: Node, build: Builder) -> Proposal:
    """Swap a Resize's modes for ones that the target takes and that give the same pixels at these sizes.

    Each output pixel is a weighted sum of input pixels. The rule works out those weights for every mode,
    coordinate transformation and rounding, and offers the ones that agree. Nearest upsampling by a whole
    factor, for one, is the same for half_pixel with rounding as for asymmetric with floor, and antialias
    does nothing when enlarging.

    It does not apply where no accepted mode agrees, or sizes are dynamic.
    """
    axes = resized_axes(resize)
    return equal_resize(build, resize.inputs[0], axes, sampling_of(resize)) if axes else None


@rule("resize-as-image", root=RESIZES, cures_only=True, min_opset=11)
def resize_as_image(resize: Node, build: Builder) -> Proposal:
    """Resize a tensor of any rank or layout with Resizes of the last two axes of a four-axis one.

    Resizing is separable. The last two axes go together, and any other axis becomes the height of an image
    whose width is everything after it. Only Reshapes lie between.

    It does not apply where the target takes no Resize with the same pixels.
    """
    data, axes, own = resize.inputs[0], resized_axes(resize), sampling_of(resize)
    if not axes or (data.rank == 4 and min(axes) >= 2):
        return None
    for axis in [axis for axis in axes if axis < data.rank - 2]:
        image = build.reshape(data, [1, *around(data.dims, axis)])
        resized = equal_resize(build, image, {2: axes[axis]}, own)
        if resized is None:
            return None
        data = build.reshape(resized, with_size(data.dims, axis, axes[axis].new))
    last = {axis + 4 - data.rank: taps for axis, taps in axes.items() if axis >= data.rank - 2}
    return _resize_last_axes(build, data, last, own, resize.output) if last else data


def _resize_last_axes(
    build: Builder, data: Tensor, axes: dict[int, Taps], own: Sampling, like: Tensor
) -> Tensor | None:
    image = build.reshape(data, [1, math.prod(data.dims[:-2]), *(1, *data.dims)[-2:]])
    resized = equal_resize(build, image, axes, own)
    return resized and build.reshape(resized, like.dims)


@rule("approximate-resize", root=RESIZES, kind=Kind.APPROXIMATE, cures_only=True, min_opset=11)
def approximate_resize(resize: Node, build: Builder) -> Proposal:
    """Swap a Resize for the closest one that the target takes. This changes the pixels.

    Closest is by the squared difference between the weights that make each output pixel, so cubic or
    antialiased resizing usually becomes linear, and one rounding becomes the next best.

    It does not apply to a crop that reaches outside the image, or to other tensors than NCHW images.
    """
    data, axes = resize.inputs[0], resized_axes(resize)
    if not axes or data.rank != 4 or min(axes) < 2 or not all(taps.inside.all() for taps in axes.values()):
        return None
    closest = sorted(
        plain_samplings(data), key=lambda s: sum(taps.distance(plain_taps(s, taps)) for taps in axes.values())
    )
    return accepted_form(build, (form for s in closest for form in resize_forms(build, data, axes, s)))
