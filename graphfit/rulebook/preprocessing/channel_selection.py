"""Absorb a Gather that reorders, drops or repeats the channels of a picture."""

from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array, Node, Quantization, Tensor, Unknown
from graphfit.graph.axes import permutation
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE, along_axis, parameters
from graphfit.rewrite import Builder, Proposal, Skip, rule

MOST_CHANNELS = 4
LONGEST_CHAIN = 16
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "ADD", "SUB", "MUL", "DIV")
CONVERSIONS = ("Cast", "CAST", "QUANTIZE", "DEQUANTIZE", *QUANTIZE, *DEQUANTIZE)


@dataclass(frozen=True)
class Step:
    """A node that treats each channel alone, and where the channels are in the tensor that it reads."""

    node: Node
    data: Tensor
    axis: int


@rule("fold-channel-order-into-conv", root=("Conv", "CONV_2D"), formats=("onnx", "tflite"))
def fold_channel_order_into_conv(conv: Node, build: Builder) -> Proposal:
    """Fold a change of colour format (BGR, RGBA or grey to RGB) into the weights of the first convolution.

    Reordered channels reorder the weights. A dropped channel, such as alpha, gets weights of zero. A
    repeated one, such as grey, gets the sum of its copies' weights, which integer weights cannot hold.
    Transposes, padding, casts and arithmetic with one constant a channel may stand in between. The
    picture must come from an input of the model, whose dropped channel is taken to be finite.
    """
    data, weights, *bias = conv.inputs
    axis = 1 if conv.op == "Conv" else 3
    if weights.dim(axis) > MOST_CHANNELS or weights.dim(axis) != data.dim(axis):
        return None
    steps, gathered, at = _steps_above(data, axis)
    gather = gathered.made_by("Gather")
    if gather is None or (picks := _picks(gather, at)) is None:
        return None
    source = gather.inputs[0]
    if not _steps_above(source, at)[1].is_input:
        return None
    channels = source.dim(at)
    spread = _spread_weights(weights, picks, channels, axis, build)
    if isinstance(spread, Skip):
        return spread
    for step in reversed(steps):
        source = _rebuilt(step, source, picks, channels, build)
    return build.again(conv, source, spread, *bias, like=conv.output)


@rule("channel-order-to-conv", root="Gather", formats=("onnx", "tflite"), cures_only=True)
def channel_order_to_conv(gather: Node, build: Builder) -> Proposal:
    """Write a Gather over the channels of an input picture as a 1x1 convolution with weights of 0 and 1.

    Every accelerator has that convolution. A dropped channel is taken to be finite.
    """
    data, is_onnx = gather.inputs[0], gather.op == "Gather"
    axis = 1 if is_onnx else 3
    if data.rank != 4 or (picks := _picks(gather, axis)) is None or not _steps_above(data, axis)[1].is_input:
        return None
    matrix = np.eye(data.dim(axis))[picks]
    if is_onnx:
        return build.op("Conv", data, matrix[:, :, None, None].astype(data.dtype)) if data.is_float else None
    if data.type_name == "float32":
        weights, bias = (
            build.constant(values, np.float32) for values in (matrix[:, None, None], [0] * len(picks))
        )
    elif data.type_name == "int8" and data.quantization is not None:
        weights = build.constant(matrix[:, None, None], np.int8, Quantization((1.0,), (0,)))
        bias = build.constant([0] * len(picks), np.int32, Quantization(data.quantization.scales, (0,)))
    else:
        return None
    return build.op("CONV_2D", data, weights, bias, padding="VALID", like=gather.output)


def _picks(gather: Node, axis: int) -> list[int] | None:
    data, indices = gather.inputs
    if gather.attrs["axis"] % data.rank != axis or indices.rank != 1 or data.dim(axis) > MOST_CHANNELS:
        return None
    picks: list[int] = indices.array().tolist()
    channels = data.dim(axis)
    return (
        [pick % channels for pick in picks]
        if picks and all(-channels <= p < channels for p in picks)
        else None
    )


def _steps_above(tensor: Tensor, axis: int) -> tuple[list[Step], Tensor, int]:
    """The channel-wise nodes above a tensor, nearest first, and the tensor and axis that they start from."""
    steps: list[Step] = []
    while len(steps) < LONGEST_CHAIN and tensor.producer and (step := _step(tensor.producer, axis)):
        steps.append(step)
        tensor, axis = step.data, step.axis
    return steps, tensor, axis


def _step(node: Node, axis: int) -> Step | None:
    variable = [tensor for tensor in node.inputs if tensor and not _is_fixed(tensor)]
    if len(variable) != 1 or variable[0].rank != node.output.rank:
        return None
    (data,) = variable
    if node.kind == "Transpose":
        return Step(node, data, permutation(node)[axis])
    if data.dim(axis) != node.output.dim(axis):
        return None
    constants = [tensor for tensor in node.inputs if tensor and tensor is not data]
    if node.op in ARITHMETIC:
        (constant,) = constants
        is_plain = constant.is_constant and constant.quantization is None
        fits = is_plain and constant.per_channel(axis, data.rank, data.dim(axis)) is not None
        return Step(node, data, axis) if fits or (constant.size == 1) else None
    if node.op in CONVERSIONS and all(constant.size == 1 for constant in constants):
        return Step(node, data, axis)
    if node.op in ("Pad", "PAD", "PADV2", "MIRROR_PAD"):
        is_padded = any(amounts[axis] for amounts in node.graph.dialect.views.pad_amounts(node))
        return None if is_padded else Step(node, data, axis)
    return None


def _is_fixed(tensor: Tensor) -> bool:
    dequantize = tensor.made_by(*DEQUANTIZE)
    return tensor.is_constant or (dequantize is not None and dequantize.inputs[0].is_constant)


def _rebuilt(step: Step, source: Tensor, picks: list[int], channels: int, build: Builder) -> Tensor:
    node = step.node
    operands: list[Tensor | Array] = []
    for tensor in node.inputs:
        if tensor is step.data or node.op not in ARITHMETIC or tensor.size == 1:
            operands.append(source if tensor is step.data else tensor)
            continue
        values = tensor.array().reshape(-1)
        spread = np.full(channels, values[0], values.dtype)
        spread[picks] = values
        if not np.array_equal(spread[picks], values):
            raise Unknown(f"{node.name} treats the copies of one channel differently")
        operands.append(spread.reshape(-1, *[1] * (step.data.rank - 1 - step.axis)))
    like = Tensor("", node.graph, node.output.dtype)
    like.quantization = node.output.quantization
    return build.again(node, *operands, like=like)


def _spread_weights(
    weights: Tensor, picks: list[int], channels: int, axis: int, build: Builder
) -> Tensor | Skip:
    dequantize = weights.made_by(*DEQUANTIZE)
    stored = dequantize.inputs[0] if dequantize else weights
    values = np.moveaxis(stored.array(), axis, -1)
    if values.dtype.kind == "f":
        summed = values.astype(np.float64) @ np.eye(channels)[picks]
        return build.constant(np.ascontiguousarray(np.moveaxis(summed, -1, axis)), values.dtype)
    if len(set(picks)) != len(picks):
        return Skip(f"{stored.name} is quantised, so the weights of a repeated channel cannot be added")
    if dequantize:
        zero = along_axis(parameters(dequantize).zero_point, dequantize)
    else:
        zero = np.reshape(stored.quantization.zero_points if stored.quantization else 0, (-1, 1, 1, 1))
    if zero.ndim and zero.size != len(zero):
        return Skip(f"{stored.name} has a scale for each input channel")
    spread = np.empty((*values.shape[:-1], channels), values.dtype)
    spread[...] = zero
    spread[..., picks] = values
    made = build.constant(
        np.ascontiguousarray(np.moveaxis(spread, -1, axis)), quantization=stored.quantization
    )
    return build.again(dequantize, made, *dequantize.inputs[1:]) if dequantize else made
