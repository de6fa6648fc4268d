"""Facts of TFLite operators that XNNPACK, Vela, Qualcomm's plug-in and the GPU accelerator decide by."""

from __future__ import annotations

import math

import numpy as np

from graphfit.formats.tflite.operators import INPUT_NAMES, data_index
from graphfit.graph import Node, Tensor
from graphfit.profiles.facts import fact
from graphfit.profiles.facts.windows import kernel

NAMED_UPSCALES = (2, 4, 8)


def _data(node: Node) -> Tensor:
    return node.inputs[data_index(node.op)]


def _scale(tensor: Tensor) -> float | None:
    return max(tensor.quantization.scales, default=None) if tensor.quantization else None


def _exponent(ratio: float) -> int:
    return math.frexp(ratio)[1] - 1


@fact
def has_variable_input(node: Node) -> bool:
    """Whether any input is not a constant."""
    return any(tensor and not tensor.is_constant for tensor in node.inputs)


@fact
def data_ranks(node: Node) -> list[int]:
    """The rank of its data: of each output and input, but for constants, settings and resources."""
    is_named = node.op in INPUT_NAMES and node.op not in ("PRELU", "SELECT", "SELECT_V2", "BATCH_MATMUL")
    inputs = [_data(node)] if is_named else node.inputs
    tensors = (*inputs, *node.outputs)
    return [tensor.rank for tensor in tensors if tensor.dtype is not None and not tensor.is_constant]


@fact
def keeps_type(node: Node) -> bool:
    """Whether the output has the type of the data."""
    return _data(node).type_name == node.output.type_name


@fact
def has_negative_setting(node: Node) -> bool:
    """Whether a shape, an order, a start, an end or a size holds a negative number."""
    settings = (node.arg(name) for name in ("shape", "perm", "begin", "end", "size"))
    return any(np.min(values, initial=0) < 0 for values in settings if values is not None)


@fact
def names_every_axis(node: Node) -> bool:
    """Whether a slice has a start for each axis of its input."""
    return node.inputs[1].size == node.inputs[0].rank


@fact
def shrinks(node: Node) -> bool:
    """Whether the output is smaller than the data along some axis."""
    return any(new < old for old, new in zip(_data(node).dims, node.output.dims, strict=False))


@fact
def has_packed_weights(node: Node) -> bool:
    """Whether an input is a stored float16 tensor behind a DEQUANTIZE."""
    packed = (maker.inputs for tensor in node.inputs if (maker := tensor.made_by("DEQUANTIZE")))
    return any(tensor.is_stored and tensor.type_name == "float16" for inputs in packed for tensor in inputs)


@fact
def same_scale(node: Node) -> bool:
    """Whether the quantised inputs and outputs, constants too, all share one scale and zero point."""
    return len({tensor.quantization for tensor in node.inputs + node.outputs} - {None}) <= 1


@fact
def log2_rescale(node: Node) -> list[int] | None:
    """The log2 of an input's scale over the output's: for each quantised input, rounded down."""
    result = _scale(node.output)
    return [_exponent(scale / result) for scale in map(_scale, node.inputs) if scale] if result else None


@fact
def log2_product_rescale(node: Node) -> int | None:
    """The log2 of its inputs' scales multiplied, over the output's: the second input's largest counts."""
    if len(node.inputs) < 2:
        return None
    data, other, result = _scale(_data(node)), _scale(node.inputs[1]), _scale(node.output)
    return _exponent(data * other / result) if data and other and result else None


@fact
def log2_slope_rescale(node: Node) -> int | None:
    """The log2 of the multiplier that a quantised LEAKY_RELU has for negative values."""
    data, slope, result = _scale(_data(node)), node.attrs.get("alpha"), _scale(node.output)
    return _exponent(data * slope / result) if data and slope and result else None


@fact
def data_axes(node: Node) -> list[int] | None:
    """The axis that it works along: from 0 among the data's axes, or the output's if it adds one."""
    axes, rank = node.arg("axis"), _rank_for_axes(node)
    if axes is None or rank == 0:
        return None
    return sorted({axis % rank for axis in (axes if isinstance(axes, list) else [axes])})


@fact
def data_axes_from_end(node: Node) -> list[int] | None:
    """The axis that it works along, counted from the end: -1 is the last."""
    axes = data_axes(node)
    return None if axes is None else [axis - _rank_for_axes(node) for axis in axes]


@fact
def data_axis_sizes(node: Node) -> list[int] | None:
    """The size of the axis that it works along: one for each of `data_axes`."""
    axes = data_axes(node)
    return None if axes is None else [_data(node).dim(axis) for axis in axes]


def _rank_for_axes(node: Node) -> int:
    return node.output.rank if node.op in ("PACK", "EXPAND_DIMS", "ONE_HOT") else _data(node).rank


@fact
def axis_is_batch_dims(node: Node) -> bool:
    """Whether a GATHER indexes the first axis after its batch axes."""
    return bool(data_axes(node) == [node.attrs.get("batch_dims", 0)])


@fact
def window_strides(node: Node) -> list[int]:
    """The stride: along each spatial axis."""
    return [node.attrs[name] for axis in "dhw" if (name := f"stride_{axis}") in node.attrs]


@fact
def window_dilations(node: Node) -> list[int]:
    """The dilation: along each spatial axis."""
    return [node.attrs[name] for axis in "dhw" if (name := f"dilation_{axis}_factor") in node.attrs]


@fact
def stride_exceeds_kernel(node: Node) -> bool:
    """Whether a window steps further than its own size along some axis."""
    return any(step > size for step, size in zip(window_strides(node), kernel(node) or (), strict=False))


@fact
def stride_divides_input(node: Node) -> bool:
    """Whether the data's height and width are whole multiples of the strides."""
    sizes = zip(_data(node).dims[1:], window_strides(node), strict=False)
    return all(step > 0 and size % step == 0 for size, step in sizes)


@fact
def filter_groups(node: Node) -> int | None:
    """The number of groups: of a CONV_2D."""
    return node.inputs[0].dim(3) // max(node.inputs[1].dim(3), 1) if node.op == "CONV_2D" else None


@fact
def output_follows_stride(node: Node) -> bool:
    """Whether a TRANSPOSE_CONV's output is the input times the stride, plus the kernel's excess if VALID."""
    is_valid = node.attrs.get("padding") == "VALID"
    parts = zip((1, 2), window_strides(node), kernel(node) or (), strict=False)
    return all(
        node.output.dim(axis) == _data(node).dim(axis) * step + is_valid * (taps - step)
        for axis, step, taps in parts
    )


def _factors(node: Node) -> list[float]:
    """A resize's factors, between the corners if it aligns them. An axis that stays at one pixel has none."""
    sizes = [(node.inputs[0].dim(axis), node.output.dim(axis)) for axis in (1, 2)]
    edge = bool(node.attrs.get("align_corners"))
    return [(new - edge) / (old - edge) if old > edge else new for old, new in sizes if (old, new) != (1, 1)]


@fact
def upscale(node: Node) -> str:
    """The scaling of height and width: "none", "from one pixel", "2x", "4x", "8x" or "other"."""
    factors = set(_factors(node))
    if factors <= {1}:
        return "none"
    if node.inputs[0].dim(1) == node.inputs[0].dim(2) == 1:
        return "from one pixel"
    factor = factors.pop()
    return f"{factor:.0f}x" if factor in NAMED_UPSCALES and not factors else "other"


@fact
def power_of_two_scales(node: Node) -> bool:
    """Whether a resize multiplies its height and its width each by 1, 2, 4, 8 and so on."""
    return all(factor >= 1 and math.log2(factor).is_integer() for factor in _factors(node))


@fact
def resized_axes(node: Node) -> list[int] | None:
    """The axis whose size it changes, counted from the end: a list."""
    before, after = _data(node).dims, node.output.dims
    if len(before) != len(after):
        return None
    return [axis for axis in range(-len(before), 0) if before[axis] != after[axis]]


@fact
def strided_axes(node: Node) -> list[int]:
    """The axis with a step other than 1, counted from the end: a list, for STRIDED_SLICE."""
    return [axis - node.inputs[0].rank for axis, step in enumerate(node.arg("strides", ())) if step != 1]


@fact
def stretched_axes(node: Node) -> list[int]:
    """The axis along which an input is broadcast, counted from the end: a list."""
    result = node.output.dims
    shapes = [(1,) * len(result) + tensor.dims for tensor in node.inputs if tensor]
    return [axis for axis in range(-len(result), 0) if any(dims[axis] != result[axis] for dims in shapes)]


@fact
def same_batches(node: Node) -> bool:
    """Whether both operands of a BATCH_MATMUL hold as many matrices."""
    return len({math.prod(tensor.dims[:-2]) for tensor in node.inputs}) == 1


@fact
def keeps_batch(node: Node) -> bool:
    """Whether the output's first axis has the size of the data's."""
    return _data(node).dims[:1] == node.output.dims[:1]


def _order(node: Node) -> list[int]:
    order = node.arg("perm", ())
    return [axis % len(order) for axis in order]


@fact
def permutation(node: Node) -> str:
    """The order of axes: a TRANSPOSE's, as one word such as "0312"."""
    return "".join(map(str, _order(node)))


@fact
def moves_batch(node: Node) -> bool:
    """Whether a TRANSPOSE moves the first axis."""
    return _order(node)[:1] not in ([], [0])


@fact
def one_row_a_batch(node: Node) -> bool:
    """Whether a FULLY_CONNECTED reads all of its input but the first axis as one row."""
    return math.prod(node.inputs[0].dims[1:]) == node.inputs[1].dim(-1)
