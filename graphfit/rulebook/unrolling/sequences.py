"""Read the items of a sequence straight from the tensors that went into it.

Accelerators have no sequences. Where one is built in the same graph, by SequenceConstruct, SplitToSequence,
and insertions and removals at constant positions, its items are known, and the sequence itself is not needed.
"""

from itertools import accumulate, pairwise

import numpy as np

from graphfit.graph import Node, Tensor, Unknown
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.term import Term, concat, stack


@rule("resolve-sequence", root=("ConcatFromSequence", "SequenceAt", "SequenceLength"))
def resolve_sequence(node: Node, build: Builder) -> Proposal:
    items = _items(node.inputs[0], build)
    if node.op == "SequenceLength":
        return build.constant(len(items), np.int64)
    if node.op == "SequenceAt":
        return items[_position(node.inputs[1], len(items), len(items) - 1)].tensor
    return (stack if node.attrs["new_axis"] else concat)(items, node.attrs["axis"]).tensor if items else None


def _position(tensor: Tensor, length: int, last: int) -> int:
    position = int(tensor.array().item())
    if not -length <= position <= last:
        raise Unknown(f"{tensor.name} is out of bounds")
    return position + length if position < 0 else position


def _items(sequence: Tensor, build: Builder) -> list[Term]:
    edits = []
    while edit := sequence.made_by("Identity", "SequenceErase", "SequenceInsert"):
        edits.append(edit)
        sequence = edit.inputs[0]
    origin = sequence.made_by("SequenceConstruct", "SequenceEmpty", "SplitToSequence")
    if origin is None:
        raise Unknown(f"the items of {sequence.name} are not known")
    items = (
        _pieces(origin, build) if origin.op == "SplitToSequence" else [Term(build, t) for t in origin.inputs]
    )
    for edit in reversed(edits):
        place, length = edit.input("position"), len(items)
        if edit.op == "SequenceInsert":
            items.insert(_position(place, length, length) if place else length, Term.of(edit, build, 1))
        elif edit.op == "SequenceErase":
            if not items:
                raise Unknown(f"{edit.name} has nothing to erase")
            del items[_position(place, length, length - 1) if place else -1]
    return items


def _pieces(split: Node, build: Builder) -> list[Term]:
    x, sizes = Term.of(split, build), split.arg("split", 1)
    axis = split.attrs["axis"] % x.rank
    size = x.tensor.dim(axis)
    edges = (
        list(accumulate(sizes, initial=0))
        if isinstance(sizes, list)
        else [*range(0, size, max(sizes, 1)), size]
    )
    pieces = [x.slice(axis, start, stop) for start, stop in pairwise(edges)]
    if split.input("split") or split.attrs["keepdims"]:
        return pieces
    return [piece.reshape(x.dims[:axis] + x.dims[axis + 1 :]) for piece in pieces]
