"""What a recipe draws an ONNX case with: the operator's version and type, its operands and its settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from graphfit.graph import Array
from graphfit.probing.choices import Choices, Impossible, require

Dims = tuple[int, ...]

OLDEST_OPSET = 7
# Cases share a model only if they share an opset, so each version is asked at the first of these that has it.
COMMON_OPSETS = (21, 17, 12, 10, 9, 8, 7)
PLAIN_TYPES = (
    *("float32", "float16", "int32", "int64", "uint8", "int8", "bool", "float64"),
    *("int16", "uint16", "uint32", "uint64"),
)
QDQ_TYPES = ("qdq-uint8", "qdq-int8", "qdq-uint16", "qdq-int16")
SCHEMA_TYPE_NAMES = {"float32": "float", "float64": "double"}
WITH_WEIGHTS = ("Conv", "Gemm", "MatMul", "LayerNormalization", "InstanceNormalization", "PRelu")
VERSIONS_WITH_NEW_INPUTS = {"Attention": (24,)}
ALL_RANKS = (4, 0, 1, 2, 3, 5, 6, 7)
USUAL_SIZES, LARGEST_SIZE = 64, 20_000
LARGEST_CONSTANT = 1 << 22


@dataclass
class Operand:
    shape: Dims
    dtype: str
    value: Array | None = None  # None for what the caller feeds.
    # "data", "weight" and "bias" are quantised in a QDQ case; "setting", "sequence" and "optional" never are.
    role: str = "data"
    channel_axis: int | None = None  # Along which a weight may have a scale for each channel.
    typical: Array | None = None  # For a setting that is fed: a value from which output shapes follow.


@dataclass
class Call:
    inputs: list[Operand | None]
    attributes: dict[str, Any]
    outputs: int = 1
    results: list[Operand] = field(default_factory=list)  # Outputs that ONNX's inference cannot work out.
    unused: tuple[int, ...] = ()  # Optional outputs that are left out.
    captured: Operand | None = None  # What the node's subgraphs read from the graph around them.


@cache
def _versions(op: str) -> dict[int, int]:
    """The opset at which to ask about each version of the operator, the most usual version first."""
    found: dict[int, int] = {}
    for opset in (*COMMON_OPSETS, *range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)):
        if onnx.defs.has(op, opset) and not (schema := onnx.defs.get_schema(op, opset)).deprecated:
            found.setdefault(schema.since_version, opset)
    return found


@cache
def schema_of(op: str, opset: int) -> OpSchema | None:
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None


def schemas_of(op: str) -> list[OpSchema]:
    """Of each version that has cases."""
    return [onnx.defs.get_schema(op, opset) for opset in _versions(op).values()]


@cache
def _input_names(op: str, opset: int) -> list[str]:
    schema = schema_of(op, opset)
    return [formal.name for formal in schema.inputs] if schema else []


@cache
def _attribute_names(op: str, opset: int) -> frozenset[str] | None:
    schema = schema_of(op, opset)
    return frozenset(schema.attributes) if schema else None


@cache
def _input_types(op: str, opset: int, index: int) -> tuple[str, ...]:
    schema = schema_of(op, opset)
    if schema is None:
        return ("float32", "float16")
    allowed = schema.inputs[index].types
    return tuple(name for name in PLAIN_TYPES if f"tensor({SCHEMA_TYPE_NAMES.get(name, name)})" in allowed)


def ramp(shape: Dims, dtype: str) -> Array:
    """Small positive values that are not all alike, so that nothing treats them as a special case."""
    count = int(np.prod(shape))
    require(count <= LARGEST_CONSTANT)
    steps = (np.arange(count) % 5).reshape(shape)
    return np.asarray(0.3 + steps / 8 if dtype.startswith("float") else steps + 2).astype(dtype)


class Sketch:
    def __init__(self, op: str, choices: Choices, quantize: bool) -> None:
        self.op = op
        self.pick, self.flag, self.size = choices.pick, choices.flag, choices.size
        versions = _versions(op) or {1: COMMON_OPSETS[0]}
        self.version = self.pick("version", *versions, pivots=VERSIONS_WITH_NEW_INPUTS.get(op, ()))
        self.opset = versions[self.version]
        self.stored_as: str | None = None  # The integer type of a QDQ case.
        self._quantize = quantize
        self._dtype: str | None = None

    def use_types(self, *names: str, of_input: int = 0, qdq: bool = True) -> str:
        """Choose the main type: among `names`, or else among those that one input allows."""
        names = names or _input_types(self.op, self.opset, of_input)
        if qdq and self._quantize and "float32" in names and self.opset >= 10:
            names += QDQ_TYPES
        pivots = ("qdq-uint8", "qdq-uint16" if self.op in WITH_WEIGHTS else "int32")
        chosen = self.pick("type", *names, pivots=pivots)
        if chosen in QDQ_TYPES:
            self.stored_as, chosen = chosen.removeprefix("qdq-"), "float32"
        self._dtype = chosen
        return chosen

    @property
    def dtype(self) -> str:
        return self._dtype or self.use_types()

    def has(self, name: str) -> bool:
        """Whether this version has an attribute or input of that name."""
        attributes = _attribute_names(self.op, self.opset)
        return attributes is None or name in attributes or name in _input_names(self.op, self.opset)

    def option(self, name: str, *values: Any) -> dict[str, Any]:
        """A setting for `call`: left out as a rule, or one of `values` if this version has it."""
        value = self.pick(name, None, *values) if self.has(name) else None
        return {} if value is None else {name: value}

    def options(self, **values: Sequence[Any]) -> dict[str, Any]:
        return {key: value for name in values for key, value in self.option(name, *values[name]).items()}

    def shape(self, *ranks: int, least: int = 0, cap: int = LARGEST_SIZE, pivots: Dims = ()) -> Dims:
        """A shape of one of `ranks` (by default any from `least`), laid out like N, C, ..., H, W."""
        ranks = ranks or tuple(rank for rank in ALL_RANKS if rank >= least)
        rank = self.pick("rank", *ranks, pivots=pivots)
        if rank == 0:
            return ()
        dims = [self.size("width", 8, 1, 5, 64, cap=cap)]
        if rank > 3:
            dims = [2] * (rank - 4) + [self.size("height", 6, 1, cap=cap), *dims]
        if rank > 2:
            dims.insert(0, self.size("channels", 4, 1, 3, 0, 16, cap=cap))
        if rank > 1:
            dims.insert(0, self.size("batch", 1, 2, cap=min(cap, 300)))
        # Beside a size that is being bisected the others are small, or each compile would take seconds.
        return (
            tuple(size if size > USUAL_SIZES else min(size, 2) for size in dims)
            if max(dims) > USUAL_SIZES
            else tuple(dims)
        )

    def axis(self, rank: int, usual: int = -1, name: str = "axis") -> int:
        require(rank > 0)
        negative = range(-rank, 0) if self.opset >= 11 else ()
        return self.pick(name, usual % rank, *range(rank), *negative)

    def data(self, shape: Dims, dtype: str | None = None) -> Operand:
        return Operand(shape, dtype or self.dtype)

    def operand(
        self,
        name: str,
        shape: Dims,
        dtype: str | None = None,
        *,
        constant: bool = True,
        role: str = "weight",
        channel_axis: int | None = None,
    ) -> Operand:
        """An input that is stored in some cases and fed in others."""
        dtype = dtype or self.dtype
        if self.flag(f"{name} is constant", constant):
            return Operand(shape, dtype, ramp(shape, dtype), role, channel_axis)
        return Operand(shape, dtype, role="setting" if role == "setting" else "data")

    def setting(self, name: str, value: Any, dtype: str = "int64", constant: bool = True) -> Operand:
        """An input whose value matters, such as a shape or indices."""
        array = np.asarray(value, dtype)
        if self.flag(f"{name} is constant", constant):
            return Operand(array.shape, dtype, array, "setting")
        return Operand(array.shape, dtype, role="setting", typical=array)

    def fixed(self, value: Any, dtype: str = "int64") -> Operand:
        array = np.asarray(value, dtype)
        return Operand(array.shape, dtype, array, "setting")

    def call(
        self, *inputs: Operand | None, outputs: int = 1, results: Sequence[Operand] = (), **settings: Any
    ) -> Call:
        """The node. Each setting becomes an attribute or an input, as this version of the operator wants."""
        call = Call(list(inputs), {}, max(outputs, len(results)), list(results))
        names = _input_names(self.op, self.opset)
        for name, value in settings.items():
            if value is None:
                continue
            if name in names:
                index = names.index(name)
                call.inputs += [None] * (index + 1 - len(call.inputs))
                call.inputs[index] = value if isinstance(value, Operand) else self.setting(name, value)
            elif self.has(name):
                call.attributes[name] = value
            else:
                raise Impossible
        while call.inputs and call.inputs[-1] is None:
            call.inputs.pop()
        return call


Recipe = Callable[[Sketch], Call]
RECIPES: dict[str, Recipe] = {}


def recipe(*ops: str) -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(ops, function))
        return function

    return register


def type_code(dtype: str) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
