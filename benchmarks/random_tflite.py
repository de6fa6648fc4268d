"""Seeded random TFLite graphs: everyday layers with a few rare ones between them. They know no target."""

from __future__ import annotations

import random

from benchmarks.tflite_draft import Draft
from benchmarks.tflite_steps import EVERYDAY, MOST_ELEMENTS, RARE, Step
from graphfit.probing.choices import Impossible

INPUT_SHAPES = [(1, 16, 16, 3), (1, 12, 12, 8), (1, 16, 24, 4), (2, 8, 8, 4), (1, 16, 24), (1, 20, 20, 1)]
STYLES = ["int8"] * 14 + ["float32"] * 3 + ["float16"] * 2 + ["dynamic-range"]


def random_model(seed: int, style: str | None = None) -> bytes:
    """A model of static shape that LiteRT runs, with some 15 to 50 operators and one or more outputs.

    `style` is "int8", "float32", "float16" or "dynamic-range"; by default the seed picks it.
    """
    rng = random.Random(seed)
    draft = Draft(rng, style or rng.choice(STYLES))
    draft.input(rng.choice(INPUT_SHAPES))
    middle = [EVERYDAY] * rng.randint(4, 12) + [RARE] * rng.choice([2, 3, 4, 5, 6, 7])
    rng.shuffle(middle)
    for steps in [EVERYDAY, *middle, EVERYDAY]:
        _extend(draft, steps)
    return draft.builder.to_bytes(*(tensor for tensor in draft.features[1:] if not tensor.consumers))


def _extend(draft: Draft, steps: list[Step]) -> None:
    # A tensor that has grown large becomes an output, so that the graph stays quick to compile.
    small = [tensor for tensor in draft.features if tensor.size <= MOST_ELEMENTS]
    while True:
        x = draft.rng.choice(small[-4:]) if draft.rng.random() < 0.12 else small[-1]
        try:
            draft.features.append(draft.rng.choice(steps)(draft, x))
            return
        except Impossible:
            continue
