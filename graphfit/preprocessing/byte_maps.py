"""Integer arithmetic that takes each of the 256 pixel values where normalising and quantising take it."""

import math
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array

PIXELS = np.arange(256)
TIE = 1e-3  # Of a step: what a float32 scale may be off by over 256 steps, with room to spare.


@dataclass(frozen=True)
class ByteMap:
    """One channel: byte = (pixel - mean) / std / scale + zero_point, with bytes counted from 0 to 255."""

    mean: float
    std: float
    scale: float
    zero_point: int

    @property
    def gain(self) -> float:
        return 1 / (self.std * self.scale)

    def unrounded(self) -> Array:
        return np.clip((PIXELS - self.mean) * self.gain + self.zero_point, 0, 255)

    @property
    def is_identity(self) -> bool:
        """Whether each pixel value is itself a nearest step, so that the quantisation is the normalisation."""
        return bool(np.abs(self.unrounded() - PIXELS).max() <= 0.5 + TIE)

    def mistakes(self, weight: int, bias: int) -> int:
        """How many pixel values an integer kernel gets wrong, in either of the two ways that kernels round."""
        sums, multiplier = PIXELS * weight + bias, self.gain / weight
        fraction, exponent = math.frexp(multiplier)
        coarse = np.floor(sums * fraction * 2.0 ** max(exponent, 0) + 0.5) * 2.0 ** min(exponent, 0)
        twice, once = np.trunc(coarse + np.copysign(0.5, coarse)), np.floor(sums * multiplier + 0.5)
        wanted = np.floor(self.unrounded() + 0.5)
        return sum(int((np.clip(steps + self.zero_point, 0, 255) != wanted).sum()) for steps in (twice, once))

    def best_terms(self) -> tuple[int, int]:
        """The int8 weight and the bias, at a scale of 1 / (std * weight), that make the fewest mistakes."""
        candidates = [
            (weight, round(-self.mean * weight) + nudge)
            for weight in range(127, 15, -1)
            for nudge in (0, -1, 1)
        ]
        return min(candidates, key=lambda terms: self.mistakes(*terms))
