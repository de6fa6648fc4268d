"""A rule reads the graph and proposes other tensors to stand for some that are there.

It never edits or deletes. The engine moves the readers over and drops what nothing reads any more, so
a tensor that is used twice, captured or returned stays right, and a shared weight is never changed.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from graphfit.graph import Node, Tensor
from graphfit.rewrite.builder import Builder


class Kind(StrEnum):
    EXACT = "exact"
    APPROXIMATE = "approximate"
    INTERFACE = "interface"


@dataclass(frozen=True)
class Skip:
    """The pattern is there but the rewrite would be wrong. The user may be shown the reason."""

    reason: str


@dataclass(frozen=True)
class Replace:
    """For a rule that replaces more than its root's outputs: the new tensor for each old one."""

    tensors: Mapping[Tensor, Tensor]


# A tensor or a sequence stands for the root's outputs, by position. None means no match.
Proposal = Tensor | Sequence[Tensor] | Replace | Skip | None
Propose = Callable[[Node, Builder], Proposal]
ANY_OPERATOR = "*"


@dataclass(frozen=True)
class Rule:
    name: str
    roots: tuple[str, ...]
    kind: Kind
    formats: tuple[str, ...]
    propose: Propose
    manual: str
    cures_only: bool = False
    min_opset: int = 0

    @property
    def summary(self) -> str:
        return " ".join(self.manual.partition("\n\n")[0].split())


def rule(
    name: str,
    *,
    root: str | Sequence[str],
    kind: Kind = Kind.EXACT,
    formats: Sequence[str] = ("onnx",),
    cures_only: bool = False,
    min_opset: int = 0,
) -> Callable[[Propose], Rule]:
    """Declare a rule. Its docstring, or else its module's, is its page in the manual.

    `root` names the operators at which it is tried, by `Node.op` or `Node.kind`, or is "*" for all.
    A `cures_only` rule is tried only at or next to a node that the target refuses, never just to save work.
    `min_opset` is the ONNX opset that the replacement needs; the model is converted if that pays.
    """

    def declare(propose: Propose) -> Rule:
        manual = inspect.getdoc(propose) or inspect.cleandoc(propose.__globals__.get("__doc__") or name)
        roots = (root,) if isinstance(root, str) else tuple(root)
        return Rule(name, roots, Kind(kind), tuple(formats), propose, manual, cures_only, min_opset)

    return declare
