"""Where, and the operators that are a Where in disguise."""

import math

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.numerics.ranges import MOVES, Range, Ranges
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.axes import storable
from graphfit.rewrite.term import FLOAT16_MAX, FLOAT16_WHOLE_NUMBERS, Term, where
from graphfit.rulebook._polynomials import operands_of

MAX_CONDITION_DEPTH = 8


@rule("drop-settled-where", root="Where")
def drop_settled_where(node: Node, build: Builder) -> Proposal:
    """Put one branch in place of a Where whose condition is constant and the same everywhere."""
    condition = node.inputs[0].scalar()
    if condition is None:
        return None
    return Term.of(node, build, 1 if condition else 2).expand(node.output.dims).tensor


@rule("where-to-arithmetic", root="Where", cures_only=True)
def where_to_arithmetic(node: Node, build: Builder) -> Proposal:
    """Write Where as a * m + b * (1 - m), where m is the condition as 0 or 1.

    0 times infinity is NaN. So if a branch can be infinite, is a power or quotient that may overflow, or has
    a bound beyond float16 as the fill of an attention mask does, the result is Max(Min(a, s), Min(b, -s)),
    with s infinite and of the condition's sign. Neither form hides a NaN in the branch that is not chosen, so
    the rule does not apply if a branch can be one, as after a Log or a division, or if the condition tests
    for one. Inputs are taken to be finite.
    """
    condition, a, b = (Term(build, tensor) for tensor in node.inputs)
    if a.tensor.type_name == "bool":
        return condition.op("And", a).op("Or", condition.op("Not").op("And", b)).tensor
    if a.dtype.kind not in "fi" or (a.dtype.kind == "i" and a.dtype.itemsize < 4):
        return None
    ranges = Ranges()
    may_be_nan = ranges(a.tensor).nan or ranges(b.tensor).nan
    if a.tensor.is_float and (may_be_nan or _tests_for_special_values(condition.tensor)):
        return Skip("the branch that is not chosen may hold NaN")
    mask = condition.cast(a.dtype)
    if a.tensor.is_float and any(_may_overflow(x.tensor, ranges(x.tensor)) for x in (a, b)):
        sign = mask * 2 - 1
        return a.op("Min", sign * math.inf).op("Max", b.op("Min", sign * -math.inf)).tensor
    if b.tensor.scalar() == 0 and (kept := a * mask).tensor.shape == node.output.shape:
        return kept.tensor
    if a.tensor.scalar() == 0 and (kept := b * (1 - mask)).tensor.shape == node.output.shape:
        return kept.tensor
    return (a * mask + b * (1 - mask)).tensor


def _may_overflow(branch: Tensor, bounds: Range) -> bool:
    if bounds.within(-FLOAT16_MAX, FLOAT16_MAX):
        return False
    if bounds.infinite or any(FLOAT16_MAX < abs(bound) < math.inf for bound in (bounds.low, bounds.high)):
        return True
    products = (node for tensor in operands_of(branch) if (node := tensor.made_by("Div", "Mul", "Pow")))
    return any(
        node.op == "Pow" or not any(t.is_constant for t in node.inputs[node.op == "Div" :])
        for node in products
    )


def _tests_for_special_values(condition: Tensor, depth: int = MAX_CONDITION_DEPTH) -> bool:
    node = condition.producer
    if node is None or condition.is_constant:
        return False
    if node.op in ("IsInf", "IsNaN") or depth == 0:
        return True
    if node.op in MOVES or node.op in ("And", "Cast", "Concat", "Not", "Or", "Xor"):
        return any(_tests_for_special_values(tensor, depth - 1) for tensor in node.inputs)
    if node.op not in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        return False
    a, b = node.inputs
    return a is b or math.inf in (abs(a.scalar() or 0), abs(b.scalar() or 0))


@rule("trilu-to-where", root="Trilu", cures_only=True)
def trilu_to_where(node: Node, build: Builder) -> Proposal:
    """Write a Trilu with a constant diagonal as a Where with a constant mask."""
    x, diagonal = Term.of(node, build), np.asarray(node.arg("k", 0)).item()
    rows, columns = np.indices(storable([x.tensor.dim(-2), x.tensor.dim(-1)]), sparse=True)
    kept = columns - rows >= diagonal if node.attrs["upper"] else columns - rows <= diagonal
    mask = Term(build, build.constant(kept))
    return (x.op("And", mask) if x.tensor.type_name == "bool" else where(mask, x, 0)).tensor


@rule("decompose-one-hot", root="OneHot", cures_only=True, min_opset=11)
def decompose_one_hot(node: Node, build: Builder) -> Proposal:
    """Write a OneHot of integers, with a constant depth and constant values, as comparisons with 0, 1, 2...

    A negative index counts from the end, and one that is out of bounds marks nothing.
    """
    indices, depth = Term.of(node, build), int(node.inputs[1].array().item())
    off, on = node.inputs[2].array()
    if indices.dtype.kind not in "iu" or node.output.type_name == "string":
        return None
    axis = node.attrs["axis"] % (indices.rank + 1)
    may_be_negative = Ranges()(indices.tensor).low < 0
    column = indices.cast(np.float32 if depth < FLOAT16_WHOLE_NUMBERS else np.int64)
    column = column.reshape((*indices.dims[:axis], 1, *indices.dims[axis:]))
    classes = np.arange(*storable([depth])).reshape([depth] + [1] * (indices.rank - axis))
    hot = column.op("Equal", classes)
    if may_be_negative:
        hot = hot.op("Or", column.op("Equal", classes - depth))
    if (off, on) == (0, 1):
        return hot.cast(on.dtype).tensor
    return where(hot, Term(build, build.constant(on)), off).tensor


@rule("unguard-softmax", root="IsNaN", cures_only=True, min_opset=13)
def unguard_softmax(test: Node, build: Builder) -> Proposal:
    """Take the test for NaN out of the attention that PyTorch exports: Where(IsNaN(p), 0, p).

    There p is Softmax(scores + mask), with a mask of 0 and -inf, and is NaN in rows that the mask hides
    whole. Such rows are unmasked instead, and multiplied by 0 after the Softmax. The scores must come from
    a MatMul, and are taken to be finite.
    """
    weights, guard = test.inputs[0], test.output.only_consumer
    softmax = weights.made_by("Softmax")
    total = softmax.inputs[0].made_by("Add") if softmax else None
    if softmax is None or total is None or guard is None or guard.op != "Where":
        return None
    if guard.inputs[2] is not weights or guard.inputs[1].scalar() != 0 or guard.output.dims != weights.dims:
        return None
    scores, mask = (Term(build, t) for t in sorted(total.inputs, key=lambda t: not t.made_by("MatMul")))
    if not scores.tensor.made_by("MatMul") or softmax.attrs["axis"] % weights.rank != weights.rank - 1:
        return None
    visible = _visible(mask)
    if visible is None or visible.rank == 0:
        return Skip("the mask may hold other values than 0 and -inf")
    alive = visible.reduce("ReduceMax", [visible.rank - 1])
    if alive.tensor.scalar() == 1:
        return Replace({guard.output: weights})
    # 0 where a key is visible or the whole row is hidden, and -inf elsewhere, with no product of 0 and -inf.
    opened = ((1 - (alive - visible) * 2) * math.inf).minimum(0)
    return Replace({guard.output: ((scores + opened).op("Softmax", axis=-1) * alive).tensor})


def _visible(mask: Term) -> Term | None:
    """1 where an additive mask is 0, and 0 where it is -inf."""
    if mask.tensor.is_constant:
        values = mask.tensor.array()
        return mask.like(values == 0) if ((values == 0) | (values == -np.inf)).all() else None
    choice = mask.tensor.made_by("Where")
    fills = [tensor.scalar() for tensor in choice.inputs[1:]] if choice else []
    if choice is None or fills not in ([0, -math.inf], [-math.inf, 0]):
        return None
    condition = Term.of(choice, mask.build).cast(mask.dtype).expand(mask.dims)
    return condition if fills[0] == 0 else 1 - condition
