"""Patterns that the QNN provider takes as a whole, although it would refuse some of their nodes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, stand_in
from graphfit.simulate.lowerings.ort_patterns import next_node, other_input

SCALAR: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Div": operator.truediv,
    "Erf": math.erf,
    "Mul": operator.mul,
}
SPACE_TO_DEPTH = ([0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 2, 4])


def _as_one(nodes: list[Node], op: str, context: Context) -> Lowered | None:
    """The chain as one operator from its first input to its last output, if the target takes that."""
    first, last = context.seen(nodes[0]), context.seen(nodes[-1])
    settings = nodes[-1].inputs[1:] if op == "Reshape" else []
    attrs: dict[str, object] = {"allowzero": 0} if op == "Reshape" else {"approximate": "none"}
    x = next(index for index, tensor in enumerate(nodes[0].inputs) if not tensor.is_constant)
    seen = like(nodes[-1], op, [first.inputs[x], *settings], last.outputs, attrs)
    if context.support.refusals(seen):
        return None
    step = like(seen, inputs=[nodes[0].inputs[x], *settings], outputs=nodes[-1].outputs)
    return Lowered(nodes, [step], is_group=True, seen_as=seen)


@lowering("qnn-gelu", roots=["Erf"])
def group_gelu(erf: Node, context: Context) -> Lowered | None:
    """A scaled x, Erf, one Add and two Muls in any order, with one more use of x. No constant is checked."""
    scale = erf.inputs[0].made_by("Div", "Mul")
    if scale is None or next_node(scale, "Erf") is None or sum(t.is_constant for t in scale.inputs) != 1:
        return None
    x = next(tensor for tensor in scale.inputs if not tensor.is_constant)
    chain, uses = [scale, erf], 0
    beside: list[Node] = []
    while len(chain) + len(beside) < 5:
        node = next_node(chain[-1], "Add", "Mul")
        if node is None:
            return None
        factor = other_input(node, chain[-1].output)
        half = factor.made_by("Mul") if factor is not x and factor.only_consumer else None
        if half is not None and x in half.inputs and other_input(half, x).is_constant:
            beside, factor = [half], x
        if not factor.is_constant and (factor is not x or node.op != "Mul"):
            return None
        uses += factor is x
        chain.append(node)
    if uses != 1 or [node.op for node in chain[2:]].count("Add") != 1 or chain[-1].op != "Mul":
        return None
    nodes = [*chain[:-1], *beside, chain[-1]]
    group = _as_one(nodes, "Gelu", context)
    if group and not _computes_gelu(nodes, x):
        note = f"{context.profile.name} takes this Erf pattern for a GELU, whatever its constants"
        group.miscomputation = Refusal("runtime", context.profile.name, erf.op, "wrong", note=note)
    return group


def _computes_gelu(nodes: list[Node], x: Tensor) -> bool:
    for point in (-1.0, 0.5, 2.0):
        values = {x: point}
        for node in nodes:
            operands = [values[tensor] if tensor in values else tensor.scalar() for tensor in node.inputs]
            if None in operands or (node.op == "Div" and not operands[1]):
                return False
            values[node.output] = SCALAR[node.op](*operands)
        if not math.isclose(
            values[nodes[-1].output], point * (1 + math.erf(point / 2**0.5)) / 2, rel_tol=5e-3
        ):
            return False
    return True


@lowering("qnn-rank-6", roots=["Transpose", "Einsum"])
def group_rank_6(middle: Node, context: Context) -> Lowered | None:
    """The ways through rank 6 that the provider can run at a lower rank."""
    split, merge = middle.inputs[0].made_by("Reshape", "Gather"), next_node(middle, "Reshape")
    if split is None or merge is None or split.output.only_consumer is None or split.output.rank != 6:
        return None
    if split.inputs[0].is_constant or not (split.inputs[1].is_constant and merge.inputs[1].is_constant):
        return None
    return (
        _as_one([split, middle, merge], "Reshape", context) if _has_lower_form(split, middle, merge) else None
    )


def _has_lower_form(split: Node, middle: Node, merge: Node) -> bool:
    source, sizes, perm = split.inputs[0].dims, split.output.dims, middle.attrs.get("perm", [])
    if middle.op == "Einsum":
        return split.op == "Reshape" and middle.attrs["equation"].replace(" ", "") == "nhwpqc->nchpwq"
    if split.op == "Gather":
        indices, in_order = split.inputs[1].array(), np.arange(source[-1])
        is_reshape = any(np.array_equal(indices.ravel(order), in_order) for order in ("C", "F"))
        return is_reshape and len(source) == 5 and split.attrs["axis"] in (4, -1) and perm[:3] == [0, 1, 2]
    blocks = (*sizes[:2], sizes[2] * sizes[3], sizes[4] * sizes[5])
    # These permutations are kept for the SpaceToDepth fusion, even where its shapes do not fit.
    if perm in SPACE_TO_DEPTH:
        return source == blocks and merge.output.dims[2:] == (sizes[2], sizes[4])
    return any(sizes[axis] == 1 for place, axis in enumerate(perm) if place == axis)


@lowering("qnn-float64")
def narrow_float64(node: Node, context: Context) -> Lowered | None:
    """Between its own nodes, the provider holds float64 as float32."""
    doubles = [tensor for tensor in node.inputs + node.outputs if tensor.type_name == "float64"]
    if not doubles or any(tensor.is_input or tensor.is_output for tensor in doubles):
        return None
    return Lowered([node], [like(node)], seen_as=_narrowed(node))


def _narrowed(node: Node) -> Node:
    seen = like(node, inputs=[stand_in(t) for t in node.inputs], outputs=[stand_in(t) for t in node.outputs])
    for tensor in seen.inputs + seen.outputs:
        if tensor.type_name == "float64":
            tensor.dtype = np.dtype(np.float32)
    if "to" in node.attrs and node.output.type_name == "float64":
        seen.attrs = {**node.attrs, "to": 1}
    return seen
