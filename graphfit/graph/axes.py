"""The order of axes that a Transpose gives, in either format, and the sizes around one axis."""

import math
from collections.abc import Sequence

from graphfit.graph.node import Node


def permutation(transpose: Node) -> list[int]:
    # With no `perm`, ONNX reverses the axes. TFLite allows negative ones.
    perm = transpose.arg("perm") or range(transpose.inputs[0].rank - 1, -1, -1)
    return [axis % len(perm) for axis in perm]


def around(dims: Sequence[int], axis: int) -> list[int]:
    """Three sizes: all that is before an axis, the axis, and all that is after it."""
    return [math.prod(dims[:axis]), dims[axis], math.prod(dims[axis + 1 :])]
