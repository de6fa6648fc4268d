"""Integer arithmetic that takes each of the 256 pixel values where normalising and quantising take it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphfit.graph import Array
from graphfit.preprocessing.encoding import in_float32

PIXELS = np.arange(256)
TIE = 1e-3  # Of a step: what a float32 scale may be off by over 256 steps, with room to spare.
FLOAT_NOISE = 1e-4  # Of a step.
WEIGHTS = np.arange(127, 15, -1)
BIAS_NUDGES = (0, -1, 1, -2, 2)
GAIN_NUDGES = 1 + 4e-6 * np.array([0, -1, 1, -2, 2, -4, 4, -8, 8])


class Terms(NamedTuple):
    """real = (pixel * weight + bias) * scale."""

    weight: int
    bias: int
    scale: float


@dataclass(frozen=True)
class ByteMap:
    """One channel: byte = (pixel - mean) / std / scale + zero_point, with bytes counted from 0 to 255."""

    mean: float
    std: float
    scale: float
    zero_point: int
    model_format: str

    @property
    def is_identity(self) -> bool:
        """Whether each pixel value is itself a nearest step: the quantisation is the normalisation."""
        return bool(np.abs(self._bytes(self._steps()) - PIXELS).max() <= 0.5 + TIE)

    @property
    def is_requantization(self) -> bool:
        """Whether a change of scale and zero point gives every byte, however its kernel rounds."""
        steps = self._steps()
        if self.mean % 1 or not 0 <= self.mean <= 255:
            return False
        # Scaling down, LiteRT rounds twice, the first time to the power of two above the gain.
        exponent = int(np.frexp(1 / (self.std * self.scale))[1])
        slack = FLOAT_NOISE + (2.0 ** (exponent - 1) if exponent < 0 and self.model_format == "tflite" else 0)
        low, high = (self._bytes(np.floor(steps + 0.5 + shift)) for shift in (-slack, slack))
        return np.array_equal(low, high)

    def best_terms(self) -> Terms:
        """An int8 weight, a bias and a scale on which the format's CPU kernel misses the fewest bytes."""
        weights = np.tile(WEIGHTS, len(BIAS_NUDGES))
        biases = np.round(-self.mean * weights) + np.repeat(BIAS_NUDGES, len(WEIGHTS))
        sums, wanted = PIXELS * weights[:, None] + biases[:, None], self._wanted()
        found: list[tuple[int, Terms]] = []
        for nudge in GAIN_NUDGES:
            scales = (nudge / (self.std * weights)).astype(np.float32).astype(np.float64)
            misses = sum(
                (each != wanted).sum(axis=1) for each in self._kernel(sums, scales[:, None] / self.scale)
            )
            best = int(np.argmin(misses))
            found.append(
                (int(np.min(misses)), Terms(int(weights[best]), int(biases[best]), float(scales[best])))
            )
            if not found[-1][0]:
                break
        return min(found, key=lambda entry: entry[0])[1]

    def _steps(self) -> Array:
        return (PIXELS - self.mean) / self.std / self.scale

    def _bytes(self, steps: Array) -> Array:
        return np.asarray(np.clip(steps + self.zero_point, 0, 255))

    def _wanted(self) -> Array:
        if self.model_format == "tflite":
            return self._bytes(np.floor(self._steps() + 0.5))
        return self._bytes(np.rint(in_float32(PIXELS, self.mean, self.std) / np.float32(self.scale)))

    def _kernel(self, sums: Array, multipliers: Array) -> list[Array]:
        """The bytes that a kernel may give for these sums."""
        if self.model_format == "onnx":
            return [self._bytes(np.rint(sums * multipliers + noise)) for noise in (-FLOAT_NOISE, FLOAT_NOISE)]
        fractions, exponents = np.frexp(multipliers)
        return [self._bytes(np.floor(np.floor(sums * fractions + 0.5) * 2.0**exponents + 0.5))]
