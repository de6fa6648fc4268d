"""Reshape, Flatten, Squeeze and Unsqueeze."""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rules.rank._views import RESHAPES, before_reshapes


@rule("merge-reshapes", root=RESHAPES, formats=("onnx", "tflite"))
def merge_reshapes(last: Node, build: Builder) -> Proposal:
    """Merge a chain of Reshape, Flatten, Squeeze and Unsqueeze into one Reshape, or into none.

    The new Reshape names every size, so a 0 or -1 in the old ones cannot change its meaning.

    It does not apply to dynamic or empty shapes.
    """
    source = before_reshapes(last.output)
    if source is last.output or (source is last.inputs[0] and source.shape != last.output.dims):
        return None
    return build.reshape(source, last.output.dims)


@rule("plain-reshape", root=RESHAPES, cures_only=True)
def plain_reshape(node: Node, build: Builder) -> Proposal:
    """Replace Flatten, Squeeze, Unsqueeze, or a Reshape with 0, -1 or allowzero, by a plain Reshape.

    It does not apply to dynamic or empty shapes.
    """
    dims = node.output.dims
    if node.op == "Reshape" and not node.attrs.get("allowzero") and node.arg("shape") == list(dims):
        return None
    return build.reshape(node.inputs[0], dims)
