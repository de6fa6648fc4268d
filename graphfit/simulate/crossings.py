"""The tensors that pass between the CPU and a partition, or between two partitions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from graphfit.graph import Graph, Node, Tensor, Unknown
from graphfit.simulate.plan import Plan

NATIVE_LAYOUT = {"onnx": "NCHW", "tflite": "NHWC"}


@dataclass(frozen=True)
class Crossing:
    tensor: str
    source: int | None  # A partition's index, or None for the CPU.
    destination: int | None
    bytes: int | None  # None if the shape is dynamic.
    is_interface: bool  # One of the model's own inputs or outputs, which crosses however well it fits.
    layout_change: tuple[str, str] | None = None
    precision_change: tuple[str, str] | None = None


def size_of(tensor: Tensor) -> int | None:
    try:
        return tensor.nbytes
    except Unknown:
        return None


def crossing_tensors(
    graphs: Sequence[Graph], index_of: Mapping[Node, int]
) -> Iterator[tuple[Tensor, int | None, int | None, bool]]:
    """Each tensor with its source, a destination, and whether it is only an input or output of the model."""
    seen: set[tuple[Tensor, int | None]] = set()
    for graph in graphs:
        for step in graph.nodes:
            here = index_of.get(step)
            for tensor in step.inputs:
                source = None if tensor.producer is None else index_of.get(tensor.producer)
                if source != here and tensor.name and not tensor.is_constant and (tensor, here) not in seen:
                    seen.add((tensor, here))
                    yield tensor, source, here, tensor.producer is None and graph.parent is None
        for tensor in graph.outputs:
            if tensor.producer and tensor.producer in index_of and (tensor, None) not in seen:
                seen.add((tensor, None))
                yield tensor, index_of[tensor.producer], None, graph.parent is None


def find_crossings(
    graphs: Sequence[Graph], index_of: Mapping[Node, int], precisions: Sequence[str | None], plan: Plan
) -> list[Crossing]:
    profile, relaid = plan.profile, in_device_layout(index_of, plan)
    native = NATIVE_LAYOUT[profile.format]
    crossings = []
    for tensor, source, destination, is_interface in crossing_tensors(graphs, index_of):
        ends = (source, destination)
        before, after = (profile.layout if (tensor, end) in relaid else native for end in ends)
        held, wanted = (
            (end is not None and tensor.is_float and precisions[end]) or tensor.type_name for end in ends
        )
        layout = (before, after) if before and after and before != after else None
        precision = (held, wanted) if held != wanted else None
        crossings.append(Crossing(tensor.name, *ends, size_of(tensor), is_interface, layout, precision))
    return crossings


def in_device_layout(index_of: Mapping[Node, int], plan: Plan) -> set[tuple[Tensor, int | None]]:
    """The feature maps that each partition holds in the device's layout.

    Those are the ones next to a layout-sensitive operator, and what reaches them with its rank unchanged.
    """
    profile, inserted = plan.profile, plan.inserted
    if profile.layout in (None, NATIVE_LAYOUT[profile.format]):
        return set()
    sensitive = set(profile.runtime.layout_sensitive)
    pending = [step for step in index_of if not sensitive or step.op in sensitive]
    visited = set(pending)
    relaid: set[tuple[Tensor, int | None]] = set()
    while pending:
        step = pending.pop()
        index = index_of[step]
        for tensor in step.inputs + step.outputs:
            if tensor.is_constant or len(tensor.shape or ()) != 4 or (tensor, index) in relaid:
                continue
            relaid.add((tensor, index))
            for other in (tensor.producer, *tensor.consumers):
                is_inside = other is not None and index_of.get(other) == index and other not in visited
                if is_inside and other and (other in inserted or other.kind not in ("Transpose", "Reshape")):
                    visited.add(other)
                    pending.append(other)
    return relaid
