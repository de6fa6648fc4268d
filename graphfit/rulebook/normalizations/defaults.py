"""Write out the axis and epsilon of a LayerNormalization that leaves them to their defaults.

Some importers know no defaults for this operator, and give up on the model.
"""

from graphfit.graph import Node
from graphfit.profiles.facts.general import omitted_attributes
from graphfit.rewrite import Builder, Proposal, rule


@rule("spell-out-defaults", root="LayerNormalization", cures_only=True)
def spell_out_defaults(node: Node, build: Builder) -> Proposal:
    if not omitted_attributes(node):
        return None
    return build.multi(node.op, len(node.outputs), *node.inputs, **node.attrs)
