"""Transposes that need not be."""

from graphfit.graph import Node
from graphfit.graph.axes import permutation
from graphfit.rewrite import Builder, Proposal, rule


@rule("merge-transposes", root="Transpose", formats=("onnx", "tflite"))
def merge_transposes(transpose: Node, build: Builder) -> Proposal:
    """Merge two transposes in a row into one, or into none where they cancel.

    Transposing by p and then by q transposes by p[q]. A transpose that keeps every axis in place is dropped.
    """
    data, perm = transpose.inputs[0], permutation(transpose)
    if first := data.made_by("Transpose"):
        earlier = permutation(first)
        return build.transpose(first.inputs[0], [earlier[axis] for axis in perm])
    return data if perm == sorted(perm) else None


@rule("transpose-to-reshape", root="Transpose", formats=("onnx", "tflite"))
def transpose_to_reshape(transpose: Node, build: Builder) -> Proposal:
    """Turn a transpose that moves only axes of size 1 into a Reshape, which moves no data.

    It does not apply where two longer axes change their order, or a size is dynamic.
    """
    data = transpose.inputs[0]
    longer = [axis for axis in permutation(transpose) if data.dims[axis] != 1]
    return build.reshape(data, transpose.output.dims) if longer == sorted(longer) else None
