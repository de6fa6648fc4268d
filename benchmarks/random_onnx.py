"""Seeded random ONNX graphs: everyday layers with a few rare ones between them. They know no target."""

from __future__ import annotations

import random

from onnx import ModelProto

from benchmarks.onnx_draft import Draft
from benchmarks.onnx_steps import EVERYDAY, RARE, Step
from graphfit.probing.choices import Impossible

INPUT_SHAPES = [[1, 3, 16, 16], [1, 8, 12, 12], [1, 4, 16, 24], [2, 4, 8, 8], [1, 16, 24], [1, 8, 32]]


def random_model(seed: int) -> ModelProto:
    """A valid float model of static shape, with some 15 to 50 nodes, branches, and one or more outputs."""
    rng = random.Random(seed)
    draft = Draft(rng, rng.choice([13, 14, 17, 17, 18, 20, 21]), rng.choice(INPUT_SHAPES))
    middle = [EVERYDAY] * rng.randint(4, 12) + [RARE] * rng.choice([1, 2, 3, 3, 4, 5])
    rng.shuffle(middle)
    for steps in [EVERYDAY, *middle, EVERYDAY]:
        _extend(draft, steps)
    return draft.finished()


def _extend(draft: Draft, steps: list[Step]) -> None:
    while True:
        is_branch = draft.rng.random() < 0.12
        x = draft.rng.choice(draft.features[-4:]) if is_branch else draft.features[-1]
        count = len(draft.graph.node)
        try:
            draft.features.append(draft.rng.choice(steps)(draft, x))
            return
        except Impossible:
            del draft.graph.node[count:]
