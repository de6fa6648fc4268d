"""The fixed-point arithmetic of LiteRT's 8-bit kernels, and operators built to give chosen integers."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from graphfit.formats.tflite.evaluate import ACTIVATION_RANGES, round_half_away
from graphfit.formats.tflite.shapes import product
from graphfit.formats.tflite.source import default_shape
from graphfit.graph import Array, Quantization, Tensor, Unknown
from graphfit.graph.views import typed
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import reshape, shape_of

F32 = np.float32
BYTES = ("int8", "uint8")
MAX_STAIRCASE_BYTES = 1 << 21
MAX_PRODUCT = 32_000  # The vectorised MUL cuts its result to 16 bits before it clamps.


@dataclass(frozen=True)
class Grid:
    """The 256 values that an 8-bit tensor can hold."""

    scale: np.float32
    zero: int
    low: int

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        given = tensor.quantization
        if tensor.type_name not in BYTES or given is None or len(given.scales) != 1:
            raise Unknown(f"{tensor.name} is not 8-bit with one scale")
        grid = cls(F32(given.scales[0]), given.zero_points[0], int(np.iinfo(tensor.type_name).min))
        if not (1e-30 < grid.scale < 1e30 and grid.low <= grid.zero <= grid.low + 255):
            raise Unknown(f"{tensor.name} has an unusable scale or zero point")
        return grid

    @property
    def steps(self) -> Array:
        """Each value's distance from zero, in steps."""
        return np.arange(self.low, self.low + 256, dtype=np.int64) - self.zero

    def clamped(self, steps: Array, activation: str = "NONE") -> Array:
        low, high = round_half_away(np.array(ACTIVATION_RANGES[activation], F32) / self.scale)
        limits = max(low, self.low - self.zero), min(high, self.low + 255 - self.zero)
        return np.asarray(np.clip(steps, *limits), np.int64)


def rescaled(steps: Array, multiplier: float | np.floating, ties_up: bool = False) -> Array:
    """Rounded twice, as the kernels do: after a 31-bit product, and again after a shift.

    The second rounding takes a tie away from zero, except in some vectorised kernels, which take it up.
    """
    fraction, exponent = math.frexp(multiplier)
    if not -31 <= exponent <= 14:
        raise Unknown("the scales are too far apart")
    product = (steps * 2 ** max(exponent, 0) * int(fraction * 2**31 + 0.5) + 2**30) >> 31
    if exponent >= 0:
        return np.asarray(product)
    half = 1 << (-exponent - 1)
    return np.asarray((product + half - (0 if ties_up else product < 0)) >> -exponent)


def requantized(steps: Array, source: Grid, result: Grid) -> Array | None:
    """What QUANTIZE gives, or None if that depends on the kernel."""
    away, up = (
        result.clamped(rescaled(steps, float(source.scale) / float(result.scale), tie))
        for tie in (False, True)
    )
    return away if np.array_equal(away, up) else None


def whole_numbers(build: Builder, steps: Array | int, scale: float | np.floating, like: Tensor) -> Tensor:
    """A constant of these steps, with a zero point that lets them fit the type of `like`."""
    values, low = np.asarray(steps, np.int64), Grid.of(like).low
    least, most = int(values.min(initial=0)), int(values.max(initial=0))
    if most - least > 255:
        raise Unknown("the constant does not fit 8 bits")
    zero = min(max(0, low - least), low + 255 - most)
    return build.constant(values + zero, like.dtype, Quantization((float(F32(scale)),), (zero,)))


def multiplied(
    build: Builder,
    data: Tensor,
    steps: Array | int,
    scale: float | np.floating,
    like: Tensor,
    activation: str = "NONE",
) -> Tensor:
    source, largest = Grid.of(data), np.abs(steps).max(initial=0)
    if np.abs(source.steps).max() * largest * source.scale * scale / Grid.of(like).scale > MAX_PRODUCT:
        raise Unknown("the product would overflow before it is clamped")
    factor = whole_numbers(build, np.atleast_1d(steps) if data.rank else steps, scale, data)
    return build.op("MUL", data, factor, like=typed(like), fused_activation_function=activation)


def magnitude_like(tensor: Tensor) -> Tensor:
    """The same step from zero upwards, which holds any distance between two of the tensor's values."""
    grid = Grid.of(tensor)
    return typed(tensor, Quantization((float(grid.scale),), (grid.low,)))


def with_negative_side(
    build: Builder, positive: Tensor, data: Tensor, steps: Array | int, scale: float | np.floating
) -> Tensor:
    """Add min(data, 0) * steps * scale to a result that is zero wherever the data is negative.

    Only one term of the sum is not zero, and the scales are equal, so it does not round.
    """
    depth = multiplied(build, data, -1, 1, magnitude_like(data), "RELU")
    negative = multiplied(build, depth, -np.asarray(steps, np.int64), scale, positive)
    return build.op("ADD", positive, negative, like=typed(positive))


def staircase(build: Builder, data: Tensor, table: Array, like: Tensor) -> Tensor | None:
    """Any table of steps, as a sum of unit steps or of ramps: a 1x1 convolution makes them, another adds
    them.

    Both multipliers are 1, so nothing rounds.
    """
    source, result = Grid.of(data), Grid.of(like)
    jumps = np.diff(table)
    bends = np.diff(jumps, prepend=0)
    # The top of the range is what turns a ramp into a step.
    amounts, zero = min((jumps, 126), (bends, -128), key=lambda form: np.ceil(np.abs(form[0]) / 127).sum())
    starts = np.repeat(np.arange(255), np.ceil(np.abs(amounts) / 127).astype(int))
    used = np.arange(len(starts)) - np.searchsorted(starts, starts)
    weights = np.sign(amounts[starts]) * np.minimum(np.abs(amounts[starts]) - 127 * used, 127)
    size = len(starts) * math.prod(default_shape(data))
    if {data.type_name, like.type_name} != {"int8"} or not 0 < size <= MAX_STAIRCASE_BYTES:
        return None

    def convolved(
        image: Tensor, kernel: Array, bias: Array, scale: float, output: Tensor, activation: str
    ) -> Tensor:
        filters = build.constant(kernel, np.int8, Quantization((scale,), (0,)))
        biases = build.constant(
            bias, np.int32, Quantization((float(F32(Grid.of(image).scale * scale)),), (0,))
        )
        return build.op("CONV_2D", image, filters, biases, like=output, fused_activation_function=activation)

    batch, *rest = shape_of(data) if None in shape_of(data)[:1] else (1, *shape_of(data))
    image = reshape(build, data, [batch, product(rest[:-1]), product(rest[-1:]), 1])
    units = typed(data, Quantization((float(source.scale),), (zero,)))
    pieces = convolved(image, np.ones((len(starts), 1, 1, 1)), -source.steps[starts], 1.0, units, "RELU")
    ratio = float(result.scale / source.scale)
    summed = convolved(pieces, weights.reshape(1, 1, 1, -1), table[:1], ratio, typed(like), "NONE")
    return reshape(build, summed, shape_of(data))
