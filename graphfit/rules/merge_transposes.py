"""Merge two transposes in a row into one, or into none where they cancel.

Transposing by p and then by q transposes by p[q]. A transpose that keeps every axis in place is dropped.
"""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule


def permutation(transpose: Node) -> list[int]:
    rank = transpose.inputs[0].rank
    # With no `perm`, ONNX reverses the axes. TFLite allows negative ones.
    return [axis % rank for axis in transpose.arg("perm", range(rank - 1, -1, -1))]


@rule("merge-transposes", root="Transpose", formats=("onnx", "tflite"))
def merge_transposes(transpose: Node, build: Builder) -> Proposal:
    data, perm = transpose.inputs[0], permutation(transpose)
    if first := data.made_by("Transpose"):
        earlier = permutation(first)
        return build.transpose(first.inputs[0], [earlier[axis] for axis in perm])
    return data if perm == sorted(perm) else None
