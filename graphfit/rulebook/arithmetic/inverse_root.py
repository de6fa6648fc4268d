"""Write a division by a square root as a product with the power -1/2.

Normalisations that are spelled out divide by a deviation. Some targets have that power but no Reciprocal,
and no Div of a constant.
"""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.term import Term


@rule("inverse-root-to-pow", root=("Div", "Reciprocal"), cures_only=True)
def inverse_root_to_pow(node: Node, build: Builder) -> Proposal:
    root = node.inputs[-1].made_by("Sqrt")
    if root is None:
        return None
    power = Term.of(root, build).op("Pow", -0.5)
    is_plain = node.op == "Reciprocal" or (node.inputs[0].scalar() == 1 and power.dims == node.output.dims)
    return (power if is_plain else power * node.inputs[0]).tensor
