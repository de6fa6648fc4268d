"""Recognise a formula however an exporter has ordered and bracketed it.

`0.5 * x * (1 + g)`, `x * (g + 1) / 2` and `x * (0.5 + 0.5 * g)` are one polynomial in x and g.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from graphfit.graph import Node, Tensor

# The coefficient of each x**i * gate**j, by (i, j).
Polynomial = dict[tuple[int, int], float]
ARITHMETIC = ("Add", "Div", "Mul", "Neg", "Pow", "Sub")
MAX_DEPTH = 6
MAX_POWER = 3


def polynomial(
    tensor: Tensor, x: Tensor, gate: Tensor | None = None, depth: int = MAX_DEPTH
) -> Polynomial | None:
    """The tensor in terms of `x`, `gate` and single numbers; None if anything else goes into it."""
    if tensor is x or tensor is gate:
        return {(1, 0) if tensor is x else (0, 1): 1.0}
    if tensor.is_constant:
        single = tensor.size == 1 and tensor.rank <= x.rank
        return {(0, 0): float(tensor.scalar())} if single else None
    node = tensor.made_by(*ARITHMETIC)
    if node is None or depth == 0:
        return None
    operands = []
    for source in node.inputs:
        if (operand := polynomial(source, x, gate, depth - 1)) is None:
            return None
        operands.append(operand)
    return _combine(node.op, operands[0], operands[-1])


def _combine(op: str, a: Polynomial, b: Polynomial) -> Polynomial | None:
    number = b.get((0, 0)) if len(b) == 1 else None
    if op in ("Add", "Sub"):
        sign = 1 if op == "Add" else -1
        total = {power: a.get(power, 0) + sign * b.get(power, 0) for power in a | b}
        return {power: value for power, value in total.items() if value}
    if op == "Mul":
        return _times(a, b)
    if op == "Neg":
        return _times(a, {(0, 0): -1})
    if op == "Div":
        return _times(a, {(0, 0): 1 / number}) if number else None
    if number not in range(2, MAX_POWER + 1):
        return None
    return _times(a, a) if number == 2 else _times(a, _times(a, a))


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    product: Polynomial = defaultdict(float)
    for (i, j), left in a.items():
        for (k, m), right in b.items():
            product[i + k, j + m] += left * right
    return dict(product)


def is_close(found: float, wanted: float, tensor: Tensor) -> bool:
    """Whether a coefficient is the wanted one, to the precision of the tensor's type."""
    tolerance = {"float16": 2e-3, "float32": 2e-6}.get(tensor.type_name, 1e-12)
    return math.isclose(found, wanted, rel_tol=tolerance)


def matches(found: Polynomial | None, wanted: Polynomial, tensor: Tensor) -> bool:
    if found is None or found.keys() != wanted.keys():
        return False
    return all(is_close(found[power], value, tensor) for power, value in wanted.items())


def operands_of(tensor: Tensor, depth: int = MAX_DEPTH) -> Iterator[Tensor]:
    """The tensor, then those from which arithmetic makes it, nearest first."""
    level = [tensor]
    for _ in range(depth + 1):
        yield from level
        makers = (node for known in level if (node := known.made_by(*ARITHMETIC)))
        level = list(dict.fromkeys(t for node in makers for t in node.inputs if not t.is_constant))


def results_of(node: Node, depth: int = 3) -> Iterator[Tensor]:
    """The node's output, then those that arithmetic makes from it, nearest first."""
    level = [node.output]
    for _ in range(depth + 1):
        yield from level
        readers = (reader for known in level for reader in known.consumers if reader.graph is node.graph)
        level = list(dict.fromkeys(reader.output for reader in readers if reader.op in ARITHMETIC))
