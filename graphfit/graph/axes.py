"""The order of axes that a Transpose gives, in either format."""

from graphfit.graph.node import Node


def permutation(transpose: Node) -> list[int]:
    # With no `perm`, ONNX reverses the axes. TFLite allows negative ones.
    perm = transpose.arg("perm") or range(transpose.inputs[0].rank - 1, -1, -1)
    return [axis % len(perm) for axis in perm]
