"""Remember the profile's verdicts, since a search asks about the same nodes again and again."""

from __future__ import annotations

from collections.abc import Hashable

from graphfit.graph import Node, Tensor
from graphfit.profiles import Profile, Refusal, Support
from graphfit.simulate.window import MOST_INPUTS, READERS_PER_TENSOR

SETTING_ELEMENTS = 16


class RememberingSupport(Support):
    """A few facts look past a node's neighbours, so this serves only for a first, narrow look."""

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self._known: dict[Hashable, tuple[list[Refusal], object]] = {}

    def forget(self) -> None:
        self._known.clear()

    def refusals(self, node: Node) -> list[Refusal]:
        if len(node.inputs) > MOST_INPUTS:
            return super().refusals(node)
        attrs = id(node.attrs) if node.attrs else None
        key = (node.op, node.version, attrs, *map(_as_input, node.inputs), *map(_as_output, node.outputs))
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = (
                super().refusals(node),
                node.attrs,
            )  # Held, so that its id stays its own.
        return known[0]


def _as_input(tensor: Tensor) -> Hashable:
    source: Hashable = tensor.producer and tensor.producer.op
    if tensor.is_constant:
        value = tensor.value
        is_setting = value is not None and value.size <= SETTING_ELEMENTS
        source = source, value.tobytes() if value is not None and is_setting else tensor.name
    return tensor.dtype, tensor.shape, _scale(tensor), tensor.is_input, bool(tensor.name), source


def _as_output(tensor: Tensor) -> Hashable:
    readers = tensor.consumers
    ops = tuple([reader.op for reader in readers]) if len(readers) <= READERS_PER_TENSOR else None
    return tensor.dtype, tensor.shape, _scale(tensor), tensor.is_output, bool(tensor.name), ops


def _scale(tensor: Tensor) -> Hashable:
    quantization = tensor.quantization
    return quantization and (quantization.scales[:1], quantization.zero_points[:1], len(quantization.scales))
