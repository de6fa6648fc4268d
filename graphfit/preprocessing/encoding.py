"""Turn pixels into the array that an image input takes, and back."""

from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array, Tensor
from graphfit.preprocessing.contract import ALPHA, CHANNELS, Normalization, Triple
from graphfit.preprocessing.image_input import ImageInput

LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601.


def stored(values: Array, tensor: Tensor) -> Array:
    """Real values in the tensor's type: clamp(floor(y / scale + 0.5) + zero_point) for an integer one."""
    if tensor.dtype is None or tensor.dtype.kind not in "iu":
        return np.ascontiguousarray(values, tensor.dtype)
    scale, zero_point = _steps(tensor)
    limits = np.iinfo(tensor.dtype)
    steps = np.floor(values.astype(np.float64) / scale + 0.5) + zero_point
    return np.ascontiguousarray(np.clip(steps, limits.min, limits.max), tensor.dtype)


def in_float32(pixels: Array, mean: Array | float, std: Array | float) -> Array:
    """Normalise as the built-in nodes do, to the last bit, which a QuantizeLinear may magnify."""
    return np.asarray((pixels.astype(np.float32) - np.float32(mean)) * np.float32(1 / std))


def real(values: Array, tensor: Tensor) -> Array:
    scale, zero_point = _steps(tensor)
    return (values.astype(np.float64) - zero_point) * scale


def byte_normalization(scale: float, zero_point: int, type_name: str) -> Normalization:
    """The normalisation that an 8-bit quantisation stands for, when its 256 steps are the pixel values."""
    return Normalization.of(zero_point + (128 if type_name == "int8" else 0), 1 / scale)


def in_channel_order(values: Triple, color: str) -> Array:
    """A value for each of R, G and B, laid along the channels of `color`. Alpha and grey take the average."""
    average = values[0] if len(set(values)) == 1 else sum(values) / 3
    return np.array([average] if color == "grey" else [(*values, average)[i] for i in CHANNELS[color]])


@dataclass(frozen=True)
class Encoding:
    """All that stands between an input and pixels: NHWC arrays of R, G and B in 0-255."""

    image: ImageInput
    color: str
    normalization: Normalization

    def encode(self, pixels: Array) -> Array:
        if self.color == "grey":
            channels = (pixels @ LUMA)[..., None]
        else:
            opaque = np.full_like(pixels[..., :1], 255)
            channels = np.concatenate([pixels, opaque], axis=-1)[..., CHANNELS[self.color]]
        mean, std = self._coefficients()
        is_single = self.image.tensor.type_name == "float32"
        values = in_float32(channels, mean, std) if is_single else (channels - mean) / std
        values = np.moveaxis(values, -1, 1) if self.image.layout == "nchw" else values
        return stored(values[0] if self.image.tensor.rank == 3 else values, self.image.tensor)

    def decode(self, array: Array) -> Array:
        values = real(array, self.image.tensor).reshape(-1, *array.shape[-3:])
        mean, std = self._coefficients()
        channels = (np.moveaxis(values, 1, -1) if self.image.layout == "nchw" else values) * std + mean
        if array.dtype.itemsize == 1:
            channels = np.round(
                channels, 3
            )  # A byte is a whole pixel value, whatever float32 made of its scale.
        order = CHANNELS[self.color]
        return np.take(
            channels, [0 if self.color == "grey" else order.index(i) for i in range(ALPHA)], axis=-1
        )

    def _coefficients(self) -> tuple[Array, Array]:
        mean, std = self.normalization.mean, self.normalization.std
        return in_channel_order(mean, self.color), in_channel_order(std, self.color)


def _steps(tensor: Tensor) -> tuple[float, int]:
    quantization = tensor.quantization
    if quantization is None or tensor.is_float or not quantization.scales[0]:
        return 1.0, -128 if tensor.type_name == "int8" else 0  # Plain signed bytes are pixels less 128.
    return quantization.scales[0], quantization.zero_points[0]
