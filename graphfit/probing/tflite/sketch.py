"""What a recipe draws a TFLite case with: the operator's type, its operands, its options and its results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphfit.formats.tflite.builder import scaled
from graphfit.formats.tflite.operators import MOVERS
from graphfit.graph import Quantization
from graphfit.probing.choices import Choices, require

Dims = tuple[int, ...]

QUANTIZED = ("int8", "uint8", "int16")
REALS = ("float32", *QUANTIZED, "float16")
# A "plain" integer has no scale, as a mask or an index has none.
TYPES = (*REALS, "int32", "int64", "bool", "plain int8", "plain uint8")
UNSCALED = MOVERS | {"CAST", "SELECT", "SELECT_V2", "MAXIMUM", "MINIMUM", "ARG_MAX", "ARG_MIN"}
# The specification fixes their output's scale, and no converter is known to stray from it.
KEEP_SCALE = (MOVERS | {"RESIZE_BILINEAR"}) - {"CONCATENATION", "PACK", "RESHAPE"}
ON_REALS = (
    *("CEIL", "COS", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "L2_NORMALIZATION", "LEAKY_RELU", "LOG"),
    *("LOCAL_RESPONSE_NORMALIZATION", "LOGISTIC", "LOG_SOFTMAX", "PRELU", "RELU", "RELU6", "RELU_0_TO_1"),
    *("RELU_N1_TO_1", "RESIZE_BILINEAR", "ROUND", "RSQRT", "SIN", "SOFTMAX", "SQRT", "TANH"),
)
COMMON_IN_UINT8 = ("ADD", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "MUL", "QUANTIZE", "SUB")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1", "TANH")
ALL_RANKS = (4, 0, 1, 2, 3, 5, 6, 7)
LARGEST_SIZE = 5000
LARGEST_CONSTANT = 1 << 21
INPUT_SCALE = 1 / 16
ZERO_POINTS = {"int8": 3, "uint8": 125}


@dataclass(frozen=True)
class Operand:
    shape: Dims | None  # None for a result whose shape follows from the inputs.
    dtype: str
    quantization: Quantization | None = None
    # "fed", "stored", "float16" (stored so, behind a DEQUANTIZE) or "state".
    origin: str = "fed"
    values: tuple[Any, ...] | None = None  # Where they matter. Output shapes follow from them even if fed.


@dataclass(frozen=True)
class Call:
    inputs: tuple[Operand | None, ...]
    results: tuple[Operand, ...]
    options: tuple[tuple[str, Any], ...]
    version: int = 0  # 0 for the lowest that has the types and options.


def _types_of(op: str) -> tuple[str, ...]:
    """Many kernels check a type only as they run, and compilers crash or hang on a senseless one."""
    if op in UNSCALED:
        return TYPES
    if op in ("EQUAL", "NOT_EQUAL"):
        return (*REALS, "int32", "int64", "bool")
    return REALS if op in ON_REALS else (*REALS, "int32", "int64")


def typed(shape: Dims | None, name: str, scale: float = INPUT_SCALE) -> Operand:
    quantization = scaled(scale, ZERO_POINTS.get(name, 0)) if name in QUANTIZED else None
    return Operand(shape, name.removeprefix("plain "), quantization)


@dataclass(frozen=True)
class Habits:
    """What is known of a toolchain beforehand, so that few cases are wasted on it."""

    usual_type: str = "float32"
    reads_versions: bool = True
    unpacks: bool = True  # To its runtime, float16 weights behind a DEQUANTIZE are constants.
    # With a cap on partitions, a case that waits for a DEQUANTIZE on the CPU is dropped whatever it is.
    has_cap: bool = False


class Sketch:
    def __init__(self, op: str, choices: Choices, habits: Habits) -> None:
        self.op = op
        self._habits = habits
        self.pick, self.flag, self.size = choices.pick, choices.flag, choices.size
        self._type: str | None = None

    def use_types(self, *names: str) -> str:
        names = names or _types_of(self.op)
        ordered = sorted(names, key=lambda name: name != self._habits.usual_type or names[0] != "float32")
        pivots = ("int8", "int16", "int32", *(("uint8",) if self.op in COMMON_IN_UINT8 else ()))
        self._type = self.pick("type", *ordered, pivots=pivots)
        return self._type

    @property
    def type(self) -> str:
        return self._type or self.use_types()

    @property
    def is_quantized(self) -> bool:
        return self.type in QUANTIZED

    def shape(self, *ranks: int, least: int = 0, pivots: tuple[int, ...] = ()) -> Dims:
        """A shape of one of `ranks` (by default any from `least`), laid out like N, ..., H, W, C."""
        rank = self.pick("rank", *(ranks or (rank for rank in ALL_RANKS if rank >= least)), pivots=pivots)
        if rank == 0:
            return ()
        dims = [self.size("channels", 4, 1, 3, 130, cap=LARGEST_SIZE)]
        if rank > 2:
            dims.insert(0, self.size("width", 8, 1, 5, cap=LARGEST_SIZE))
        if rank > 3:
            dims.insert(0, self.size("height", 6, 1, cap=LARGEST_SIZE))
        if rank > 4:
            dims = [self.pick("depth", 2, 1)] * (rank - 4) + dims
        return (self.pick("batch", 1, 2, 6), *dims) if rank > 1 else tuple(dims)

    def axis(self, rank: int, usual: int = -1) -> int:
        require(rank > 0)
        return self.pick("axis", usual % rank, *range(rank), -1, -rank)

    def activation(self) -> dict[str, str]:
        name = self.pick("activation", *ACTIVATIONS)
        require(name != "TANH" or self.type in REALS)
        return {"fused_activation_function": name}

    def data(self, shape: Dims, name: str = "input", usual: str = "fed") -> Operand:
        """An input of the main type, which is fed in some cases and stored in others."""
        origins = ("fed", "stored", "float16") if self.type == "float32" else ("fed", "stored")
        origin = self.pick(f"{name} origin", usual, *origins)
        require(origin == "fed" or math.prod(shape) <= LARGEST_CONSTANT)
        return replace(typed(shape, self.type), origin=origin)

    def rescaled(self, operand: Operand, name: str, *ratios: float) -> Operand:
        """The operand with its scale divided by one of `ratios`, or with another zero point."""
        if operand.quantization is None:
            return operand
        (scale,), (zero,) = operand.quantization.scales, operand.quantization.zero_points
        ratio = self.pick(f"{name} rescale", 1.0, *(ratios or (0.5, 2.0)))
        shift = self.flag(f"{name} zero point moves") if operand.dtype in ZERO_POINTS else False
        return replace(operand, quantization=scaled(scale / ratio, zero - 3 * shift))

    def result(self, *ratios: float, shape: Dims | None = None) -> Operand:
        result = typed(shape, self.type)
        return result if self.op in KEEP_SCALE else self.rescaled(result, "output", *ratios)

    def setting(self, name: str, value: Any, wide: bool = False) -> Operand:
        """An input that holds a shape, axes or indices. `wide` ones may be int64."""
        dtype = self.pick("setting type", "int32", "int64") if wide else "int32"
        return replace(fixed(value, dtype), origin=self.pick(f"{name} origin", "stored", "fed"))

    def call(self, *inputs: Operand | None, results: Sequence[Operand] = (), **options: Any) -> Call:
        versions = range(14 if self.op == "FULLY_CONNECTED" else 8) if self._habits.reads_versions else [0]
        results = tuple(results) or (self.result(),)
        return Call(inputs, results, tuple(options.items()), self.pick("version", *versions))


def fixed(value: Any, dtype: str = "int32") -> Operand:
    array = np.asarray(value, dtype)
    return Operand(array.shape, dtype, None, "stored", tuple(array.reshape(-1).tolist()))


def resized(shape: Dims, axis: int, size: int) -> Dims:
    return tuple(size if index == axis % len(shape) else old for index, old in enumerate(shape))


Recipe = Callable[[Sketch], Call]
RECIPES: dict[str, Recipe] = {}


def recipe(*ops: str) -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(ops, function))
        return function

    return register
