"""Reshape, Flatten, Squeeze and Unsqueeze."""

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rulebook.rank._views import RESHAPES, before_reshapes
from graphfit.rulebook.transposes._movers import BROADCASTING, UNARY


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


def _varying_input(node: Node | None) -> Tensor | None:
    """The one input of an elementwise node that is not a single constant number."""
    if node is None or not (node.op in UNARY or node.op in BROADCASTING):
        return None
    varying = [t for t in node.inputs if t and not (t.is_constant and t.shape in ((), (1,)))]
    return varying[0] if len(varying) == 1 and varying[0].shape == node.output.shape else None


@rule("merge-reshapes-around-elementwise", root=RESHAPES)
def merge_reshapes_around_elementwise(last: Node, build: Builder) -> Proposal:
    """Merge two reshapes that have only activations or arithmetic with single numbers between them.

    Such operators do not care about shape, so they run before the first reshape. That also puts an
    activation next to the layer with which a runtime fuses it.

    It does not apply where a value in between is read elsewhere, or to dynamic or empty shapes.
    """
    data, between = last.inputs[0], list[tuple[Node, Tensor]]()
    while data.only_consumer and data.producer and (earlier := _varying_input(data.producer)):
        between.append((data.producer, earlier))
        data = earlier
    result = before_reshapes(data)
    if not between or result is data or result.rank == 0:
        return None
    for node, old in reversed(between):
        result = build.again(node, *(result if tensor is old else tensor for tensor in node.inputs))
    return build.reshape(result, last.output.dims)
