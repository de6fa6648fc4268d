"""What Rockchip's importer makes of attention, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from graphfit.graph import Node
from graphfit.graph.axes import permutation
from graphfit.simulate.lowerings import Context, Lowered, constant, like, lowering
from graphfit.simulate.lowerings.ort_patterns import next_node

HEADS_OF_QKV = (2, 0, 3, 1, 4)


def _splits_heads(step: Node) -> bool:
    heads = step.inputs[0].made_by("Transpose")
    return heads is not None and tuple(permutation(heads)) == HEADS_OF_QKV


@lowering("rknn-qkv", roots=["Gather", "Split"])
def split_qkv(step: Node, context: Context) -> Lowered | None:
    """`qkv[0]`, `qkv[1]` and `qkv[2]`, or `qkv.unbind(0)`, become a Split on four axes."""
    if not _splits_heads(step):
        return None
    if step.op == "Gather":
        index = step.inputs[1]
        return Lowered([step], [like(step)], refusals=[]) if index.is_constant and not index.rank else None
    squeezes = [part.only_consumer for part in step.outputs]
    parts = [each for each in squeezes if each and each.op == "Squeeze" and each.output.rank == 4]
    if len(parts) < len(squeezes):
        return None
    picks = [
        like(step, "Gather", [step.inputs[0], constant(step, [index])], part.outputs, {"axis": 0})
        for index, part in enumerate(parts)
    ]
    return Lowered([step, *parts], picks, refusals=[])


@lowering("rknn-window-mask", roots=["Add"])
def add_mask_in_place(add: Node, context: Context) -> Lowered | None:
    """Swin gives the scores a fifth axis only to add a mask to them, which becomes part of the attention."""
    widen, restore = add.inputs[0].made_by("Reshape"), next_node(add, "Reshape")
    if not (widen and restore and widen.output.only_consumer and add.inputs[1].is_constant):
        return None
    scores = widen.inputs[0]
    if add.output.rank != 5 or scores.dims != restore.output.dims or not next_node(restore, "Softmax"):
        return None
    return Lowered(
        [add, widen, restore],
        [like(add, inputs=[scores, add.inputs[1]], outputs=restore.outputs)],
        refusals=[],
    )


@lowering("rknn-attention", roots=["Softmax"])
def fuse_attention(softmax: Node, context: Context) -> Lowered | None:
    """Between two products it is part of one layer, with no limit on the tokens, if the chip has it."""
    scores = softmax.inputs[0]
    while step := scores.made_by("Add", "Div", "Mul"):
        scores = step.inputs[0]
    first, second = scores.made_by("MatMul"), next_node(softmax, "MatMul")
    if not (first and second) or scores.rank > 4:
        return None
    if scores.rank == 4 and any(tensor.is_constant for tensor in (*first.inputs, *second.inputs)):
        note = (
            f"{context.profile.name} fails on attention whose queries, keys or values are constants, "
            "as in the first layer of DETR's decoder: its importer raises ValueError"
        )
        return Lowered([softmax], [like(softmax)], refusals=[context.refusal(softmax, note, fails=True)])
    if any(each.kind != "limit" for each in context.support.refusals(softmax)):
        return None
    return Lowered([softmax], [like(softmax)], refusals=[])
