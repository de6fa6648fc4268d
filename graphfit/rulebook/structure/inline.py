"""Put a branch's or a function's nodes in the place of the node that stands for them."""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule

# ONNX's definitions of these overflow or cancel, above all in float16. They have rules of their own.
FRAGILE = frozenset(
    {
        *("Softplus", "Mish", "Celu", "ReduceL2", "ReduceLogSumExp", "DynamicQuantizeLinear"),
        *("LayerNormalization", "GroupNormalization", "RMSNormalization", "MeanVarianceNormalization"),
    }
)
# These expand to random numbers or a Loop, which is no better.
POINTLESS = frozenset({"Bernoulli", "Range", "SequenceMap"})


@rule("inline-constant-if", root="If")
def inline_constant_if(node: Node, build: Builder) -> Proposal:
    """Replace an If whose condition is constant by the branch that it takes.

    A condition often becomes constant once `--shape` has frozen the inputs, or `--pin` has fixed one.
    """
    branch = node.graph.dialect.body(node)
    return None if branch is None else build.inline(branch, [])


@rule("inline-function", root="*")
def inline_function(node: Node, build: Builder) -> Proposal:
    """Replace a call of a local function by its body, where other rules can then improve that.

    The function's definition stays in the model.
    """
    body = None if node.subgraphs else node.graph.dialect.body(node)
    return None if body is None else build.inline(body, node.inputs)


@rule("expand-definition", root="*", cures_only=True)
def expand_definition(node: Node, build: Builder) -> Proposal:
    """Replace an operator that the target lacks by the simpler ones in which ONNX defines it.

    This covers Attention, RotaryEmbedding, the losses and many more. Operators whose definition
    overflows, or whose kernels round differently from it, have rules of their own instead.
    """
    if node.op in FRAGILE | POINTLESS or build.accepted(node):
        return None
    body = node.graph.dialect.definition(node)
    return None if body is None else build.inline(body, node.inputs)
