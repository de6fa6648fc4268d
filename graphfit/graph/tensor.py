"""A value that flows between nodes, and what is known about it before the model runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from graphfit.graph.model import Graph
    from graphfit.graph.node import Node

Array = NDArray[Any]
Shape = tuple[int | None, ...]
KEPT_ELEMENTS = 64  # A stored constant up to this size is read once.
PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


class Unknown(Exception):
    """A shape or value was asked for that is only known at run time. A rule that meets it is skipped."""


@dataclass(frozen=True)
class Quantization:
    """real = (stored - zero_point) * scale. More than one scale means one for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0


def completed(shape: Shape | None, other: Shape | None) -> Shape | None:
    """`shape`, with its gaps filled from `other`."""
    if shape is None:
        return other
    if other is None or len(other) != len(shape):
        return shape
    return tuple(fallback if size is None else size for size, fallback in zip(shape, other, strict=True))


@cache
def _type_name(dtype: np.dtype[Any] | None) -> str:
    if dtype is None:
        return "unknown"
    return "string" if dtype.kind in "OSU" else dtype.name


class Tensor:
    """An optional input or output that is left out is a tensor with no name, and is falsy."""

    __slots__ = (
        *("consumers", "dtype", "graph", "is_constant", "is_input", "is_output", "load", "name"),
        *("producer", "quantization", "shape", "source", "value"),
    )

    def __init__(
        self, name: str, graph: Graph, dtype: np.dtype[Any] | None = None, shape: Shape | None = None
    ) -> None:
        self.name = name
        self.graph = graph
        self.dtype = dtype  # None if unknown, or for a sequence, map or resource.
        self.shape = shape  # None if even the rank is unknown.
        self.quantization: Quantization | None = None  # TFLite only; ONNX says this with nodes.
        self.producer: Node | None = None
        self.consumers: dict[Node, None] = {}  # An ordered set, including readers in nested subgraphs.
        self.is_input = False
        self.is_output = False
        # Stored, or computed from constants and static shapes. A default that a caller may override is not.
        self.is_constant = False
        self.load: Callable[[], Array] | None = None  # Reads stored data, which stays in the file till then.
        self.value: Array | None = None  # The data, where it is small or has been computed.
        self.source: Any = None  # The format's own record, for writing back what the view leaves out.

    def __bool__(self) -> bool:
        return self.name != ""

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.type_name}, {self.shape})"

    @property
    def type_name(self) -> str:
        return _type_name(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.type_name in ("float16", "float32", "float64")

    @property
    def is_stored(self) -> bool:
        """A constant that the file holds, as against one that nodes compute."""
        return self.is_constant and self.producer is None

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise Unknown(f"the rank of {self.name} is not known")
        return len(self.shape)

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape, all of which must be static."""
        if self.shape is None or None in self.shape:
            raise Unknown(f"the shape of {self.name} is not static")
        return self.shape  # type: ignore[return-value]

    def dim(self, axis: int) -> int:
        """The size along one axis, which must be static."""
        size = self.shape[axis] if self.shape is not None and -self.rank <= axis < self.rank else None
        if size is None:
            raise Unknown(f"axis {axis} of {self.name} has no static size")
        return size

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        if self.dtype is None:
            raise Unknown(f"the type of {self.name} is not known")
        return (self.size * PACKED_BITS.get(self.type_name, 8 * self.dtype.itemsize) + 7) // 8

    @property
    def only_consumer(self) -> Node | None:
        """The one node that reads this, if no other node, subgraph or caller does."""
        if self.is_output or len(self.consumers) != 1:
            return None
        (consumer,) = self.consumers
        return consumer if consumer.graph is self.graph else None

    def made_by(self, *kinds: str) -> Node | None:
        """The producer, if it is of one of these kinds."""
        node = self.producer
        return node if node is not None and (node.kind in kinds or node.op in kinds) else None

    def array(self) -> Array:
        """The data of a constant. It is shared: never write to it."""
        if not self.is_constant:
            raise Unknown(f"{self.name or 'a missing input'} is not a constant")
        if self.value is not None:
            return self.value
        if self.load is not None:
            value = self.load()
            if value.size <= KEPT_ELEMENTS:
                self.value = value
            return value
        self._compute()
        return cast("Array", self.value)

    def scalar(self) -> Any:
        """The one number that fills this tensor, or None if it is not such a constant."""
        if not self.is_constant or not self.is_static or self.size == 0:
            return None
        values = self.array()
        first = values.flat[0]
        return np.asarray(first).item() if values.size == 1 or (values == first).all() else None

    def per_channel(self, axis: int, rank: int, channels: int) -> Array | None:
        """This constant as one value a channel, when broadcast against a tensor of `rank`.

        None if it varies along any other axis, or would raise the rank.
        """
        if self.rank > rank:
            return None
        aligned = (1,) * (rank - self.rank) + self.dims
        if self.size not in (1, channels) or aligned[axis] != self.size:
            return None
        return np.broadcast_to(self.array().reshape(-1), (channels,))

    def _compute(self) -> None:
        # A stack, since a chain of constant nodes may be deeper than Python's recursion limit.
        pending = [self]
        while pending:
            node = pending[-1].producer
            if node is None:
                raise Unknown(f"{pending[-1].name} has no data")
            missing = [t for t in node.inputs if t.is_constant and t.value is None and t.load is None]
            if missing:
                pending.append(missing[0])
                continue
            for output, value in zip(node.outputs, node.graph.dialect.evaluate(node), strict=False):
                output.value = value
            if pending.pop().value is None:
                raise Unknown(f"{node.name} cannot be computed before the model runs")
