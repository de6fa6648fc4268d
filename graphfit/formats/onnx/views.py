"""How ONNX spells the graph's views, in every opset."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.graph.views import Maker, Padding, Reduction, Sampling, Stretch, Views
from graphfit.graph.windows import Conv, Pool, Sweep, Window, window_settings

F32 = np.float32
COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
ROUNDINGS = ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil")


class OnnxViews(Views):
    channels_last = False
    samplings = (
        *(Sampling("nearest", where, rounding) for rounding in ROUNDINGS for where in COORDINATES),
        *(Sampling(mode, where) for mode in ("linear", "cubic") for where in COORDINATES),
    )

    def is_pool(self, node: Node) -> bool:
        return "kernel_shape" in node.attrs and "Conv" not in node.op

    def conv(self, node: Node) -> Conv:
        weights, bias = map(node.input, (3, 8) if node.op == "QLinearConv" else (1, 2))
        if weights is None:
            raise Unknown(f"{node.name} has no window")
        window = _window(node, node.attrs.get("kernel_shape") or weights.dims[2:])
        return Conv(*window, weights, bias, node.attrs.get("group", 1), node.op == "ConvTranspose")

    def pool(self, node: Node) -> Pool:
        counts_padding = bool(node.attrs.get("count_include_pad"))
        return Pool(*_window(node, node.attrs["kernel_shape"]), node.op, counts_padding)

    def sweeps(self, window: Window) -> list[Sweep]:
        node, sweeps = window.node, window.declared_sweeps()
        if node.op == "ConvTranspose":
            return [_cropped(window, index, sweep) for index, sweep in enumerate(sweeps)]
        if window.is_same_padded:
            if isinstance(window, Pool) and any(s.shortfall < -1 or s.dilation > 1 for s in sweeps):
                raise Unknown(f"runtimes disagree on the padding of {node.name}")
            sweeps = [sweep.same_padded(node.attrs["auto_pad"] == "SAME_UPPER") for sweep in sweeps]
        elif node.attrs.get("ceil_mode"):
            sweeps = list(map(_rounded_up, sweeps))
        if any(s.count != node.output.dim(a) or s.padded_size < s.span for a, s in enumerate(sweeps, 2)):
            raise Unknown(f"runtimes disagree on the size of {node.output.name}")
        return sweeps

    def filters(self, conv: Conv) -> Array:
        weights = conv.weights.array()
        return _swapped(weights, conv.groups) if conv.is_transposed else weights

    def convolve(
        self,
        build: Maker,
        conv: Conv,
        data: Tensor,
        sweeps: list[Sweep] | None,
        filters: Array | None,
        channels: Array | None,
    ) -> Tensor:
        if filters is not None and conv.is_transposed and sweeps is None:
            filters = _swapped(filters, conv.groups)
        weights = conv.weights if filters is None else build.constant(np.ascontiguousarray(filters))
        bias = conv.bias if conv.bias is None or channels is None else conv.bias.array()[channels]
        if sweeps is not None:
            return build.op("Conv", data, weights, bias, group=conv.groups, **window_settings(sweeps))
        settings = {"group": conv.groups, "dilations": conv.dilations, "kernel_shape": weights.dims[2:]}
        return build.again(conv.node, data, weights, bias, like=None, **settings)

    def make_pool(
        self, build: Maker, kind: str, data: Tensor, sweeps: list[Sweep], like: Pool | None = None
    ) -> Tensor:
        settings = window_settings([replace(sweep, overhang=0) for sweep in sweeps])
        settings["ceil_mode"] = 1 if any(sweep.overhang for sweep in sweeps) else None
        if like is not None:
            settings |= {"count_include_pad": like.counts_padding or None, "p": like.node.attrs.get("p")}
        return build.op(kind, data, **settings)

    def pad_amounts(self, node: Node) -> tuple[list[int], list[int]]:
        rank, amounts = node.inputs[0].rank, node.arg("pads", ())
        axes = node.arg("axes") or range(rank)
        if len(amounts) != 2 * len(axes) or not all(-rank <= axis < rank for axis in axes):
            raise Unknown(f"the pads of {node.name} do not suit its input")
        begins, ends = [0] * rank, [0] * rank
        for index, axis in enumerate(axes):
            begins[axis], ends[axis] = amounts[index], amounts[index + len(axes)]
        return begins, ends

    def padding(self, node: Node) -> Padding:
        mode, fill = node.attrs.get("mode", "constant"), node.input(2)
        value = node.attrs.get("value", 0) if fill is None or mode != "constant" else fill.scalar()
        if value is None:
            raise Unknown(f"{node.name} pads with no constant")
        return Padding(*self.pad_amounts(node), mode, value if mode == "constant" else 0)

    def pad(self, build: Maker, data: Tensor, padding: Padding) -> Tensor:
        pads = padding.begins + padding.ends
        if data.graph.dialect.opset < 11:
            if not data.is_float:
                raise Unknown("Pad takes only floats before opset 11")
            return build.op("Pad", data, pads=pads, mode=padding.mode, value=float(padding.value))
        fill = [np.array(padding.value, data.dtype)] if padding.value else []
        return build.op("Pad", data, np.array(pads, np.int64), *fill, mode=padding.mode)

    def kept_ranges(self, node: Node) -> dict[int, range]:
        data, starts = node.inputs[0], node.arg("starts")
        axes, steps = node.arg("axes", range(len(starts))), node.arg("steps", [1] * len(starts))
        kept = {}
        for axis, start, end, step in zip(axes, starts, node.arg("ends"), steps, strict=True):
            size = data.dim(axis)
            if step == 0 or (step < 0 and end >= np.iinfo(np.int32).max):
                raise Unknown(f"runtimes disagree on what {node.name} keeps")
            start, end = start + size * (start < 0), end + size * (end < 0)
            last = size if step > 0 else size - 1
            indices = range(min(max(start, 0), last), min(max(end, 0 if step > 0 else -1), last), step)
            if indices != range(size):
                kept[axis % data.rank] = indices
        return kept

    def cut(self, build: Maker, data: Tensor, kept: Mapping[int, range]) -> Tensor:
        starts = [span.start for span in kept.values()]
        steps = [span.step if len(span) > 1 else 1 for span in kept.values()]
        # To Slice, -1 is the last index, so a run down to 0 must end beyond the far side.
        ends = [
            span[-1] + 1 if step > 0 else span[-1] - 1 - data.dim(axis)
            for (axis, span), step in zip(kept.items(), steps, strict=True)
        ]
        given = None if set(steps) == {1} else steps
        return build.op("Slice", data, starts=starts, ends=ends, axes=list(kept), steps=given)

    def sampling(self, node: Node) -> Sampling:
        attrs = node.attrs
        if node.op == "Upsample" or node.version < 11:
            return Sampling(attrs.get("mode", "nearest"), "asymmetric", "legacy")
        names = attrs["mode"], attrs["coordinate_transformation_mode"], attrs["nearest_mode"]
        return Sampling(*names, attrs["cubic_coeff_a"], attrs["exclude_outside"], attrs.get("antialias", 0))

    def stretches(self, node: Node) -> dict[int, Stretch]:
        old, new, given = node.inputs[0].dims, node.output.dims, node.arg("scales")
        if 0 in old + new:
            raise Unknown(f"{node.inputs[0].name} is empty")
        axes = [axis % len(old) for axis in node.attrs.get("axes") or range(len(old))]
        if given and any(int(F32(s) * F32(old[a])) != new[a] for a, s in zip(axes, given, strict=True)):
            raise Unknown(f"runtimes disagree on the size of {node.output.name}")
        is_cropped = self.sampling(node).coordinates == "tf_crop_and_resize"
        roi = (is_cropped and node.arg("roi")) or [0.0] * len(axes) + [1.0] * len(axes)
        stretches = {}
        for index, (axis, scale) in enumerate(
            zip(axes, given or _scales_from_sizes(node, axes), strict=True)
        ):
            stretches[axis] = Stretch(old[axis], new[axis], scale, (roi[index], roi[index + len(axes)]))
            # ONNX Runtime leaves such an axis alone; the standard moves its pixels.
            if (scale == 1 or old == new) and (scale != 1 or stretches[axis].roi != (0, 1)):
                raise Unknown(f"runtimes disagree on the result of {node.name}")
        return stretches

    def resizes(
        self, build: Maker, data: Tensor, sizes: Mapping[int, int], sampling: Sampling
    ) -> Iterator[Callable[[], Tensor]]:
        """By sizes, and by scales where those give the same sizes."""
        dims = [sizes.get(axis, size) for axis, size in enumerate(data.dims)]
        scales = np.array(dims, F32) / np.array(data.dims, F32)
        unused = np.zeros(0, F32) if data.graph.dialect.opset < 13 else None
        settings: dict[str, Any] = {
            "coordinate_transformation_mode": sampling.coordinates,
            "nearest_mode": sampling.rounding if sampling.mode == "nearest" else None,
            "cubic_coeff_a": sampling.cubic_a if sampling.mode == "cubic" else None,
        }
        resize = partial(build.op, "Resize", data, unused, mode=sampling.mode, **settings)
        yield partial(resize, unused, np.array(dims, np.int64))
        if (scales.astype(np.float64) * data.dims).astype(np.int64).tolist() == dims:
            yield partial(resize, scales)

    def reduction(self, node: Node) -> Reduction:
        """No axes in the file means all, unless the node says none. ArgMax and ArgMin have one."""
        rank = node.inputs[0].rank
        axes = [node.attrs["axis"]] if "axis" in node.attrs else node.arg("axes")
        if not axes:
            axes = [] if node.attrs.get("noop_with_empty_axes") else range(rank)
        return Reduction(node.op, sorted({a % rank for a in axes}), bool(node.attrs.get("keepdims", 1)))

    def reduce(self, build: Maker, data: Tensor, reduction: Reduction, like: Tensor) -> Tensor:
        return build.op(reduction.kind, data, axes=reduction.axes, keepdims=reduction.keeps_axes)


def _window(node: Node, kernel: Any) -> tuple[Node, Tensor, list[int], list[int], list[int], list[int], bool]:
    ones, auto_pad = [1] * len(kernel), node.attrs.get("auto_pad") or "NOTSET"
    strides, dilations = node.attrs.get("strides") or ones, node.attrs.get("dilations") or ones
    pads = (auto_pad == "NOTSET" and node.attrs.get("pads")) or [0] * 2 * len(kernel)
    return node, node.inputs[0], list(kernel), strides, dilations, pads, auto_pad.startswith("SAME")


def _swapped(weights: Array, groups: int) -> Array:
    """Between a ConvTranspose's (in, out / groups, ...) and (out, in / groups, ...), either way."""
    grouped = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])


def _rounded_up(sweep: Sweep) -> Sweep:
    overhang = (sweep.span - sweep.padded_size) % sweep.stride
    # A last window that would start in the padding is dropped.
    starts_inside = sweep.padded_size + overhang - sweep.span < sweep.begin + sweep.size
    return replace(sweep, overhang=overhang) if starts_inside else sweep


def _cropped(window: Window, index: int, sweep: Sweep) -> Sweep:
    attrs, wanted = window.node.attrs, window.node.output.dim(index + 2)
    extra = attrs["output_padding"][index] if attrs.get("output_padding") else 0
    full, begin = sweep.stride * (sweep.size - 1) + sweep.span, sweep.begin
    if attrs.get("output_shape") or window.is_same_padded:
        total = max(full + extra - wanted, 0)
        begin = total // 2 if attrs.get("auto_pad") == "SAME_UPPER" else total - total // 2
    if (
        window.is_same_padded
        and not attrs.get("output_shape")
        and (extra or wanted != sweep.size * sweep.stride)
    ):
        raise Unknown(f"runtimes disagree on the size of {window.node.output.name}")
    return replace(sweep, begin=begin, end=full - begin - wanted)


def _scales_from_sizes(node: Node, axes: list[int]) -> list[float]:
    policy = node.attrs.get("keep_aspect_ratio_policy", "stretch")
    sizes = [node.output.dim(axis) for axis in axes] if policy == "stretch" else node.arg("sizes")
    scales = [Stretch.between(node.inputs[0].dim(a), n).scale for a, n in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return scales
    return [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
