"""Write an Einsum with Transpose, Reshape, MatMul, Mul and ReduceSum.

The operands are multiplied from left to right. For each pair, the labels that both have and that are still
needed form the batch, those that are not form the inner axis, and the rest form the rows and the columns.
No MatMul has more than three axes. Ellipses, broadcasting, diagonals and implicit outputs are covered.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.term import Term
from graphfit.rulebook.indexing._moves import pick, places


@dataclass(frozen=True)
class Labelled:
    """A tensor with one label for each axis. Axes of size 1 have none, which is how they broadcast."""

    term: Term
    sizes: dict[str, int]

    def arranged(self, *groups: Sequence[str]) -> Term:
        """With one axis for each group of labels."""
        order, labels = [label for group in groups for label in group], list(self.sizes)
        term = self.term
        if order != labels:
            term = term.reshape(list(self.sizes.values())).transpose([labels.index(label) for label in order])
        return term.reshape([math.prod(self.sizes[label] for label in group) for group in groups])

    def keeping(self, needed: set[str]) -> "Labelled":
        summed = [axis for axis, label in enumerate(self.sizes) if label not in needed]
        if not summed:
            return self
        term = self.term.reshape(list(self.sizes.values())).reduce("ReduceSum", summed)
        return Labelled(term, {label: size for label, size in self.sizes.items() if label in needed})


@rule("decompose-einsum", root="Einsum", cures_only=True)
def decompose_einsum(node: Node, build: Builder) -> Proposal:
    if any(tensor.size == 0 for tensor in node.inputs):
        return None
    inputs, output = _parse(node.attrs["equation"], [tensor.rank for tensor in node.inputs])
    total, *rest = (_labelled(Term(build, t), labels) for t, labels in zip(node.inputs, inputs, strict=True))
    while rest:
        operand = rest.pop(0)
        total = _multiply(total, operand, {*output, *(label for later in rest for label in later.sizes)})
    total = total.keeping(set(output))
    shape = [total.sizes.get(label, 1) for label in output]
    return total.arranged(*([label] for label in output if label in total.sizes)).reshape(shape).tensor


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """An ellipsis becomes labels that count back from its end, so that they line up as in broadcasting."""
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")

    def spelled(text: str, width: int) -> list[str]:
        before, dots, after = text.partition(".")
        return [*before, *(f".{back}" for back in range(width if dots else 0, 0, -1)), *after]

    texts = left.split(",")
    widths = [rank - len(text) + 1 if "." in text else 0 for text, rank in zip(texts, ranks, strict=True)]
    if not arrow:
        right = "." + "".join(sorted(c for c, count in Counter(left).items() if count == 1 and c.isalpha()))
    return list(map(spelled, texts, widths)), spelled(right, max(widths))


def _labelled(term: Term, labels: Sequence[str]) -> Labelled:
    sizes = {label: size for label, size in zip(labels, term.dims, strict=True) if size > 1}
    if len(sizes) < sum(size > 1 for size in term.dims):
        grid = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))
        diagonal = [grid[label] if size > 1 else 0 for label, size in zip(labels, term.dims, strict=True)]
        term = pick(term, places(term)[tuple(diagonal)])
    return Labelled(term, sizes)


def _multiply(a: Labelled, b: Labelled, needed: set[str]) -> Labelled:
    a, b = a.keeping(needed | set(b.sizes)), b.keeping(needed | set(a.sizes))
    batch = [label for label in a.sizes if label in b.sizes and label in needed]
    inner = [label for label in a.sizes if label in b.sizes and label not in needed]
    rows = [label for label in a.sizes if label not in b.sizes]
    columns = [label for label in b.sizes if label not in a.sizes]
    leading = [batch] if batch else []
    left, right = a.arranged(*leading, rows, inner), b.arranged(*leading, inner, columns)
    sizes = {label: (a.sizes | b.sizes)[label] for label in batch + rows + columns}
    return Labelled(left @ right if inner else left * right, sizes)
