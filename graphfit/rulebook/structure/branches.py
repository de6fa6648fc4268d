"""Run both branches of an If, and choose between their results with Where.

The accelerator can then run them, at the price of the work of the branch that is not taken, so it is done
only where that pays. Every size in the branches must be static, and their results alike in shape. It does not
apply to a branch with control flow, random numbers, run-time indices or a division of integers, since the
condition may be what guards those.
"""

from graphfit.graph import Node
from graphfit.numerics.ranges import MOVES
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import Term, where

RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
INDEXED = MOVES | {"Compress", "MaxUnpool", "OneHot", "RoiAlign", "ReverseSequence", "TensorScatter"}


def _is_harmless(node: Node) -> bool:
    if node.subgraphs or "." in node.op or node.op.startswith(RANDOM):
        return False
    if node.op in INDEXED or node.op.startswith("Scatter"):
        return all(
            t.is_constant or (t.dtype == node.output.dtype and t.is_float) for t in node.inputs[1:] if t
        )
    return node.op not in ("Div", "Mod") or node.output.is_float or bool(node.inputs[1].scalar())


@rule("if-to-where", root="If", cures_only=True, min_opset=9)
def if_to_where(node: Node, build: Builder) -> Proposal:
    branches = node.subgraphs["then_branch"], node.subgraphs["else_branch"]
    inner = list(node.nested())
    if node.inputs[0].is_constant:
        return None
    if not all(t.is_static for each in inner for t in (*each.inputs, *each.outputs) if t):
        return Skip("a size in its branches is not static")
    if risky := next((each for each in inner if not _is_harmless(each)), None):
        return Skip(f"{risky.name} may not run where its branch is not taken")
    if any(a.dims != b.dims for a, b in zip(*(branch.outputs for branch in branches), strict=True)):
        return Skip("its branches give different shapes")
    condition = Term.of(node, build)
    return [
        where(condition.reshape([1] * chosen.rank), Term(build, chosen), otherwise).tensor
        for chosen, otherwise in zip(*(build.inline(branch, []) for branch in branches), strict=True)
    ]
