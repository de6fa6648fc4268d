"""A user's own rule. It has the same form as the built-in ones."""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip, rule


@rule("softsign-without-division", root="Softsign", cures_only=True)
def softsign_without_division(node: Node, build: Builder) -> Proposal:
    """Write x / (1 + |x|) as x * (1 + |x|) ** -1."""
    x = node.inputs[0]
    if x.type_name != "float32":
        return Skip(f"{x.name} is not float32")
    return build.op("Mul", x, build.op("Pow", build.op("Add", build.op("Abs", x), 1), -1))
