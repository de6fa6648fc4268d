"""What float16 can hold."""

from collections.abc import Iterator

import numpy as np

from graphfit.graph import Array, Node, Tensor

FLOAT16_MAX = 65504.0
FLOAT16_SMALLEST_NORMAL = 2.0**-14
FLOAT16_ROUNDS_TO_ZERO = 2.0**-25
FLOAT16_WHOLE_NUMBERS = 2048  # Every whole number up to this one is exact.
# Below this, fewer than eight bits of a number are left.
FLOAT16_SMALLEST_USEFUL = 2.0**-16
# Nothing is computed with a number this large: it stands for infinity, as in an attention mask.
STANDS_FOR_INFINITY = 1e9
LARGE_WEIGHT = 2**16  # Elements.
TOLERATED_LOSS = 2.0**-8
# After the first, their inputs are settings or statistics, which a compiler works with in full precision.
TAKE_SETTINGS = frozenset(
    {"BatchNormalization", "Clip", "DequantizeLinear", "Pow", "QuantizeLinear", "Resize", "Upsample"}
)


def operands_of(step: Node) -> Iterator[Tensor]:
    """The floats that the device holds in order to run the step."""
    return (each for each in step.inputs[: 1 if step.op in TAKE_SETTINGS else None] if each.is_float)


def peak_of(values: Array) -> float:
    """The largest finite magnitude."""
    peak = max(-float(values.min(initial=0)), float(values.max(initial=0)))
    return peak if np.isfinite(peak) else float(np.abs(values[np.isfinite(values)]).max(initial=0))


def sinks(values: Array) -> bool:
    """Whether the values are so small that float16 loses their leading digits."""
    peak = peak_of(values)
    if not 0 < peak < FLOAT16_SMALLEST_NORMAL:
        return False
    exact = values[np.isfinite(values)].astype(np.float64)
    return bool(np.linalg.norm(exact.astype(np.float16) - exact) > TOLERATED_LOSS * np.linalg.norm(exact))
