"""Replace the sum of two dense layers on one tensor with one layer: x A + x B is x (A + B).

The two heads of a distilled classifier are such a pair. Scales and shifts on either side of each layer are
folded in first.
"""

from dataclasses import replace

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rulebook.affine._layers import Layer, has_plain_weights
from graphfit.rulebook.affine._steps import chain_into


def _dense(result: Tensor) -> tuple[Tensor, Layer] | None:
    """The whole branch that ends in `result`, as its input and one layer."""
    after = chain_into(result, result.rank - 1)
    node = after.source.made_by("Gemm", "MatMul")
    if node is None or after.moves or node.attrs.get("transA") or not has_plain_weights(node):
        return None
    if not (result.only_consumer and after.source.only_consumer):
        return None
    data, layer = node.inputs[0], Layer.of(node)
    if layer.bias.ndim != 1:
        return None
    layer, before = layer.followed_by(after.affine), chain_into(data, data.rank - 1)
    if before.moves or not data.only_consumer or before.affine.may_cancel(data.type_name):
        return data, layer
    return before.source, layer.with_input_shifted_by(before.affine).with_input_scaled(before.affine.scale)


@rule("merge-added-layers", root="Add")
def merge_added_layers(add: Node, build: Builder) -> Proposal:
    if not all(tensor.producer and tensor.shape == add.output.shape for tensor in add.inputs):
        return None
    first, second = map(_dense, add.inputs) if add.output.rank else (None, None)
    if not (first and second) or first[0] is not second[0]:
        return None
    (data, one), (_, other) = first, second
    return replace(one, weights=one.weights + other.weights, bias=one.bias + other.bias).applied(build, data)
