"""Operators that only call a subgraph."""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rulebook.tflite._declare import cure


@cure("tflite-inline-call", root=("IF", "STABLEHLO_COMPOSITE"))
def inline_call(node: Node, build: Builder) -> Proposal:
    """Replace an IF with a constant condition by its branch, and a STABLEHLO_COMPOSITE by its decomposition.

    It does not apply to a subgraph that reads or writes state.
    """
    if node.op == "IF":
        taken = node.inputs[0].scalar()
        body, inputs = (
            None if taken is None else node.subgraphs.get("then" if taken else "else"),
            node.inputs[1:],
        )
    else:
        body, inputs = node.graph.dialect.definition(node), node.inputs
    if body is None or (len(body.inputs), len(body.outputs)) != (len(inputs), len(node.outputs)):
        return None
    if node.graph.dialect.has_side_effects(node):
        return Skip("its subgraph has state")
    return build.inline(body, inputs)
