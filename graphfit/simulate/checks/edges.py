"""Partitions that a compiler cannot build because of what enters or leaves them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphfit.graph import Node, Tensor
from graphfit.simulate.checks import check


@check("partition-needs-input")
def partition_needs_input(steps: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """A partition must read something that is not constant."""
    inside = set(steps)
    if all(t.is_constant or t.producer in inside for step in steps for t in step.reads()):
        yield steps[0], "a partition would read only constants, and the compiler refuses one with no input"


@check("no-float64-edge")
def no_float64_edge(steps: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """No float64 tensor may enter or leave a partition."""
    for step, tensor in _edges(steps):
        if tensor.type_name == "float64":
            yield step, "a float64 tensor would enter or leave a partition, which the compiler cannot build"


@check("no-rank-5-int64-edge")
def no_rank_5_int64_edge(steps: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """No int64 tensor of rank 5 may enter or leave a partition."""
    for step, tensor in _edges(steps):
        if tensor.type_name == "int64" and len(tensor.shape or ()) >= 5:
            yield step, "an int64 tensor of rank 5 would enter or leave a partition, and its cast fails"


def _edges(steps: Sequence[Node]) -> Iterator[tuple[Node, Tensor]]:
    inside = set(steps)
    for step in steps:
        for tensor in step.inputs:
            if not tensor.is_constant and tensor.producer not in inside:
                yield step, tensor
        for tensor in step.outputs:
            if tensor.is_output or not inside.issuperset(tensor.consumers):
                yield step, tensor
