"""Each unbroken run of accepted nodes, in the order of the file, is one partition."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from graphfit.graph import Node
from graphfit.profiles import Profile
from graphfit.simulate.policies import Labels, policy


@policy("runs")
def runs(nodes: Sequence[Node], labels: Labels, profile: Profile) -> list[list[Node]]:
    """By the file's order alone, so a CPU node that nothing depends on still cuts a partition in two."""
    return [list(run) for label, run in groupby(nodes, labels.get) if label is not None]
