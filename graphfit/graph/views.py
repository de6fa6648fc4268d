"""One view each of the operators that the formats spell differently, which each format reads and emits.

A reader raises `Unknown` where the node does more than its view says, and an emitter where the format
cannot say it. Operators and modes are named as ONNX names them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from graphfit.graph.node import Node
from graphfit.graph.tensor import Array, Quantization, Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from graphfit.graph.windows import Conv, Pool, Sweep, Window

REDUCTIONS = (
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceProd", "ReduceSum", "ReduceSumSquare"),
)


class Maker(Protocol):
    """What makes the nodes that a view emits: a rule's `Builder`."""

    def op(self, op: str, /, *inputs: Any, like: Tensor | None = None, **settings: Any) -> Tensor: ...

    def again(self, node: Node, /, *inputs: Any, like: Tensor | None = None, **changes: Any) -> Tensor: ...

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, quantization: Quantization | None = None
    ) -> Tensor: ...


@dataclass(frozen=True)
class Padding:
    begins: list[int]  # For every axis. A negative amount crops.
    ends: list[int]
    mode: str = "constant"  # As in `numpy.pad`.
    value: float = 0  # Of quantised data, in steps from the zero point.

    @property
    def crops(self) -> bool:
        return min(self.begins + self.ends, default=0) < 0

    @property
    def adds_zeros(self) -> bool:
        return self.mode == "constant" and self.value == 0 and not self.crops

    def touches(self, axis: int) -> bool:
        return bool(self.begins[axis] or self.ends[axis])


@dataclass(frozen=True)
class Sampling:
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    # Or "legacy": down when enlarging, up when shrinking. Or "litert", which has its own arithmetic.
    rounding: str = "round_prefer_floor"
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False


@dataclass(frozen=True)
class Stretch:
    """One axis of a resize. `scale` may differ from new / old, where the new size was rounded down."""

    old: int
    new: int
    scale: float
    roi: tuple[float, float] = (0.0, 1.0)

    @staticmethod
    def between(old: int, new: int) -> Stretch:
        return Stretch(old, new, float(np.float32(new) / np.float32(old)))


@dataclass(frozen=True)
class Reduction:
    kind: str  # One of REDUCTIONS, unless only this format has it.
    axes: list[int]  # In order, and counted from the front.
    keeps_axes: bool


class Views(ABC):
    channels_last: bool
    samplings: Sequence[Sampling]  # The plain ones that a new resize may have, the commonest first.

    def spatial_axes(self, rank: int) -> range:
        return range(1, rank - 1) if self.channels_last else range(2, rank)

    @abstractmethod
    def is_pool(self, node: Node) -> bool: ...

    @abstractmethod
    def conv(self, node: Node) -> Conv: ...

    @abstractmethod
    def pool(self, node: Node) -> Pool: ...

    @abstractmethod
    def sweeps(self, window: Window) -> list[Sweep]: ...

    @abstractmethod
    def filters(self, conv: Conv) -> Array: ...

    @abstractmethod
    def convolve(
        self,
        build: Maker,
        conv: Conv,
        data: Tensor,
        sweeps: list[Sweep] | None,
        filters: Array | None,
        channels: Array | None,
    ) -> Tensor: ...

    @abstractmethod
    def make_pool(
        self, build: Maker, kind: str, data: Tensor, sweeps: list[Sweep], like: Pool | None = None
    ) -> Tensor: ...

    @abstractmethod
    def pad_amounts(self, node: Node) -> tuple[list[int], list[int]]:
        """What a Pad adds before and after each axis, even if its value is only known at run time."""

    @abstractmethod
    def padding(self, node: Node) -> Padding: ...

    @abstractmethod
    def pad(self, build: Maker, data: Tensor, padding: Padding) -> Tensor: ...

    @abstractmethod
    def kept_ranges(self, node: Node) -> dict[int, range]:
        """The indices that a slice keeps, for each axis that it changes. It may add or drop axes of 1."""

    @abstractmethod
    def cut(self, build: Maker, data: Tensor, kept: Mapping[int, range]) -> Tensor: ...

    @abstractmethod
    def sampling(self, node: Node) -> Sampling: ...

    @abstractmethod
    def stretches(self, node: Node) -> dict[int, Stretch]: ...

    @abstractmethod
    def resizes(
        self, build: Maker, data: Tensor, sizes: Mapping[int, int], sampling: Sampling
    ) -> Iterator[Callable[[], Tensor]]:
        """The ways to write a resize of these axes to these sizes."""

    @abstractmethod
    def reduction(self, node: Node) -> Reduction: ...

    @abstractmethod
    def reduce(self, build: Maker, data: Tensor, reduction: Reduction, like: Tensor) -> Tensor:
        """The result has the type and scale of `like`."""


def padding_of(node: Node) -> Padding:
    return node.graph.dialect.views.padding(node)


def kept_ranges(node: Node) -> dict[int, range]:
    return node.graph.dialect.views.kept_ranges(node)


def reduced_axes(node: Node) -> list[int]:
    return node.graph.dialect.views.reduction(node).axes


def data_of(node: Node) -> Tensor:
    """The input that holds the data, as against weights and settings."""
    return node.input("input") or node.inputs[0]


def keeps_scale(node: Node, inputs: Sequence[Tensor] | None = None) -> bool:
    """Whether these inputs, by default the data, and the outputs all have one quantisation, per tensor."""
    kinds = {(t.dtype, t.quantization) for t in (*(inputs or [data_of(node)]), *node.outputs)}
    return len(kinds) == 1 and (node.output.quantization is None or len(node.output.quantization.scales) == 1)


def typed(like: Tensor, quantization: Quantization | None = None) -> Tensor:
    """For `like=`: the type and quantisation of a tensor, but not its shape."""
    result = Tensor(like.name, like.graph, like.dtype)
    result.quantization = quantization or like.quantization
    return result


def stored_zero(tensor: Tensor) -> int:
    return tensor.quantization.zero_points[0] if tensor.quantization else 0
