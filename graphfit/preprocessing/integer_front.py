"""The nodes from pixel bytes to the 8-bit input of a quantised model, with no float arithmetic between."""

from dataclasses import dataclass

import numpy as np

from graphfit.errors import InputError
from graphfit.graph import Array, Quantization, Tensor
from graphfit.graph.quantized import QUANTIZE, of_tensor, parameters
from graphfit.preprocessing.contract import Normalization
from graphfit.preprocessing.encoding import byte_normalization
from graphfit.preprocessing.front import OFFSETS, Conversion, described, laid_out, picked
from graphfit.rewrite import Builder


@dataclass(frozen=True)
class Steps:
    """An 8-bit quantisation. The zero point is counted from 0 to 255, whatever the type."""

    scale: float
    zero_point: int
    type_name: str

    def stored_as(self, type_name: str) -> "Steps":
        return Steps(self.scale, self.zero_point, type_name)

    @property
    def quantization(self) -> Quantization:
        return Quantization((float(np.float32(self.scale)),), (self.zero_point + OFFSETS[self.type_name],))

    @property
    def normalization(self) -> Normalization:
        return byte_normalization(self.quantization.scales[0], self.zero_point, "uint8")


@dataclass(frozen=True)
class IntegerPlan:
    entry: Steps  # Of the new input.
    target: Steps  # Of the old one.
    needs_conv: bool


def input_steps(tensor: Tensor) -> Steps | None:
    """The quantisation of an input, or the one that every reader applies to it at once."""
    found = [of_tensor(tensor)]
    if tensor.type_name == "float32" and not tensor.is_output:
        found = [
            parameters(node)
            if node.op in QUANTIZE
            else of_tensor(node.output)
            if node.op == "QUANTIZE"
            else None
            for node in tensor.consumers
        ]
    first = found[0] if found else None
    if first is None or not first.is_per_tensor or first.dtype.name not in OFFSETS or first.scale.item() <= 0:
        return None
    if not all(other is not None and other.is_same(first) for other in found):
        return None
    return Steps(first.scale.item(), first.zero_point.item() - OFFSETS[first.dtype.name], first.dtype.name)


def plan(conversion: Conversion, target: Steps) -> IntegerPlan:
    """Fold the normalisation into the input's quantisation where that is exact."""
    maps, type_name = conversion.byte_maps(target.scale, target.zero_point), conversion.new.tensor.type_name
    if all(each.is_identity for each in maps):
        return IntegerPlan(target.stored_as(type_name), target, needs_conv=False)
    if conversion.normalization.is_uniform and maps[0].is_requantization:
        return IntegerPlan(Steps(1 / maps[0].std, round(maps[0].mean), type_name), target, needs_conv=False)
    return IntegerPlan(Steps(1.0, 0, type_name), target, needs_conv=True)


def integer_front(conversion: Conversion, chosen: IntegerPlan, build: Builder) -> Tensor:
    """Gives a tensor of the old input's type."""
    if chosen.needs_conv and conversion.old.tensor.rank != 4:
        raise InputError(f"input '{conversion.old.tensor.name}' is quantised and has no batch axis")
    return (_onnx if build.graph.dialect.format == "onnx" else _tflite)(conversion, chosen, build)


def _tflite(conversion: Conversion, chosen: IntegerPlan, build: Builder) -> Tensor:
    def requantized(data: Tensor, steps: Steps) -> Tensor:
        if (data.type_name, data.quantization) == (steps.type_name, steps.quantization):
            return data
        return build.op("QUANTIZE", data, like=described(data, steps.type_name, steps.quantization))

    old, data, layout = conversion.old, conversion.new.tensor, conversion.new.layout
    if chosen.needs_conv:
        data = laid_out(requantized(data, chosen.entry.stored_as("int8")), layout, "nhwc", build)
        weights, bias, scales = _conv_terms(conversion, chosen.target)
        per_channel = Quantization(tuple(scales.tolist()), (0,) * len(scales))
        operands = [
            build.constant(values, quantization=per_channel) for values in (weights[:, None, None], bias)
        ]
        like = described(data, "int8", chosen.target.stored_as("int8").quantization)
        data = requantized(build.op("CONV_2D", data, *operands, padding="VALID", like=like), chosen.target)
        data = laid_out(data, "nhwc", old.layout, build)
    else:
        data = picked(
            laid_out(requantized(data, chosen.target), layout, old.layout, build), conversion, build
        )
    return build.op("DEQUANTIZE", data) if old.tensor.is_float else data


def _onnx(conversion: Conversion, chosen: IntegerPlan, build: Builder) -> Tensor:
    def settings(steps: Steps) -> tuple[np.generic, np.generic]:
        return np.float32(steps.scale), np.dtype(steps.type_name).type(steps.quantization.zero_points[0])

    def grouped(data: Tensor, steps: Steps) -> Tensor:
        """A runtime runs an operator on integers only if quantisation nodes enclose it."""
        if data.made_by("DequantizeLinear"):
            return data
        return build.op(
            "DequantizeLinear", build.op("QuantizeLinear", data, *settings(steps)), *settings(steps)
        )

    old, layout = conversion.old, conversion.new.layout
    data = build.op("DequantizeLinear", conversion.new.tensor, *settings(chosen.entry))
    if not chosen.needs_conv:
        return picked(grouped(laid_out(data, layout, old.layout, build), chosen.entry), conversion, build)
    data = grouped(laid_out(data, layout, "nchw", build), chosen.entry)
    weights, bias, scales = _conv_terms(conversion, chosen.target)
    operands = [
        build.op("DequantizeLinear", values, scales, np.zeros(len(scales), values.dtype), axis=0)
        for values in (weights[:, :, None, None], bias)
    ]
    data = build.op("Conv", data, *operands)
    return data if old.layout == "nchw" else laid_out(grouped(data, chosen.target), "nchw", "nhwc", build)


def _conv_terms(conversion: Conversion, target: Steps) -> tuple[Array, Array, Array]:
    """The weights, bias and scales of a 1x1 convolution that picks and normalises each channel."""
    maps = conversion.byte_maps(target.scale, target.zero_point)
    gains, biases, scales = np.array([each.best_terms() for each in maps]).T
    weights = np.eye(conversion.new.channels)[conversion.picks] * gains[:, None]
    return weights.astype(np.int8), biases.astype(np.int32), scales.astype(np.float32)
