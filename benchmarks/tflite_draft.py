"""A TFLite graph under construction, in float or int8, as a converter would write it."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.graph import Array, Quantization, Tensor
from graphfit.probing.choices import require

# The scale and zero point that the int8 kernels demand of these operators' results.
FIXED_RANGES = {
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}


class Draft:
    def __init__(self, rng: random.Random, style: str) -> None:
        """`style` is "float32", "float16" or "dynamic-range", for how weights are stored, or "int8"."""
        self.rng = rng
        self.style = style
        self.builder = ModelBuilder()
        self.features: list[Tensor] = []
        self._numbers = np.random.default_rng(rng.getrandbits(32))

    def input(self, shape: Sequence[int]) -> None:
        is_integer = self.style == "int8" and self.rng.random() < 0.8
        dtype, quantization = ("int8", self.any_range()) if is_integer else ("float32", None)
        x = self.builder.input("input", shape, dtype, quantization)
        self.features.append(self.quantize(x) if self.style == "int8" and not is_integer else x)

    def any_range(self) -> Quantization:
        return scaled(self.rng.uniform(0.02, 0.06), self.rng.randint(-20, 20))

    def quantize(self, x: Tensor, quantization: Quantization | None = None) -> Tensor:
        return self.builder.op("QUANTIZE", x, dtype="int8", quantization=quantization or self.any_range())

    def move(self, op: str, *inputs: Tensor | Array, **settings: Any) -> Tensor:
        """An operator whose result keeps its input's scale."""
        return self.builder.op(op, *inputs, **settings)

    def compute(self, op: str, *inputs: Tensor, **settings: Any) -> Tensor:
        """An operator whose result has a scale of its own."""
        if not any(tensor.quantization and not tensor.is_constant for tensor in inputs):
            return self.builder.op(op, *inputs, **settings)
        quantization = scaled(*FIXED_RANGES[op]) if op in FIXED_RANGES else self.any_range()
        return self.builder.op(op, *inputs, quantization=quantization, **settings)

    def constant(self, like: Tensor, shape: Sequence[int], low: float = -1, high: float = 1) -> Tensor:
        values = self._numbers.uniform(low, high, tuple(shape))
        if like.quantization is None:
            return self._float(values)
        scale = max(abs(low), abs(high)) / 127
        return self.builder.constant(np.round(values / scale), "int8", scaled(scale))

    def weights(self, x: Tensor, shape: Sequence[int], axis: int, hybrid: bool = True) -> list[Tensor]:
        """A filter whose output channels lie along `axis`, and its bias."""
        channels = shape[axis]
        limit = math.sqrt(3 * channels / math.prod(shape))
        values, bias = self._numbers.uniform(-1, 1, tuple(shape)), self._numbers.uniform(-0.2, 0.2, channels)
        if x.quantization is None and not (self.style == "dynamic-range" and hybrid):
            return [self._float(values * limit), self._float(bias)]
        count = channels if len(shape) > 2 or self.rng.random() < 0.5 else 1
        scales = self._numbers.uniform(0.8, 1.2, count) * limit / 127
        stored = self.builder.constant(np.round(values * 127), "int8", scaled(scales, 0, axis))
        if x.quantization is None:
            return [stored, self._float(bias)]
        steps = scales * x.quantization.scales[0]
        return [stored, self.builder.constant(np.round(bias / steps), "int32", scaled(steps))]

    def _float(self, values: Array) -> Tensor:
        if self.style == "float16":
            return self.builder.op("DEQUANTIZE", np.asarray(values, np.float16))
        return self.builder.constant(values, "float32")

    def activation(self) -> dict[str, str]:
        return {"fused_activation_function": self.rng.choice(["NONE", "NONE", "RELU", "RELU6"])}

    def partner(self, x: Tensor) -> Tensor:
        """An earlier tensor of the same shape and type, for a skip connection."""
        same = [
            each for each in self.features if each is not x and (each.shape, each.dtype) == (x.shape, x.dtype)
        ]
        require(same)
        return self.rng.choice(same[-3:])
