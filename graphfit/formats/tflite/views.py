"""How TFLite spells the graph's views."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphfit.formats.tflite.operators import ACTIVATION, POOLS
from graphfit.formats.tflite.shapes import setting, slice_key
from graphfit.formats.tflite.source import is_block_quantized
from graphfit.graph import Array, Node, Quantization, Tensor, Unknown
from graphfit.graph.views import (
    Maker,
    Padding,
    Reduction,
    Sampling,
    Stretch,
    Views,
    data_of,
    keeps_scale,
    stored_zero,
    typed,
)
from graphfit.graph.windows import Conv, Pool, Sweep, Window

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
POOL_KINDS = {"MAX_POOL_2D": "MaxPool", "AVERAGE_POOL_2D": "AveragePool", "L2_POOL_2D": "LpPool"}
REDUCTION_KINDS = {
    **{f"REDUCE_{op.upper()}": f"Reduce{op}" for op in ("Max", "Min", "Prod")},
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
}
RESIZE_MODES = {"RESIZE_NEAREST_NEIGHBOR": "nearest", "RESIZE_BILINEAR": "linear"}
NATIVE = {kind: op for op, kind in (POOL_KINDS | REDUCTION_KINDS | RESIZE_MODES).items()}
COORDINATES: dict[str, dict[str, Any]] = {
    "asymmetric": {},
    "half_pixel": {"half_pixel_centers": True},
    "align_corners": {"align_corners": True},
}
WHOLE_AXIS = slice(None, None, 1)


class TfliteViews(Views):
    channels_last = True
    samplings = tuple(
        Sampling(mode, where, "litert") for mode in ("linear", "nearest") for where in COORDINATES
    )

    def is_pool(self, node: Node) -> bool:
        return "filter_height" in node.attrs

    def conv(self, node: Node) -> Conv:
        data, weights = data_of(node), node.input(1)
        if weights is None:
            raise Unknown(f"{node.name} has no window")
        groups, depth = 1, data.shape[-1] if data.shape else None
        if node.op in CONVOLUTIONS and depth:
            groups = depth if node.op == "DEPTHWISE_CONV_2D" else depth // max(weights.dim(-1), 1)
        window = _window(node, weights.dims[:3] if weights.rank == 5 else weights.dims[1:-1])
        return Conv(*window, weights, node.input("bias"), groups, "TRANSPOSE" in node.op)

    def pool(self, node: Node) -> Pool:
        window = _window(node, (node.attrs["filter_height"], node.attrs["filter_width"]))
        return Pool(*window, POOL_KINDS.get(node.op, node.op), False, node.attrs[ACTIVATION] != "NONE")

    def sweeps(self, window: Window) -> list[Sweep]:
        sweeps = window.declared_sweeps()
        if isinstance(window, Conv) and window.is_transposed:
            sizes = map(window.node.output.dim, window.axes)
            return list(map(partial(_cropped, window.is_same_padded), sweeps, sizes))
        return [sweep.same_padded() if window.is_same_padded else sweep for sweep in sweeps]

    def filters(self, conv: Conv) -> Array:
        weights = conv.weights
        if is_hybrid(conv.node) or is_block_quantized(weights):
            raise Unknown(f"{conv.node.name} scales its input at run time, or its weights in blocks")
        filters = weights.array().transpose(_filter_order(conv.node.op))
        return filters - _zero_points(weights.quantization) if weights.quantization else filters

    def convolve(
        self,
        build: Maker,
        conv: Conv,
        data: Tensor,
        sweeps: list[Sweep] | None,
        filters: Array | None,
        channels: Array | None,
    ) -> Tensor:
        node, weights, bias = conv.node, conv.weights, conv.bias
        op = "CONV_2D" if conv.is_transposed else node.op
        if sweeps is None:
            if conv.is_transposed:
                raise Unknown(f"{node.name} can only become a plain convolution")
            padding, strides, dilations = node.attrs["padding"], conv.strides, conv.dilations
        else:
            padding, strides, dilations = _named_padding(data, sweeps), *_steps(sweeps)
            if padding is None:
                begins, ends = conv.borders(sweeps)
                data, padding = self.pad(build, data, Padding([0, *begins], [0, *ends])), "VALID"
        if is_hybrid(node) and data is not conv.data:
            raise Unknown(f"{node.name} scales its input by that input's range at run time")
        if filters is not None:
            scales = _of_channels(weights, channels)
            stored = filters + _zero_points(scales) if scales else filters
            stored = np.ascontiguousarray(stored.transpose(np.argsort(_filter_order(op))))
            weights = build.constant(stored, weights.dtype, scales)
        if conv.is_transposed and bias is None:
            bias = zero_bias(build, conv.data, conv.weights, node.output.dim(-1))
        if bias is not None and channels is not None:
            bias = build.constant(bias.array()[channels], bias.dtype, _of_channels(bias, channels))
        settings = {name: value for name, value in node.attrs.items() if name != "depth_multiplier"}
        settings |= _by_axis("stride_{}", strides) | _by_axis("dilation_{}_factor", dilations)
        return build.op(op, data, weights, bias, like=typed(node.output), **settings | {"padding": padding})

    def make_pool(
        self, build: Maker, kind: str, data: Tensor, sweeps: list[Sweep], like: Pool | None = None
    ) -> Tensor:
        (strides, dilations), padding = _steps(sweeps), _named_padding(data, sweeps)
        if (
            padding is None
            or dilations != [1, 1]
            or kind not in NATIVE
            or (like and not keeps_scale(like.node))
        ):
            raise Unknown("TFLite has no such pool")
        settings: dict[str, Any] = _by_axis("stride_{}", strides) | {"padding": padding}
        settings |= {"filter_height": sweeps[0].kernel, "filter_width": sweeps[1].kernel}
        settings[ACTIVATION] = like.node.attrs[ACTIVATION] if like else "NONE"
        return build.op(NATIVE[kind], data, **settings)

    def pad_amounts(self, node: Node) -> tuple[list[int], list[int]]:
        amounts = setting(node, "paddings")
        if min(amounts, default=0) < 0:
            raise Unknown(f"{node.name} pads by a negative amount")
        return amounts[::2], amounts[1::2]

    def padding(self, node: Node) -> Padding:
        fill = node.input("constant_values")
        _require_one_scale(node, fill)
        value = 0 if fill is None else fill.array().item() - stored_zero(fill)
        return Padding(*self.pad_amounts(node), node.attrs.get("mode", "constant").lower(), value)

    def pad(self, build: Maker, data: Tensor, padding: Padding) -> Tensor:
        amounts = list(zip(padding.begins, padding.ends, strict=True))
        if padding.adds_zeros:
            return build.op("PAD", data, paddings=amounts)
        if padding.mode != "constant" or padding.crops:
            raise Unknown(f"TFLite needs no new pad of mode {padding.mode}, and none crops")
        fill = build.constant(padding.value + stored_zero(data), data.dtype, data.quantization)
        return build.op("PADV2", data, None, fill, paddings=amounts)

    def kept_ranges(self, node: Node) -> dict[int, range]:
        _require_one_scale(node)
        data, key = node.inputs[0], list[slice]()
        if node.op == "REVERSE_V2":
            return {axis % data.rank: range(data.dim(axis))[::-1] for axis in setting(node, "axis")}
        if node.op == "SLICE":
            bounds = zip(setting(node, "begin"), setting(node, "size"), strict=True)
            key = [slice(begin or None, None if size < 0 else begin + size, 1) for begin, size in bounds]
        else:
            parts = [part for part in slice_key(node) if part is not None]
            for part in parts:
                if isinstance(part, int):
                    key.append(slice(part, part + 1 or None, 1))
                else:
                    key += [part] if isinstance(part, slice) else [WHOLE_AXIS] * (data.rank - len(parts) + 1)
        kept = {axis: range(data.dim(axis))[part] for axis, part in enumerate(key) if part != WHOLE_AXIS}
        return {axis: span for axis, span in kept.items() if span != range(data.dim(axis))}

    def cut(self, build: Maker, data: Tensor, kept: Mapping[int, range]) -> Tensor:
        shape = data.shape or ()
        whole = [kept.get(axis, range(size or 1)) for axis, size in enumerate(shape)]
        begin, strides = [span.start for span in whole], [span.step for span in whole]
        if all(span.step == 1 or len(span) == 1 for span in whole):
            sizes = [-1 if size is None else len(span) for size, span in zip(shape, whole, strict=True)]
            return build.op("SLICE", data, begin=begin, size=sizes)
        ends = [span[-1] + (1 if span.step > 0 else -1) for span in whole]
        open_ended = sum(1 << axis for axis, end in enumerate(ends) if end < 0 or shape[axis] is None)
        return build.op("STRIDED_SLICE", data, begin=begin, end=ends, strides=strides, end_mask=open_ended)

    def sampling(self, node: Node) -> Sampling:
        _require_one_scale(node)
        corners, centres = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
        if corners and centres:
            raise Unknown(f"{node.name} mixes modes")
        where = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
        return Sampling(RESIZE_MODES[node.op], where, "litert")

    def stretches(self, node: Node) -> dict[int, Stretch]:
        sizes = {axis: (node.inputs[0].dim(axis), node.output.dim(axis)) for axis in (1, 2)}
        if not all(map(all, sizes.values())):
            raise Unknown(f"{node.inputs[0].name} is empty")
        return {axis: Stretch.between(*pair) for axis, pair in sizes.items()}

    def resizes(
        self, build: Maker, data: Tensor, sizes: Mapping[int, int], sampling: Sampling
    ) -> Iterator[Callable[[], Tensor]]:
        size = [sizes.get(axis, data.dim(axis)) for axis in (1, 2)]
        yield partial(build.op, NATIVE[sampling.mode], data, size=size, **COORDINATES[sampling.coordinates])

    def reduction(self, node: Node) -> Reduction:
        rank = node.inputs[0].rank
        axes = sorted({axis % rank for axis in setting(node, "axis")}) if rank else []
        return Reduction(REDUCTION_KINDS.get(node.op, node.op), axes, bool(node.attrs.get("keep_dims")))

    def reduce(self, build: Maker, data: Tensor, reduction: Reduction, like: Tensor) -> Tensor:
        op = NATIVE.get(reduction.kind, reduction.kind)
        return build.op(op, data, axis=reduction.axes, keep_dims=reduction.keeps_axes, like=typed(like))


def is_hybrid(node: Node) -> bool:
    """Float data with integer weights. The kernel scales the data by its range, so that must stay."""
    return node.op not in POOLS and node.output.is_float and not node.inputs[1].is_float


def zero_bias(build: Maker, data: Tensor, weights: Tensor, count: int) -> Tensor:
    """LiteRT's CONV_2D must have a bias."""
    if data.quantization is None or weights.quantization is None:
        return build.constant(np.zeros(count), np.float32)
    scales = tuple(data.quantization.scales[0] * scale for scale in weights.quantization.scales)
    wide = np.int64 if data.type_name == "int16" else np.int32
    return build.constant(np.zeros(count), wide, Quantization(scales, (0,) * len(scales)))


def _window(node: Node, kernel: Any) -> tuple[Node, Tensor, list[int], list[int], list[int], list[int], bool]:
    letters = "dhw"[-len(kernel) :]
    strides = [node.attrs.get(f"stride_{letter}", 1) for letter in letters]
    dilations = [node.attrs.get(f"dilation_{letter}_factor", 1) for letter in letters]
    is_same = node.attrs.get("padding") == "SAME"
    return node, data_of(node), list(kernel), strides, dilations, [0] * 2 * len(kernel), is_same


def _cropped(is_same: bool, sweep: Sweep, wanted: int) -> Sweep:
    begin = replace(sweep, size=wanted).same_padded().begin if is_same else 0
    return replace(sweep, begin=begin, end=sweep.stride * (sweep.size - 1) + sweep.span - begin - wanted)


def _named_padding(data: Tensor, sweeps: list[Sweep]) -> str | None:
    """VALID or SAME, if either gives these windows."""
    given = [replace(sweep, size=data.dim(axis)) for axis, sweep in enumerate(sweeps, 1)]
    if not any(sweep.begin or sweep.end or sweep.overhang for sweep in given):
        return "VALID"
    is_same = all((s.begin, s.count) == (s.same_padded().begin, s.same_padded().count) for s in given)
    return "SAME" if is_same else None


def _steps(sweeps: list[Sweep]) -> tuple[list[int], list[int]]:
    return [sweep.stride for sweep in sweeps], [sweep.dilation for sweep in sweeps]


def _by_axis(name: str, values: list[int]) -> dict[str, Any]:
    return {name.format(letter): value for letter, value in zip("hw", values, strict=True)}


def _filter_order(op: str) -> tuple[int, ...]:
    return (3, 0, 1, 2) if op == "DEPTHWISE_CONV_2D" else (0, 3, 1, 2)


def _zero_points(quantization: Quantization) -> Array:
    return np.array(quantization.zero_points, np.int32).reshape(-1, 1, 1, 1)


def _of_channels(tensor: Tensor, channels: Array | None) -> Quantization | None:
    given = tensor.quantization
    if given is None or channels is None or len(given.scales) == 1:
        return given
    scales, zero_points = (
        tuple(np.take(each, channels).tolist()) for each in (given.scales, given.zero_points)
    )
    return Quantization(scales, zero_points, given.axis if len(channels) > 1 else 0)


def _require_one_scale(node: Node, other: Tensor | None = None) -> None:
    if node.is_constant or not keeps_scale(node, [node.inputs[0], *filter(None, [other])]):
        raise Unknown(f"{node.name} is a constant, or changes the scale")
