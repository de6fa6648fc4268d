"""Find integer operators that give a table of 256 results."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graphfit.graph import Array, Tensor
from graphfit.graph.views import typed
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import accepted_form
from graphfit.rulebook.tflite._integers import (
    F32,
    MAX_PRODUCT,
    multiplied,
    requantized,
    rescaled,
    staircase,
    whole_numbers,
    with_negative_side,
)
from graphfit.rulebook.tflite._tables import Table

ADD_HEADROOM = 2**20


class Synthesis:
    """Looks for integer operators that give a table, within `slack` steps, and that the target takes."""

    def __init__(self, build: Builder, data: Tensor, like: Tensor, table: Table, slack: int = 0) -> None:
        self.build, self.data, self.like, self.slack = build, data, typed(like), slack
        self.source, self.result, self.wanted = table.source, table.result, table.steps()
        self.steps = self.source.steps
        below, self.offset, above = table.real(np.array([-1, 0, 1], F32) * self.source.scale).tolist()
        self.rise = (above - self.offset) / float(self.source.scale)
        self.fall = (self.offset - below) / float(self.source.scale)

    def run(self) -> Tensor | None:
        forms: list[Callable[[], Tensor | None]] = [self._same, self._requantize]
        if self.data.dtype == self.like.dtype and math.isfinite(self.rise + self.fall):
            forms += [
                partial(self._product, activation) for activation in ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
            ]
            forms += [
                self._square,
                self._shift,
                self._leaky,
                self._prelu,
                self._larger_product,
                self._two_sides,
            ]
        forms.append(lambda: staircase(self.build, self.data, self.wanted, self.like))
        return accepted_form(self.build, forms)

    def _fits(self, steps: Array | None, where: Array | bool = True) -> bool:
        return (
            steps is not None
            and np.abs(self.result.clamped(steps) - self.wanted).max(where=where, initial=0) <= self.slack
        )

    def _factor(
        self, slope: float, where: Array | bool = True, activation: str = "NONE"
    ) -> tuple[int, np.float32] | None:
        """A whole number and a scale whose product is the slope. The larger it is, the less the first
        rounding loses.
        """
        for whole in range(127, 0, -1) if self.slack else (1, *range(127, 1, -1), *range(128, 256)):
            signed, scale = whole if slope > 0 else -whole, F32(abs(slope) / whole)
            multiplier = self.source.scale * scale / self.result.scale
            if not 2**-16 <= multiplier < 256:
                continue
            steps = self.result.clamped(rescaled(self.steps * signed, multiplier), activation)
            if self._fits(steps, where):
                return signed, scale
            if np.abs(steps - self.wanted).max(where=where, initial=0) > self.slack + 1:
                break
        return None

    def _same(self) -> Tensor | None:
        return self.data if self.source == self.result and self._fits(self.steps) else None

    def _requantize(self) -> Tensor | None:
        steps = requantized(self.steps, self.source, self.result)
        if steps is None and self.slack:
            steps = rescaled(self.steps, self.source.scale / self.result.scale)
        return self.build.op("QUANTIZE", self.data, like=self.like) if self._fits(steps) else None

    def _product(self, activation: str) -> Tensor | None:
        factor = self._factor(self.rise or self.fall, activation=activation)
        return factor and multiplied(self.build, self.data, *factor, self.like, activation)

    def _square(self) -> Tensor | None:
        steps = rescaled(self.steps**2, self.source.scale * self.source.scale / self.result.scale)
        fits = self._fits(steps) and steps.max() <= MAX_PRODUCT
        return self.build.op("MUL", self.data, self.data, like=self.like) if fits else None

    def _shift(self) -> Tensor | None:
        if not self.offset:
            return None
        whole = int(math.copysign(127, self.offset))
        scales = float(self.source.scale), float(F32(self.offset / whole))
        common = 2 * max(scales)
        terms = zip((self.steps, np.array(whole)), scales, strict=True)
        first, second = (rescaled(steps * ADD_HEADROOM, scale / common) for steps, scale in terms)
        multiplier = common / (ADD_HEADROOM * float(self.result.scale))
        if multiplier >= 1 or not all(
            self._fits(rescaled(first + second, multiplier, tie)) for tie in (False, True)
        ):
            return None
        return self.build.op(
            "ADD", self.data, whole_numbers(self.build, whole, scales[1], self.data), like=self.like
        )

    def _keeps_positives(self) -> bool:
        return self._fits(rescaled(self.steps, self.source.scale / self.result.scale), self.steps >= 0)

    def _leaky(self) -> Tensor | None:
        alpha = F32(self.fall)
        if alpha <= 0 or not self._keeps_positives():
            return None
        fits = self._fits(rescaled(self.steps, self.source.scale * alpha / self.result.scale), self.steps < 0)
        return self.build.op("LEAKY_RELU", self.data, alpha=float(alpha), like=self.like) if fits else None

    def _prelu(self) -> Tensor | None:
        factor = (
            self._factor(self.fall, self.steps < 0) if self._keeps_positives() and self.data.rank else None
        )
        if factor is None:
            return None
        alpha = whole_numbers(self.build, np.full(self.data.dim(-1), factor[0]), factor[1], self.data)
        return self.build.op("PRELU", self.data, alpha, like=self.like)

    def _larger_product(self) -> Tensor | None:
        if not 0 < self.fall < self.rise:
            return None
        upper, lower = self._factor(self.rise, self.steps >= 0), self._factor(self.fall, self.steps < 0)
        if upper is None or lower is None:
            return None
        tables = (
            rescaled(self.steps * whole, self.source.scale * scale / self.result.scale)
            for whole, scale in (upper, lower)
        )
        if not self._fits(np.maximum(*tables)):
            return None
        return self.build.op(
            "MAXIMUM", *(multiplied(self.build, self.data, *f, self.like) for f in (upper, lower))
        )

    def _two_sides(self) -> Tensor | None:
        upper, lower = (
            self._factor(self.rise, self.steps >= 0, "RELU"),
            self._factor(self.fall, self.steps < 0),
        )
        if upper is None or lower is None or upper[0] < 0:
            return None
        positive = multiplied(self.build, self.data, *upper, self.like, "RELU")
        return with_negative_side(self.build, positive, self.data, *lower)
