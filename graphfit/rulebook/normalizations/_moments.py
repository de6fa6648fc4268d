"""Divide by a root mean square, in a way that float16 survives."""

import math
from collections.abc import Sequence

from graphfit.graph import Node, Tensor
from graphfit.rewrite.term import FLOAT16_SMALLEST_NORMAL, Term

SQUARABLE = 255.0  # 256**2 overflows float16.


def scaled_down(
    x: Term, axes: Sequence[int], floor: float = 0.0, *, to: float = 1.0, unscaled_up_to: float = SQUARABLE
) -> tuple[Term, Term | None]:
    """x, divided so that its largest magnitude along the axes is `to`, and the divisor.

    If the target lacks the operators that this takes, it gives x and None, and x must then stay within
    `unscaled_up_to`.
    """
    size = abs(x)
    largest = size.reduce("ReduceMax", axes)
    peak = (largest * (1 / to)).clip(max(floor, FLOAT16_SMALLEST_NORMAL), x.build.ceiling_for("Div") / 2)
    scaled = x / peak
    if all(step.accepted for step in (size, largest, peak, scaled)):
        return scaled, peak
    return x.needs(unscaled_up_to), None


def over_root_mean_square(x: Term, axes: Sequence[int], epsilon: float) -> tuple[Term, Term]:
    """x / sqrt(mean(x**2) + epsilon), and the divisor."""
    scaled, peak = scaled_down(x, axes, math.sqrt(epsilon))
    mean_square = (scaled * scaled).reduce("ReduceMean", axes)
    if peak is None:
        root = (mean_square + epsilon).op("Sqrt")
        return x / root, root
    margin = math.sqrt(epsilon) / peak
    root = (mean_square + margin * margin).op("Sqrt")
    return scaled / root, root * peak


def with_affine(x: Term, scale: Term | Tensor, bias: Term | Tensor | None) -> Term:
    return x * scale + bias if bias else x * scale


def trailing_axes(node: Node) -> list[int]:
    rank = node.inputs[0].rank
    return list(range(node.attrs.get("axis", -1) % rank, rank))


def epsilon_of(node: Node) -> float:
    # ONNX Runtime had some of these operators before the standard, and no schema fills in their defaults.
    return float(node.attrs.get("epsilon", 1e-5))
