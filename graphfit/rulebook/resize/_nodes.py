"""Read a Resize or Upsample as taps, and write taps as a Resize."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from graphfit.graph import Node, Tensor, Unknown
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import Form, accepted_form
from graphfit.rulebook.resize._shared import F32, Sampling, Stretch, Taps, taps_of

RESIZES = ("Resize", "Upsample")
COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
ROUNDINGS = ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil")
NEAREST = [Sampling("nearest", where, rounding) for rounding in ROUNDINGS for where in COORDINATES]
LINEAR = [Sampling("linear", where) for where in COORDINATES]


def sampling_of(node: Node) -> Sampling:
    attrs = node.attrs
    if node.op == "Upsample" or node.version < 11:
        return Sampling(attrs.get("mode", "nearest"), "asymmetric", "legacy")
    return Sampling(
        attrs["mode"],
        attrs["coordinate_transformation_mode"],
        attrs["nearest_mode"],
        attrs["cubic_coeff_a"],
        bool(attrs["exclude_outside"]),
        bool(attrs.get("antialias")),
    )


def resized_axes(node: Node) -> dict[int, Taps]:
    """The taps of each axis that changes."""
    data, sampling = node.inputs[0], sampling_of(node)
    if sampling.mode != "nearest" and not data.is_float:
        raise Unknown("runtimes round interpolated integers in different ways")
    if 0 in data.dims + node.output.dims:
        raise Unknown(f"{data.name} is empty")
    stretches = _stretches(node, sampling)
    for stretch in stretches.values():
        # ONNX Runtime leaves such an axis alone; the standard moves its pixels.
        is_skipped = stretch.scale == 1 or data.dims == node.output.dims
        if is_skipped and (stretch.scale != 1 or stretch.roi != (0, 1)):
            raise Unknown(f"runtimes disagree on the result of {node.name}")
    taps = {axis: taps_of(sampling, stretch) for axis, stretch in stretches.items()}
    return {axis: taps[axis] for axis in sorted(taps) if not taps[axis].is_identity()}


def _stretches(node: Node, sampling: Sampling) -> dict[int, Stretch]:
    old, new = node.inputs[0].dims, node.output.dims
    axes = [axis % len(old) for axis in node.attrs.get("axes") or range(len(old))]
    scales = node.arg("scales") or _scales_from_sizes(node, axes)
    if node.arg("scales") and any(
        int(F32(s) * F32(old[a])) != new[a] for a, s in zip(axes, scales, strict=True)
    ):
        raise Unknown(f"runtimes disagree on the size of {node.output.name}")
    is_cropped = sampling.coordinates == "tf_crop_and_resize"
    roi = (is_cropped and node.arg("roi")) or [0.0] * len(axes) + [1.0] * len(axes)
    return {
        axis: Stretch(old[axis], new[axis], scales[index], (roi[index], roi[index + len(axes)]))
        for index, axis in enumerate(axes)
    }


def _scales_from_sizes(node: Node, axes: list[int]) -> list[float]:
    policy = node.attrs.get("keep_aspect_ratio_policy", "stretch")
    sizes = [node.output.dim(axis) for axis in axes] if policy == "stretch" else node.arg("sizes")
    scales = [Stretch.between(node.inputs[0].dim(a), n).scale for a, n in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return scales
    return [min(scales) if policy == "not_larger" else max(scales)] * len(axes)


def plain_samplings(data: Tensor) -> list[Sampling]:
    return NEAREST + LINEAR if data.is_float else NEAREST


def plain_taps(sampling: Sampling, wanted: Taps) -> Taps:
    return taps_of(sampling, Stretch.between(wanted.old, wanted.new))


def resize_forms(build: Builder, data: Tensor, axes: dict[int, Taps], sampling: Sampling) -> Iterator[Form]:
    """A Resize by sizes, and one by scales where those give the same sizes."""
    sizes = [axes[axis].new if axis in axes else size for axis, size in enumerate(data.dims)]
    scales = np.array(sizes, F32) / np.array(data.dims, F32)
    unused = np.zeros(0, F32) if build.opset < 13 else None
    resize = partial(
        build.op,
        "Resize",
        data,
        unused,
        mode=sampling.mode,
        coordinate_transformation_mode=sampling.coordinates,
        nearest_mode=sampling.rounding if sampling.mode == "nearest" else None,
        cubic_coeff_a=sampling.cubic_a if sampling.mode == "cubic" else None,
    )
    yield partial(resize, unused, np.array(sizes, np.int64))
    if (scales.astype(np.float64) * data.dims).astype(np.int64).tolist() == sizes:
        yield partial(resize, scales)


def equal_resize(build: Builder, data: Tensor, axes: dict[int, Taps], own: Sampling) -> Tensor | None:
    """One Resize that has these taps and that the target takes."""
    cubic = [Sampling("cubic", where, cubic_a=own.cubic_a) for where in COORDINATES if own.mode == "cubic"]
    # Runtimes interpolate only the last two axes of an image.
    is_image = data.rank == 4 and min(axes) >= 2
    samplings = plain_samplings(data) + cubic if is_image else NEAREST
    equal = (s for s in samplings if all(taps.equals(plain_taps(s, taps)) for taps in axes.values()))
    return accepted_form(build, (form for s in equal for form in resize_forms(build, data, axes, s)))
