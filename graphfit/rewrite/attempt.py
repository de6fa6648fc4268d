"""Try one rule at one node."""

from collections.abc import Callable, Mapping

from graphfit.errors import GraphfitError, first_line
from graphfit.graph import Node, Tensor, Unknown
from graphfit.numerics.arithmetic import Assumption
from graphfit.numerics.guards import disturbed_tie, lost_constant
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Change, Editor
from graphfit.rewrite.rule import Kind, Proposal, Replace, Rule, Skip


class RuleCrash(Exception):
    """A rule raised something other than `Unknown`: a fault of the rule, not of the model."""


def attempt(
    rule: Rule, node: Node, editor: Editor, accepts: Callable[[Node], bool] = lambda _node: True
) -> Change | Skip | None:
    """Apply the rule's proposal. Unless a `Change` comes back, the graph is as it was."""
    start = editor.journal.position
    build = Builder(node.graph, accepts, editor.arithmetic)
    try:
        proposal = rule.propose(node, build)
        if proposal is None or isinstance(proposal, Skip):
            return proposal
        change = editor.replace(_pairs(node, proposal), build, node)
        _hold_to_arithmetic(rule, change, build, editor)
    except Unknown as reason:
        editor.journal.seek(start)
        return Skip(str(reason))
    except MemoryError:
        editor.journal.seek(start)
        return Skip("the replacement would not fit in memory")
    except GraphfitError:
        raise
    except Exception as error:
        editor.journal.seek(start)
        raise RuleCrash(f"{type(error).__name__} at {node.name}: {first_line(error)}") from error
    return change if change.released else None


def _hold_to_arithmetic(rule: Rule, change: Change, build: Builder, editor: Editor) -> None:
    """Raises `Unknown` if the change is right only in algebra, and otherwise notes what it assumes."""
    if editor.arithmetic.is_half and (fault := lost_constant(change.added, change.removed)):
        raise Unknown(fault)
    if rule.kind is Kind.EXACT and (fault := disturbed_tie(change.added, change.removed, change.received)):
        raise Unknown(fault)
    if (build.unproved or build.fused) and change.released:
        kept = (a for a in editor.assumptions if not (a.tensor in build.fused and a.rule.endswith("-norm")))
        made = (Assumption(rule.name, tensor, condition) for tensor, condition in build.unproved.items())
        editor.journal.set(editor, "assumptions", (*kept, *made))


def _pairs(node: Node, proposal: Proposal) -> Mapping[Tensor, Tensor]:
    if isinstance(proposal, Replace):
        return proposal.tensors
    tensors = [proposal] if isinstance(proposal, Tensor) else proposal
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"the rule returned a {type(proposal).__name__}")
    # A rule may leave out an output that it cannot supply, or give None or an absent tensor for it.
    return {old: new for old, new in zip(node.outputs, tensors, strict=False) if new}
