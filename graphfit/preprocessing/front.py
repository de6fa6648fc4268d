"""The nodes that turn a new image input into the old one. They are plain, for the folding rules to absorb."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphfit.errors import InputError
from graphfit.graph import Array, Node, Quantization, Tensor
from graphfit.preprocessing.byte_maps import ByteMap
from graphfit.preprocessing.contract import ALPHA, CHANNELS, Normalization
from graphfit.preprocessing.encoding import in_channel_order
from graphfit.preprocessing.image_input import ImageInput
from graphfit.rewrite import Builder

OFFSETS = {"uint8": 0, "int8": -128}  # What is stored for a pixel value of 0.


@dataclass(frozen=True)
class Conversion:
    old: ImageInput
    old_color: str
    new: ImageInput
    new_color: str
    normalization: Normalization

    @property
    def picks(self) -> list[int]:
        """For each of the old channels, the new channel that it comes from."""
        wanted, given = CHANNELS[self.old_color], CHANNELS[self.new_color]
        if self.old_color == self.new_color:
            return list(range(len(wanted)))
        if self.old_color == "grey" or (ALPHA in wanted and ALPHA not in given):
            raise InputError(
                f"the model takes {self.old_color}, which cannot be picked out of {self.new_color}"
            )
        return [0 if self.new_color == "grey" else given.index(channel) for channel in wanted]

    def coefficients(self, color: str) -> tuple[Array, Array]:
        return in_channel_order(self.normalization.mean, color), in_channel_order(
            self.normalization.std, color
        )

    def byte_maps(self, scale: float, zero_point: int) -> list[ByteMap]:
        model_format = self.old.tensor.graph.dialect.format
        channels = zip(*self.coefficients(self.old_color), strict=True)
        return [ByteMap(mean, std, scale, zero_point, model_format) for mean, std in channels]


def float_front(conversion: Conversion, accepts: Callable[[Node], bool], build: Builder) -> Tensor:
    """For an old input that holds floats, or plain bytes."""
    old, data = conversion.old, conversion.new.tensor
    if data.dtype != old.tensor.dtype:
        data = (
            _as_float(data, old.tensor, accepts, build) if old.tensor.is_float else _refuse_type(conversion)
        )
    data = laid_out(data, conversion.new.layout, old.layout, build)
    if conversion.new_color == "grey" and not conversion.normalization.is_uniform:
        return _normalized(picked(data, conversion, build), conversion, conversion.old_color, build)
    # The choice of channels comes last, next to the convolution whose weights will take it.
    return picked(_normalized(data, conversion, conversion.new_color, build), conversion, build)


def laid_out(data: Tensor, layout: str, wanted: str, build: Builder) -> Tensor:
    if layout == wanted:
        return data
    last = [2, 0, 1] if wanted == "nchw" else [1, 2, 0]
    return build.transpose(data, last if data.rank == 3 else [0, *(axis + 1 for axis in last)])


def picked(data: Tensor, conversion: Conversion, build: Builder) -> Tensor:
    if conversion.old_color == conversion.new_color:
        return data
    return build.op("Gather", data, np.array(conversion.picks, np.int32), axis=conversion.old.channel_axis)


def described(like: Tensor, type_name: str, quantization: Quantization | None) -> Tensor:
    """A pattern for `like=`: this type and quantisation, with the shape left to inference."""
    pattern = Tensor("", like.graph, np.dtype(type_name))
    pattern.quantization = quantization
    return pattern


def _as_float(data: Tensor, like: Tensor, accepts: Callable[[Node], bool], build: Builder) -> Tensor:
    if build.graph.dialect.format == "tflite":
        return build.op("DEQUANTIZE", data)
    cast = build.op("Cast", data, to=like.dtype)
    if data.type_name == "int8":
        cast = build.op("Add", cast, 128.0)
    if like.type_name != "float32" or build.opset < 10:
        return cast
    # An NPU sees bytes that a DequantizeLinear reads as its own quantised input, where a Cast is a layer.
    dequantized = build.op(
        "DequantizeLinear", data, np.float32(1), np.asarray(OFFSETS[data.type_name], data.dtype)
    )
    return dequantized if accepts(build.nodes[-1]) else cast


def _refuse_type(conversion: Conversion) -> Tensor:
    old = conversion.old.tensor
    raise InputError(
        f"input '{old.name}' is {old.type_name}, which cannot become {conversion.new.tensor.type_name}"
    )


def _normalized(data: Tensor, conversion: Conversion, color: str, build: Builder) -> Tensor:
    mean, std = conversion.coefficients(color)
    trailing = [1] * (data.rank - 1 - conversion.old.channel_axis)
    # Subtracting first leaves the Mul free to fold into a convolution that pads, which a shift is not.
    for op, values, neutral in (("Sub", mean, 0), ("Mul", 1 / std, 1)):
        if (values != neutral).any():
            constant = values[0] if len(set(values)) == 1 else values.reshape(-1, *trailing)
            data = build.op(op, data, np.asarray(constant, data.dtype))
    return data
