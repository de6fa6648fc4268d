"""Convolutions and pools, the same in every format. Settings are named as ONNX names them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from graphfit.graph.node import Node
from graphfit.graph.tensor import Array, Tensor, Unknown

if TYPE_CHECKING:
    from graphfit.graph.views import Maker, Views

POOLS = ("MaxPool", "AveragePool", "LpPool")


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    begin: int = 0
    end: int = 0
    overhang: int = 0  # How far ceil_mode lets the last window reach beyond the padding.

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def padded_size(self) -> int:
        return self.begin + self.size + self.end + self.overhang

    @property
    def count(self) -> int:
        """The number of windows."""
        return (self.padded_size - self.span) // self.stride + 1

    @property
    def is_padded(self) -> bool:
        return self.padded_size != self.size

    @property
    def shortfall(self) -> int:
        """The padding that SAME needs; negative if its windows leave the last elements out."""
        return (self.size - 1) // self.stride * self.stride + self.span - self.size

    def same_padded(self, odd_at_end: bool = True) -> Self:
        total = max(self.shortfall, 0)
        begin = total // 2 if odd_at_end else total - total // 2
        return replace(self, begin=begin, end=total - begin, overhang=0)

    def unpadded(self) -> Self:
        """The same windows, on an input that has been padded already."""
        return replace(self, size=self.padded_size, begin=0, end=0, overhang=0)

    def tap(self, index: int) -> range:
        """The positions in the padded input that one element of the kernel meets."""
        first = index * self.dilation
        return range(first, first + self.count * self.stride, self.stride)


@dataclass(frozen=True)
class Window:
    """What the node declares, which needs no static sizes."""

    node: Node
    data: Tensor
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]  # Every begin, then every end.
    is_same_padded: bool

    @property
    def views(self) -> Views:
        return self.node.graph.dialect.views

    @property
    def axes(self) -> range:
        return self.views.spatial_axes(len(self.kernel) + 2)

    @property
    def channel_axis(self) -> int:
        return len(self.kernel) + 1 if self.views.channels_last else 1

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=False)]

    def declared_sweeps(self) -> list[Sweep]:
        """Before automatic padding and ceil_mode."""
        rank = len(self.kernel)
        settings = self.kernel, self.strides, self.dilations
        if any(len(each) != rank or min(each) < 1 for each in settings) or len(self.pads) != 2 * rank:
            raise Unknown(f"{self.node.name} has no valid window")
        sizes = map(self.data.dim, self.axes)
        return list(map(Sweep, sizes, *settings, self.pads[:rank], self.pads[rank:]))

    def sweeps(self) -> list[Sweep]:
        """With all padding spelled out.

        If it is transposed, `begin` and `end` are cut from the full result; a negative `end` extends it.
        """
        return self.views.sweeps(self)

    def borders(self, sweeps: list[Sweep]) -> tuple[list[int], list[int]]:
        """The padding before and after each axis, from the first spatial one to the data's last."""
        channels = [0] * self.views.channels_last
        return [s.begin for s in sweeps] + channels, [s.end + s.overhang for s in sweeps] + channels


@dataclass(frozen=True)
class Conv(Window):
    weights: Tensor
    bias: Tensor | None
    groups: int
    is_transposed: bool

    @staticmethod
    def of(node: Node) -> Conv:
        return node.graph.dialect.views.conv(node)

    def filters(self) -> Array:
        """The weights as (output channels, input channels of one group, *kernel), less any zero point."""
        return self.views.filters(self)

    def emit(
        self,
        build: Maker,
        data: Tensor,
        sweeps: list[Sweep] | None = None,
        filters: Array | None = None,
        channels: Array | None = None,
    ) -> Tensor:
        """This convolution on other data. With `sweeps` it is a plain one, even if it was transposed.

        `channels` says which old output channel each of the `filters` is, for its bias and scale.
        """
        return self.views.convolve(build, self, data, sweeps, filters, channels)


@dataclass(frozen=True)
class Pool(Window):
    kind: str  # One of POOLS.
    counts_padding: bool = False
    is_activated: bool = False

    @staticmethod
    def of(node: Node) -> Pool:
        return node.graph.dialect.views.pool(node)

    def emit(self, build: Maker, data: Tensor, sweeps: list[Sweep]) -> Tensor:
        """This pool on other data, and without indices."""
        return self.views.make_pool(build, self.kind, data, sweeps, self)


def window_of(node: Node) -> Conv | Pool:
    """Raises `Unknown` for any other operator."""
    views = node.graph.dialect.views
    return views.pool(node) if views.is_pool(node) else views.conv(node)


def sweeps_of(node: Node) -> list[Sweep]:
    return window_of(node).sweeps()


def gives_indices(pool: Node) -> bool:
    return any(output.consumers or output.is_output for output in pool.outputs[1:] if output)


def window_settings(sweeps: list[Sweep]) -> dict[str, Any]:
    """ONNX's attributes for these sweeps. Passed to `Builder.again`, they replace all the old ones."""
    dilations = [sweep.dilation for sweep in sweeps]
    return {
        "kernel_shape": [sweep.kernel for sweep in sweeps],
        "strides": [sweep.stride for sweep in sweeps],
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": [sweep.begin for sweep in sweeps] + [sweep.end + sweep.overhang for sweep in sweeps],
        "auto_pad": None,
        "ceil_mode": None,
    }
