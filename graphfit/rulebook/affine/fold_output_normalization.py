"""Fold BatchNorm and per-channel Mul, Div, Add and Sub into the layer before them.

For a Conv, ConvTranspose, Gemm or MatMul, (W x + b) * s + t is (s W) x + (s b + t). A whole chain of steps
folds at once, also where a Transpose lies between them and the layer.

It does not apply where something else reads the layer's output, a constant varies along another axis than
the channels, the weights are quantised, over 16 MB or may be overridden, BatchNorm is in training mode, or
the new weights would overflow or underflow the model's type.
"""

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rulebook.affine._layers import Layer, has_plain_weights, output_axis
from graphfit.rulebook.affine._steps import LONGEST_CHAIN, STEPS, chain_into, step_of


def _layer_before(end: Tensor) -> tuple[Node, int] | None:
    """The layer that only steps and transposes separate from `end`, and its channels' axis in `end`."""
    axes, node = list(range(end.rank)), end.producer
    for _ in range(LONGEST_CHAIN):
        if node is None or (node.op != "Transpose" and node.op not in STEPS):
            break
        if node.op == "Transpose":
            perm, data = permutation(node), node.inputs[0]
            axes = [perm[axis] for axis in axes]
        elif step := step_of(node):
            data = step[0]
        else:
            return None
        node = data.producer if data.only_consumer else None
    if node is None or not has_plain_weights(node):
        return None
    return node, axes.index(output_axis(node))


@rule("fold-output-normalization", root=STEPS)
def fold_output_normalization(last: Node, build: Builder) -> Proposal:
    found = _layer_before(last.output)
    if found is None:
        return None
    layer, axis = found
    chain = chain_into(last.output, axis)
    if chain.source is not layer.output:
        return None
    if layer.op == "MatMul" and chain.steps == 1 and not chain.affine.scales:
        return None  # That is its bias.
    shifts_cancel = chain.steps > 1 and (chain.affine.peak > 2 * abs(chain.affine.shift)).any()
    if shifts_cancel and chain.affine.may_cancel(last.output.type_name):
        return Skip(f"the shifts before {last.output.name} cancel, and their rounding may be meant")
    folded = Layer.of(layer).followed_by(chain.affine).applied(build, layer.inputs[0])
    return folded if isinstance(folded, Skip) else chain.moved(build, folded)
