"""ONNX Runtime's grouping: a partition takes all that can run before a CPU node that needs its results.

So a partition need not be connected, and no two partitions depend on each other in a cycle.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from graphfit.graph import Node
from graphfit.profiles import Profile
from graphfit.simulate.policies import Labels, feeders, policy


@policy("waves")
def waves(nodes: Sequence[Node], labels: Labels, profile: Profile) -> list[list[Node]]:
    """ONNX Runtime's: all that can run before a CPU node that needs its results, connected or not."""
    # Even waves are the CPU's. The others go round the labels, so that each wave has one.
    turns: dict[Hashable, int] = {}
    for node in nodes:
        if node in labels:
            turns.setdefault(labels[node], 2 * len(turns) + 1)
    cycle = 2 * len(turns)
    wave_of: dict[Node, int] = {}
    groups: dict[int, list[Node]] = {}
    for node in nodes:
        wave = max([wave_of[feeder] for feeder in feeders(node)], default=0)
        if node in labels:
            wave += (turns[labels[node]] - wave) % cycle
            groups.setdefault(wave, []).append(node)
        else:
            wave += wave % 2
        wave_of[node] = wave
    return [groups[wave] for wave in sorted(groups)]
