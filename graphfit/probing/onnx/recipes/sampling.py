"""Operators that resample an image or a signal."""

from typing import Any

import numpy as np

from graphfit.probing.choices import require
from graphfit.probing.onnx.sketch import Call, Dims, Operand, Sketch, recipe

COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize")
ROUNDINGS = ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil")


def _scales(s: Sketch, shape: Dims) -> tuple[list[int], list[float]]:
    rank = len(shape)
    places = {
        "spatial": range(2, rank) or range(rank),
        "last": [rank - 1],
        "channels last": range(1, rank - 1),
    }
    places |= {"channel": [1 % rank], "batch": [0]}
    axes = list(places[s.pick("resized axes", *places)])
    require(axes and 0 not in shape)
    factor = s.pick("fraction", None, 0.5, 1.5, 0.6, 1.0) or float(s.size("factor", 2, 3, 4, 8, cap=70))
    require(all(shape[axis] * factor >= 1 for axis in axes))
    return axes, [factor if axis in axes else 1.0 for axis in range(rank)]


def _resize_modes(s: Sketch) -> dict[str, Any]:
    mode = s.pick("mode", "nearest", "linear", "cubic", pivots=("linear", "cubic"))
    newer = ("tf_half_pixel_for_nn",) if s.version == 11 else ("half_pixel_symmetric",) * (s.version >= 19)
    coordinates = s.pick("coordinates", *COORDINATES, *newer, pivots=COORDINATES[1:4])
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates}
    settings["nearest_mode"] = s.pick("nearest_mode", *ROUNDINGS)
    settings |= s.options(exclude_outside=(1,), extrapolation_value=(10.0,), cubic_coeff_a=(-0.5,))
    return settings | s.options(antialias=(1,))


@recipe("Resize", "Upsample")
def resize(s: Sketch) -> Call:
    shape = s.shape(4, 1, 2, 3, 5, 6, cap=9000)
    axes, scales = _scales(s, shape)
    if s.op == "Upsample" or s.version < 11:
        value = scales if s.version < 9 else s.setting("scales", scales, "float32")
        return s.call(s.data(shape), scales=value, mode=s.pick("mode", "nearest", "linear"))
    settings = _resize_modes(s)
    listed = axes if s.has("axes") and s.flag("has axes") else range(len(shape))
    settings["axes"] = axes if listed is axes else None
    nothing = s.fixed([], "float32") if s.version == 11 or s.flag("empty placeholders") else None
    crops = settings["coordinate_transformation_mode"] == "tf_crop_and_resize"
    roi = s.setting("roi", [0] * len(listed) + [1] * len(listed), "float32") if crops else nothing
    given = s.pick("given", "scales", "sizes", "size one")
    if given == "scales":
        return s.call(
            s.data(shape), roi, s.setting("scales", [scales[a] for a in listed], "float32"), **settings
        )
    # With aligned corners it is the gaps between pixels that multiply, as from 33 to 513.
    spare = settings["coordinate_transformation_mode"] == "align_corners" and s.flag("scales the gaps", True)
    sizes = [
        1 if given == "size one" and axis in axes else int((shape[axis] - spare) * scales[axis]) + spare
        for axis in listed
    ]
    settings |= s.option("keep_aspect_ratio_policy", "not_larger", "not_smaller")
    return s.call(s.data(shape), roi, nothing, sizes=sizes, **settings)


@recipe("GridSample")
def grid_sample(s: Sketch) -> Call:
    shape = s.shape(4, *([5] if s.version >= 20 else []), cap=9000)
    require(0 not in shape)
    axes = len(shape) - 2
    grid = s.operand("grid", (shape[0], *[3] * axes, axes), constant=False)
    modes = ("nearest", "cubic" if s.version >= 20 else "bicubic")
    settings = s.options(mode=modes, padding_mode=("border", "reflection"), align_corners=(1,))
    return s.call(s.data(shape), grid, **settings)


@recipe("AffineGrid")
def affine_grid(s: Sketch) -> Call:
    axes = s.pick("axes", 2, 3)
    return s.call(s.data((1, axes, axes + 1)), size=[1, 2] + [4] * axes, **s.option("align_corners", 1))


@recipe("RoiAlign")
def roi_align(s: Sketch) -> Call:
    shape, count = s.shape(4, cap=300), s.pick("regions", 2, 1)
    require(0 not in shape)
    settings = s.options(mode=("max",), spatial_scale=(0.25,))
    settings |= s.option("coordinate_transformation_mode", "output_half_pixel")
    return s.call(
        s.data(shape),
        s.operand("rois", (count, 4), constant=False),
        s.setting("batch_indices", [0] * count, constant=False),
        sampling_ratio=s.pick("sampling_ratio", 2, 0, 1),
        output_height=2,
        output_width=s.pick("output_width", 2, 7),
        **settings,
    )


@recipe("MaxRoiPool")
def roi_pool(s: Sketch) -> Call:
    regions = s.setting("rois", [[0, 0, 0, 4, 4]], s.dtype, constant=False)
    return s.call(s.data((1, 4, 6, 8)), regions, pooled_shape=[2, 2], **s.option("spatial_scale", 0.5))


@recipe("DFT")
def fourier(s: Sketch) -> Call:
    data = s.data((1, *[4] * s.pick("extra axes", 0, 1), s.pick("length", 8, 6), s.pick("parts", 1, 2)))
    settings = s.options(inverse=(1,), onesided=(1,), dft_length=(8,))
    return s.call(data, axis=1, **settings)


@recipe("STFT")
def short_time_fourier(s: Sketch) -> Call:
    frame = s.pick("frame", 16, 12, 64)
    signal = s.data((s.pick("batch", 1, 2), 128, s.pick("parts", 1, 2)))
    given = s.pick("given", "both", "window", "length")
    window: Operand | None = s.setting("window", np.hanning(frame), s.dtype) if given != "length" else None
    length = None if given == "window" else frame
    return s.call(signal, frame_step=8, window=window, frame_length=length, onesided=s.pick("onesided", 1, 0))
