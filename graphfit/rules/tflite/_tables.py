"""An elementwise function of an 8-bit tensor is a table of 256 results, so two can be proved equal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphfit.formats.tflite.evaluate import ACTIVATION_RANGES, round_half_away
from graphfit.graph import Array, Node, Tensor
from graphfit.rewrite import Builder
from graphfit.rules._axes import accepted_form
from graphfit.rules.tflite._integers import (
    F32,
    MAX_PRODUCT,
    Grid,
    multiplied,
    requantized,
    rescaled,
    whole_numbers,
    with_negative_side,
)
from graphfit.rules.tflite._moves import typed

Function = Callable[[Array], Array]
# How far two float32 libraries may differ on a transcendental function, as a share of the result.
LIBRARY_ERROR = 4e-7
ADD_HEADROOM = 2**20


def _gelu(node: Node, x: Array) -> Array:
    if node.attrs["approximate"]:
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(0.5 * x * np.vectorize(math.erfc)(-x / math.sqrt(2)))


# LiteRT's int8 kernels for these fill a table from the float function.
TABULATED: dict[str, Callable[[Node, Array], Array]] = {
    "EXP": lambda _, x: np.exp(x),
    "LOG": lambda _, x: np.log(x),
    "TANH": lambda _, x: np.tanh(x),
    "LOGISTIC": lambda _, x: 1 / (1 + np.exp(-x)),
    "ELU": lambda _, x: np.where(x < 0, np.expm1(x), x),
    "GELU": _gelu,
}
# The output grids that those kernels insist on, in steps to the unit and steps from the lowest value to zero.
FIXED_GRIDS = {"LOGISTIC": (256, 0), "SOFTMAX": (256, 0), "TANH": (128, 128), "L2_NORMALIZATION": (128, 128)}
_UNARY: dict[str, Callable[[Node, Array], Array]] = {
    **{op: (lambda node, x: np.clip(x, *map(F32, ACTIVATION_RANGES[node.op]))) for op in ACTIVATION_RANGES},
    "NEG": lambda _, x: -x,
    "ABS": lambda _, x: np.abs(x),
    "SQUARE": lambda _, x: x * x,
    "LEAKY_RELU": lambda node, x: np.where(x > 0, x, x * F32(node.attrs["alpha"])),
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "PRELU": lambda x, alpha: np.where(x >= 0, x, x * alpha),
}


def elementwise(node: Node) -> tuple[Tensor, Function] | None:
    """A float node as its one variable input and a float32 function of that."""
    if node.op in TABULATED:
        return node.inputs[0], lambda x: TABULATED[node.op](node, x.astype(np.float64)).astype(F32)
    if node.op in _UNARY:
        return node.inputs[0], partial(_UNARY[node.op], node)
    activation = node.attrs.get("fused_activation_function", "NONE")
    if node.op not in _BINARY or activation not in ACTIVATION_RANGES:
        return None
    data, other = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    if data is not other and (
        other.scalar() is None or other.rank > data.rank or data.shape != node.output.shape
    ):
        return None

    def function(x: Array) -> Array:
        operands = (x if tensor is data else np.array(tensor.scalar(), F32) for tensor in node.inputs)
        return np.clip(_BINARY[node.op](*operands), *map(F32, ACTIVATION_RANGES[activation]))

    return data, function


def has_fixed_grid(op: str, result: Grid) -> bool:
    """Whether the integer kernel of `op` can give this grid."""
    return op not in FIXED_GRIDS or FIXED_GRIDS[op] == (1 / result.scale, result.zero - result.low)


@dataclass(frozen=True)
class Table:
    """DEQUANTIZE, some float functions and QUANTIZE."""

    source: Grid
    result: Grid
    functions: Sequence[Function]
    error: float = 0.0

    def real(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            for function in self.functions:
                values = function(values)
        return values

    def steps(self) -> Array:
        with np.errstate(all="ignore"):
            exact = self.real(self.source.steps.astype(F32) * self.source.scale) / self.result.scale
            return self.result.clamped(round_half_away(np.nan_to_num(exact)))

    def is_certain(self) -> bool:
        """Whether every kernel gives these steps: they differ in their order of operations and on ties."""
        source, result, wanted = self.source, self.result, self.steps()
        stored = (source.steps + source.zero).astype(F32)
        for values in (
            source.steps.astype(F32) * source.scale,
            stored * source.scale - F32(source.zero) * source.scale,
        ):
            with np.errstate(all="ignore"):
                real = self.real(values)
                quotients = [real / result.scale * F32(1 + sign * self.error) for sign in (-1, 1)]
                quotients.append(real * (1 / result.scale))
            # Beyond int32 the conversion gives its lowest value, which a negative zero point wraps round.
            if not all(((np.abs(q) < 2**30) | ((q < 0) & (result.zero >= 0))).all() for q in quotients):
                return False
            roundings = (rounding(q) for q in quotients for rounding in (np.rint, round_half_away))
            if any(not np.array_equal(result.clamped(steps), wanted) for steps in roundings):
                return False
        return True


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
