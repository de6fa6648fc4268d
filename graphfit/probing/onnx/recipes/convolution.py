"""Operators that slide a window: convolutions and pools."""

from typing import Any

import numpy as np

from graphfit.probing.choices import require
from graphfit.probing.onnx.sketch import Call, Dims, Sketch, recipe

LARGEST_WINDOW = 300
LARGEST_STEP = 70
LARGEST_ON_ALL_AXES = 16


def _per_axis(s: Sketch, name: str, axes: int, *options: int, cap: int) -> list[int]:
    value = s.size(name, *options, cap=cap, pivots=(2,) if name == "dilation" else ())
    places = ("all", "first", "last") if value <= LARGEST_ON_ALL_AXES else ("last", "first")
    where = s.pick(f"{name} on", *places) if value > 1 and axes > 1 else "all"
    chosen = {"all": range(axes), "first": [0], "last": [axes - 1]}[where]
    return [value if axis in chosen else 1 for axis in range(axes)]


def window(s: Sketch, transposed: bool = False) -> tuple[Dims, dict[str, Any]]:
    """An input shape and the attributes of a window that fits in it."""
    shape = s.shape(4, 3, 5, 6, pivots=(3, 5))
    require(0 not in shape)
    axes = len(shape) - 2
    kernel = _per_axis(s, "kernel", axes, 3, 1, 2, 5, 7, cap=LARGEST_WINDOW)
    settings: dict[str, Any] = {"kernel_shape": kernel}
    settings["strides"] = _per_axis(s, "stride", axes, 1 + ("Pool" in s.op), 1, 2, 3, 4, cap=LARGEST_STEP)
    dilations = [1] * axes
    if s.has("dilations"):
        dilations = settings["dilations"] = _per_axis(s, "dilation", axes, 1, 2, 3, cap=LARGEST_STEP)
    modes = ("SAME_UPPER", "SAME_LOWER", "VALID") if s.has("auto_pad") else ()
    padding = s.pick("padding", "zero", "absent", "even", "end", "begin", "wide", *modes)
    if padding in modes:
        settings["auto_pad"] = padding
    elif padding != "absent":
        amounts = [{"zero": 0, "wide": size - 1}.get(padding, size // 2) for size in kernel]
        before = [0] * axes if padding == "end" else amounts
        settings["pads"] = before + ([0] * axes if padding == "begin" else amounts)
    if transposed:
        return shape, settings
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    spatial = spans if s.flag("window covers input") else map(max, shape[2:], spans)
    return (*shape[:2], *spatial), settings


def filters(s: Sketch, shape: Dims, settings: dict[str, Any]) -> tuple[Dims, int]:
    """The weights' shape and the number of output channels. Sets the group."""
    channels = shape[1]
    grouping = s.pick("grouping", "none", "depthwise", "multiplier", "two")
    group = {"none": 1, "two": 2}.get(grouping, channels)
    require(channels % group == 0)
    features = {"depthwise": channels, "multiplier": 2 * channels}.get(grouping)
    features = features or s.size("features", 6, 1, 16, cap=9000)
    require(features % group == 0)
    settings["group"] = group
    kernel = settings["kernel_shape"]
    if s.flag("kernel_shape left out"):
        del settings["kernel_shape"]
    if s.op == "ConvTranspose":
        return (channels, features // group, *kernel), features
    return (features, channels // group, *kernel), features


@recipe("Conv", "ConvTranspose")
def convolution(s: Sketch) -> Call:
    transposed = s.op == "ConvTranspose"
    shape, settings = window(s, transposed)
    kernel, features = filters(s, shape, settings)
    if transposed:
        settings |= _output_size(s, shape[2:], kernel[2:], settings)
    weights = s.operand("weights", kernel, channel_axis=int(transposed))
    bias = s.operand("bias", (features,), role="bias") if s.flag("has bias", True) else None
    return s.call(s.data(shape), weights, bias, **settings)


def _output_size(s: Sketch, spatial: Dims, kernel: Dims, settings: dict[str, Any]) -> dict[str, Any]:
    strides, found = settings["strides"], {}
    if s.flag("has output_padding"):
        found["output_padding"] = [stride - 1 for stride in strides]
    change = s.pick("output_shape", None, 0, 1, -1)
    if change is not None:
        parts = zip(spatial, strides, kernel, settings["dilations"], strict=True)
        found["output_shape"] = [
            (size - 1) * stride + (taps - 1) * dilation + 1 + min(change, stride - 1)
            for size, stride, taps, dilation in parts
        ]
    return found


@recipe("AveragePool", "LpPool", "MaxPool")
def pool(s: Sketch) -> Call:
    shape, settings = window(s)
    if s.has("ceil_mode"):
        ups = ("up", "up, past the end")
        rounding = s.pick("rounding", "down", *ups, "up, to one window", pivots=ups)
        settings["ceil_mode"] = int(rounding != "down")
        if rounding == "up, past the end":
            # Strides as long as the input, so that rounding up starts a second window outside it.
            require(max(shape[2:]) < LARGEST_STEP)
            shape = (
                *shape[:2],
                *(
                    max(size, taps + 1)
                    for size, taps in zip(shape[2:], settings["kernel_shape"], strict=True)
                ),
            )
            settings["strides"] = list(shape[2:])
        elif rounding == "up, to one window":
            # A global pool, as some exporters write it: the window is wider than the input.
            require(max(shape[2:]) < LARGEST_STEP)
            settings["kernel_shape"] = settings["strides"] = [max(shape[2:]) + 2] * (len(shape) - 2)
    settings |= s.options(count_include_pad=(1,), storage_order=(1,), p=(1, 3))
    outputs = s.pick("outputs", 1, 2) if s.has("storage_order") else 1
    return s.call(s.data(shape), outputs=outputs, **settings)


@recipe("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def global_pool(s: Sketch) -> Call:
    return s.call(s.data(s.shape(least=3)), **s.option("p", 1, 3))


@recipe("MaxUnpool")
def unpool(s: Sketch) -> Call:
    shape = s.shape(4, 3, 5, cap=64)
    twos = [2] * (len(shape) - 2)
    return s.call(s.data(shape), s.setting("I", np.zeros(shape)), kernel_shape=twos, strides=twos)


@recipe("DeformConv")
def deformable(s: Sketch) -> Call:
    weights, offset = s.operand("weights", (6, 4, 3, 3)), s.operand("offset", (1, 18, 4, 6), constant=False)
    mask = s.data((1, 9, 4, 6)) if s.flag("has mask") else None
    bias = s.operand("bias", (6,), role="bias") if s.flag("has bias") else None
    return s.call(s.data((1, 4, 6, 8)), weights, offset, bias, mask, kernel_shape=[3, 3])


@recipe("Col2Im")
def columns_to_image(s: Sketch) -> Call:
    axes = s.pick("axes", 2, 3)
    return s.call(s.data((1, 2 * 2**axes, 3**axes)), image_shape=[4] * axes, block_shape=[2] * axes)


@recipe("CausalConvWithState")
def causal(s: Sketch) -> Call:
    batch, taps = s.pick("batch", 1, 2), s.pick("kernel", 4, 1, 2)
    weights = s.operand("weights", (4, 1, taps))
    bias = s.operand("bias", (4,), role="bias") if s.flag("has bias") else None
    state = s.operand("state", (batch, 4, taps - 1), constant=False) if s.flag("has state") else None
    data = s.data((batch, 4, s.pick("length", 8, 1)))
    return s.call(data, weights, bias, state, outputs=2, **s.option("activation", "silu", "swish"))
