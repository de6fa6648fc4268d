"""Put a branch's or a function's nodes in the place of the node that stands for them."""

from graphfit.graph import Graph, Node, Tensor
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import BOTH_FORMATS

# ONNX's definitions of these overflow or cancel, above all in float16. They have rules of their own.
FRAGILE = frozenset(
    {
        *("Softplus", "Mish", "Celu", "ReduceL2", "ReduceLogSumExp", "DynamicQuantizeLinear"),
        *("LayerNormalization", "GroupNormalization", "RMSNormalization", "MeanVarianceNormalization"),
    }
)
# These expand to random numbers or a Loop, which is no better.
POINTLESS = frozenset({"Bernoulli", "Range", "SequenceMap"})


@rule("inline-constant-if", root=("If", "IF"), formats=BOTH_FORMATS)
def inline_constant_if(node: Node, build: Builder) -> Proposal:
    """Replace an If whose condition is constant by the branch that it takes.

    A condition often becomes constant once `--shape` has frozen the inputs, or `--pin` has fixed one.
    """
    if node.op == "If":
        return _inlined(node, build, node.graph.dialect.body(node), [])
    taken = node.inputs[0].scalar()
    branch = None if taken is None else node.subgraphs.get("then" if taken else "else")
    return _inlined(node, build, branch, node.inputs[1:])


def _inlined(node: Node, build: Builder, body: Graph | None, inputs: list[Tensor]) -> Proposal:
    if body is None:
        return None
    if node.subgraphs and (len(body.inputs), len(body.outputs)) != (len(inputs), len(node.outputs)):
        return None
    return Skip("it has state") if node.graph.dialect.has_side_effects(node) else build.inline(body, inputs)


@rule("inline-function", root="*")
def inline_function(node: Node, build: Builder) -> Proposal:
    """Replace a call of a local function by its body, where other rules can then improve that.

    The function's definition stays in the model.
    """
    body = None if node.subgraphs else node.graph.dialect.body(node)
    return None if body is None else build.inline(body, node.inputs)


@rule("expand-definition", root="*", formats=BOTH_FORMATS, cures_only=True)
def expand_definition(node: Node, build: Builder) -> Proposal:
    """Replace an operator that the target lacks by the simpler ones in which its format defines it.

    This covers Attention, RotaryEmbedding, the losses, STABLEHLO_COMPOSITE and many more.
    Operators whose definition overflows, or whose kernels round differently from it, have rules of their own.
    """
    if node.op in FRAGILE | POINTLESS or build.accepted(node):
        return None
    return _inlined(node, build, node.graph.dialect.definition(node), node.inputs)
