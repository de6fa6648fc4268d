"""The sliding window of a convolution or pool, with every default and automatic padding spelled out."""

from dataclasses import dataclass, replace
from typing import Any, Self

from graphfit.graph import Node, Tensor, Unknown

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

    def unpadded(self) -> Self:
        """The same windows, on an input that has been padded already."""
        return replace(self, size=self.padded_size, begin=0, end=0, overhang=0)

    def tap(self, index: int) -> range:
        """The positions in the padded input that one element of the kernel meets."""
        first = index * self.dilation
        return range(first, first + self.count * self.stride, self.stride)


def declared_sweeps(node: Node) -> list[Sweep]:
    """The attributes as they stand, before auto_pad and ceil_mode."""
    sizes = _spatial_sizes(node.inputs[0])
    kernel = node.attrs["kernel_shape"] if node.op in POOLS else node.inputs[1].dims[2:]
    ones, rank = [1] * len(sizes), len(sizes)
    is_explicit = node.attrs.get("auto_pad", "NOTSET") == "NOTSET"
    pads = (is_explicit and node.attrs.get("pads")) or [0] * 2 * rank
    strides, dilations = node.attrs.get("strides") or ones, node.attrs.get("dilations") or ones
    columns = zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Sweep(*values) for values in columns]


def sweeps_of(node: Node) -> list[Sweep]:
    """One sweep for each spatial axis of a Conv or pool."""
    sweeps = declared_sweeps(node)
    if node.attrs.get("auto_pad", "").startswith("SAME"):
        sweeps = [_same(node, sweep) for sweep in sweeps]
    elif node.attrs.get("ceil_mode"):
        sweeps = [_rounded_up(sweep) for sweep in sweeps]
    counts = tuple(sweep.count for sweep in sweeps)
    if counts != _spatial_sizes(node.output) or any(s.padded_size < s.span for s in sweeps):
        raise Unknown(f"runtimes disagree on the size of {node.output.name}")
    return sweeps


def window_settings(sweeps: list[Sweep]) -> dict[str, Any]:
    """The attributes for these sweeps. Passed to `Builder.again`, they replace all the old ones."""
    dilations = [sweep.dilation for sweep in sweeps]
    return {
        "kernel_shape": [sweep.kernel for sweep in sweeps],
        "strides": [sweep.stride for sweep in sweeps],
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": [sweep.begin for sweep in sweeps] + [sweep.end + sweep.overhang for sweep in sweeps],
        "auto_pad": None,
        "ceil_mode": None,
    }


def borders(sweeps: list[Sweep]) -> tuple[list[int], list[int]]:
    return [sweep.begin for sweep in sweeps], [sweep.end + sweep.overhang for sweep in sweeps]


def gives_indices(pool: Node) -> bool:
    return any(output.consumers or output.is_output for output in pool.outputs[1:] if output)


def _spatial_sizes(image: Tensor) -> tuple[int, ...]:
    return tuple(image.dim(axis) for axis in range(2, image.rank))


def _same(node: Node, sweep: Sweep) -> Sweep:
    total = (-(-sweep.size // sweep.stride) - 1) * sweep.stride + sweep.span - sweep.size
    if node.op in POOLS and (total < -1 or sweep.dilation > 1):
        raise Unknown(f"runtimes disagree on the padding of {node.name}")
    total = max(total, 0)
    begin = total // 2 if node.attrs["auto_pad"] == "SAME_UPPER" else total - total // 2
    return replace(sweep, begin=begin, end=total - begin)


def _rounded_up(sweep: Sweep) -> Sweep:
    overhang = (sweep.span - sweep.padded_size) % sweep.stride
    # A last window that would start in the padding is dropped.
    starts_inside = sweep.padded_size + overhang - sweep.span < sweep.begin + sweep.size
    return replace(sweep, overhang=overhang) if starts_inside else sweep
