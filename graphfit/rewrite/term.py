"""Write an ONNX replacement as a formula: `(x / (1 + abs(x))).tensor` builds Abs, Add and Div."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.numerics.half import FLOAT16_MAX as FLOAT16_MAX
from graphfit.numerics.half import FLOAT16_SMALLEST_NORMAL as FLOAT16_SMALLEST_NORMAL
from graphfit.numerics.half import FLOAT16_WHOLE_NUMBERS as FLOAT16_WHOLE_NUMBERS
from graphfit.rewrite.axes import cut, with_size
from graphfit.rewrite.builder import Builder

BOTH_FORMATS = ("onnx", "tflite")


@dataclass(frozen=True)
class Term:
    """A tensor and the builder that makes nodes on it. Numbers and arrays beside it take its type."""

    build: Builder
    tensor: Tensor

    __array_ufunc__ = None  # Makes `array * term` call `__rmul__`.

    @classmethod
    def of(cls, node: Node, build: Builder, index: int = 0) -> Term:
        return cls(build, node.inputs[index])

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.tensor.dtype is None:
            raise Unknown(f"the type of {self.tensor.name} is not known")
        return self.tensor.dtype

    @property
    def dims(self) -> tuple[int, ...]:
        return self.tensor.dims

    @property
    def rank(self) -> int:
        return self.tensor.rank

    @property
    def accepted(self) -> bool:
        """Whether the target takes the node that makes this."""
        return self.build.accepted(self.tensor.producer)

    def like(self, value: Value) -> Term:
        if isinstance(value, Term):
            return value
        tensor = value if isinstance(value, Tensor) else self.build.constant(value, self.dtype)
        return Term(self.build, tensor)

    def op(self, op: str, /, *others: Value | None, **settings: Any) -> Term:
        operands = [None if other is None else self.like(other).tensor for other in others]
        return Term(self.build, self.build.op(op, self.tensor, *operands, **settings))

    def __add__(self, other: Value) -> Term:
        return self.op("Add", other)

    def __sub__(self, other: Value) -> Term:
        return self.op("Sub", other)

    def __mul__(self, other: Value) -> Term:
        return self if isinstance(other, int | float) and other == 1 else self.op("Mul", other)

    def __truediv__(self, other: Value) -> Term:
        return self.op("Div", other)

    def __matmul__(self, other: Value) -> Term:
        return self.op("MatMul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Value) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: Value) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self * -1  # More targets have Mul than Neg.

    def __abs__(self) -> Term:
        return self.op("Abs")

    def maximum(self, other: Value) -> Term:
        if isinstance(other, int | float) and self.tensor.is_float:
            return self.op("Relu") if other == 0 else self.clip(other, None)
        return self.op("Max", other)

    def minimum(self, other: Value) -> Term:
        if isinstance(other, int | float) and self.tensor.is_float:
            return self.clip(None, other)
        return self.op("Min", other)

    def clip(self, low: float | None, high: float | None) -> Term:
        # A bound that is left out stands for the largest finite number, which would change an infinity.
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        if self.build.opset < 11:
            return self.op("Clip", min=float(low), max=float(high))
        return self.op("Clip", low, high)

    def decayed(self, op: str = "Exp", most: float | None = None) -> Term:
        """Exp, or another function that dies away with it, of values that may be far below 0."""
        floor = self.build.floor_for(op, self.tensor)
        return (self if floor is None and most is None else self.clip(floor, most)).op(op)

    def needs(self, largest: float) -> Term:
        """Itself, for a form that is right in float16 only up to this magnitude."""
        self.build.needs(self.tensor, largest)
        return self

    def cast(self, dtype: DTypeLike | None) -> Term:
        if dtype is None:
            raise Unknown(f"the type to which {self.tensor.name} is cast is not known")
        if self.dtype == np.dtype(dtype):
            return self
        return self.op("Cast", to=np.dtype(dtype))

    def reduce(self, op: str, axes: Sequence[int], keepdims: bool = True) -> Term:
        return self.op(op, axes=list(axes), keepdims=int(keepdims)) if axes else self

    def reshape(self, shape: Sequence[int]) -> Term:
        return Term(self.build, self.build.reshape(self.tensor, shape))

    def transpose(self, perm: Sequence[int]) -> Term:
        return Term(self.build, self.build.transpose(self.tensor, perm))

    def move_axis(self, source: int, destination: int) -> Term:
        perm = list(range(self.rank))
        perm.insert(destination % self.rank, perm.pop(source))
        return self.transpose(perm)

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Term:
        """The indices `range(start, stop, step)`, which must all exist. Nothing counts from the end."""
        axis, indices = axis % self.rank, range(start, stop, step)
        if not indices:
            return self.zeros(with_size(self.dims, axis, 0))
        return Term(self.build, cut(self.build, self.tensor, {axis: indices}))

    def gather(self, axis: int, indices: Array) -> Term:
        narrow = np.int32 if self.tensor.dim(axis) <= np.iinfo(np.int32).max else np.int64
        return self.op("Gather", self.build.constant(indices, narrow), axis=axis % self.rank)

    def zeros(self, shape: Sequence[int]) -> Term:
        return self.like(np.zeros(shape))

    def expand(self, shape: Sequence[int]) -> Term:
        return self if self.tensor.shape == tuple(shape) else self.op("Expand", shape=list(shape))


Value = Term | Tensor | Array | float


def concat(parts: Sequence[Term], axis: int) -> Term:
    first, *rest = parts
    return first.op("Concat", *rest, axis=axis % first.rank) if rest else first


def stack(parts: Sequence[Term], axis: int) -> Term:
    dims = parts[0].dims
    axis %= len(dims) + 1
    return concat([part.reshape((*dims[:axis], 1, *dims[axis:])) for part in parts], axis)


def where(condition: Term, chosen: Term, otherwise: Value) -> Term:
    return condition.op("Where", chosen, chosen.like(otherwise))


def is_needed(tensor: Tensor) -> bool:
    return bool(tensor) and (tensor.is_output or bool(tensor.consumers))


def is_dequantized(tensor: Tensor) -> bool:
    """Whether these integers stand for real numbers."""
    return any(reader.op == "DequantizeLinear" and reader.inputs[0] is tensor for reader in tensor.consumers)
