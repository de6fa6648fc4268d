"""An elementwise function of an 8-bit tensor is a table of 256 results, so two can be proved equal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from graphfit.formats.tflite.evaluate import ACTIVATION_RANGES, round_half_away
from graphfit.graph import Array, Node, Tensor
from graphfit.rulebook.tflite._integers import F32, Grid

Function = Callable[..., Any]
# How far a float32 kernel may be from a transcendental function, as a share of the result.
LIBRARY_ERROR = 6e-7
MAX_NODES, MAX_INEXACT = 16, 3


def _gelu(node: Node, x: Array) -> Any:
    if node.attrs["approximate"]:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * np.vectorize(math.erfc)(-x / math.sqrt(2))


def _plain(functions: dict[str, Function]) -> dict[str, Function]:
    return {op: lambda _, *inputs, function=function: function(*inputs) for op, function in functions.items()}


# LiteRT's int8 kernels for these fill a table from the float function.
TABULATED = _plain(
    {"EXP": np.exp, "LOG": np.log, "TANH": np.tanh, "LOGISTIC": lambda x: 1 / (1 + np.exp(-x))}
)
TABULATED |= {"ELU": lambda _, x: np.where(x < 0, np.expm1(x), x), "GELU": _gelu}
_INEXACT = TABULATED | _plain({"SIN": np.sin, "COS": np.cos, "POW": np.power, "ATAN2": np.arctan2})
_INEXACT |= _plain({"RSQRT": lambda x: x**-0.5, "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6})
COMPARE: dict[str, Function] = {"LESS": np.less, "LESS_EQUAL": np.less_equal, "GREATER": np.greater}
COMPARE |= {"GREATER_EQUAL": np.greater_equal, "EQUAL": np.equal, "NOT_EQUAL": np.not_equal}
# IEEE arithmetic fixes every bit of these.
_EXACT: dict[str, Function] = {
    **_plain({"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide, "SQRT": np.sqrt}),
    **_plain({"NEG": np.negative, "ABS": np.abs, "SQUARE": np.square, "SIGN": np.sign, "FLOOR_MOD": np.mod}),
    **_plain(
        {"FLOOR": np.floor, "CEIL": np.ceil, "ROUND": np.rint, "SELECT": np.where, "SELECT_V2": np.where}
    ),
    **_plain({"MAXIMUM": np.maximum, "MINIMUM": np.minimum, **COMPARE}),
    **dict.fromkeys(ACTIVATION_RANGES, lambda node, x: _activated(node.op, x)),
    "LEAKY_RELU": lambda node, x: np.where(x > 0, x, x * F32(node.attrs["alpha"])),
    "PRELU": lambda _, x, alpha: np.where(x >= 0, x, x * alpha),
    "FLOOR_DIV": lambda _, x, y: np.floor(x / y),
    "CAST": lambda _, x: x,
}
# The output grids that some kernels insist on, in steps to the unit and steps from the lowest value to zero.
FIXED_GRIDS = {"LOGISTIC": (256, 0), "SOFTMAX": (256, 0), "TANH": (128, 128), "L2_NORMALIZATION": (128, 128)}


def _activated(activation: str, values: Array) -> Any:
    low, high = ACTIVATION_RANGES[activation]
    return values if activation == "NONE" else np.clip(values, F32(low), F32(high))


def has_fixed_grid(op: str, result: Grid) -> bool:
    """Whether the integer kernel of `op` can give this grid."""
    return op not in FIXED_GRIDS or FIXED_GRIDS[op] == (float(1 / result.scale), result.zero - result.low)


def integer_source(tensor: Tensor) -> Tensor | None:
    """What this tensor is the DEQUANTIZE of."""
    widening = tensor.made_by("DEQUANTIZE")
    source = widening.inputs[0] if widening else None
    return source if source and source.quantization and len(source.quantization.scales) == 1 else None


def island_before(end: Tensor) -> tuple[Tensor, list[Node]] | None:
    """The one integer tensor from which elementwise float nodes compute `end`, and those nodes in order."""
    sources: set[Tensor] = set()
    nodes: dict[Node, None] = {}

    def visit(tensor: Tensor, depth: int) -> bool:
        node = tensor.producer
        if tensor.is_constant:
            return tensor.scalar() is not None
        if source := integer_source(tensor):
            sources.add(source)
            return source.shape == end.shape
        if node is None or node in nodes:
            return node is not None
        if (node.op not in _EXACT and node.op not in _INEXACT) or max(depth, len(nodes)) > MAX_NODES:
            return False
        is_known = node.attrs.get("fused_activation_function", "NONE") in ACTIVATION_RANGES
        has_type = tensor.type_name in ("float32", "bool") or (node.op, tensor.type_name) == ("CAST", "int32")
        if not (is_known and has_type and all(visit(operand, depth + 1) for operand in node.inputs)):
            return False
        nodes[node] = None
        return True

    return (sources.pop(), list(nodes)) if visit(end, 0) and len(sources) == 1 else None


@dataclass(frozen=True)
class Table:
    """DEQUANTIZE, some nodes in float32, and QUANTIZE."""

    source: Grid
    result: Grid
    nodes: Sequence[Node]

    def real(self, values: Array, errors: Sequence[float] = ()) -> Array:
        """`errors` are relative, one for each transcendental function."""
        known: dict[Tensor, Array] = {}
        result, pending = values, list(errors)
        with np.errstate(all="ignore"):
            for node in self.nodes:
                operands = [
                    np.array(t.scalar(), t.dtype) if t.is_constant else known.get(t, values)
                    for t in node.inputs
                ]
                if node.op in _INEXACT:
                    wide = _INEXACT[node.op](node, *(operand.astype(np.float64) for operand in operands))
                    error = (pending.pop() if pending else 0) * (operands[0] != 0)  # At zero all agree.
                    result = (wide * (1 + error)).astype(F32)
                else:
                    result = _EXACT[node.op](node, *operands).astype(node.output.dtype)
                known[node.output] = result = _activated(
                    node.attrs.get("fused_activation_function", "NONE"), result
                )
        return result

    def steps(self) -> Array:
        with np.errstate(all="ignore"):
            exact = self.real(self.source.steps.astype(F32) * self.source.scale) / self.result.scale
            return self.result.clamped(round_half_away(np.nan_to_num(exact)))

    def is_certain(self) -> bool:
        """Whether every kernel gives these steps: they differ in their order of operations and on ties."""
        source, wanted = self.source, self.steps()
        inexact = sum(node.op in _INEXACT for node in self.nodes)
        stored = (source.steps + source.zero).astype(F32)
        widened = (
            source.steps.astype(F32) * source.scale,
            stored * source.scale - F32(source.zero) * source.scale,
        )
        errors = product((-LIBRARY_ERROR, LIBRARY_ERROR), repeat=inexact)
        return inexact <= MAX_INEXACT and all(
            self._rounds_to(self.real(values, error), wanted) for error, values in product(errors, widened)
        )

    def _rounds_to(self, real: Array, wanted: Array) -> bool:
        result = self.result
        with np.errstate(all="ignore"):
            quotients = (real / result.scale, real * (1 / result.scale))
        # Beyond int32 the conversion gives its lowest value, which a negative zero point wraps round.
        if not all(((np.abs(q) < 2**30) | ((q < 0) & (result.zero >= 0))).all() for q in quotients):
            return False
        roundings = (rounding(q) for q in quotients for rounding in (np.rint, round_half_away))
        return all(np.array_equal(result.clamped(steps), wanted) for steps in roundings)
