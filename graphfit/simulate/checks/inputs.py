"""Partitions that a compiler cannot build because of what enters them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphfit.graph import Node
from graphfit.simulate.checks import check


@check("partition-needs-input")
def partition_needs_input(steps: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    inside = set(steps)
    if all(t.is_constant or t.producer in inside for step in steps for t in step.reads()):
        yield steps[0], "a partition would read only constants, and the compiler refuses one with no input"
