"""What Rockchip's importer makes of attention, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from graphfit.graph import Graph, Node
from graphfit.graph.axes import permutation
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import Context, Lowered, between, constant, like, lowering, whole_graph
from graphfit.simulate.lowerings.ort_patterns import next_node
from graphfit.simulate.plan import Plan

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


@lowering("rknn-softmax-rows", roots=["Softmax"])
def unflatten_softmax(softmax: Node, context: Context) -> Lowered | None:
    """A Softmax along the last axis moves ahead of a Reshape that only merges the other axes."""
    flatten, restore = softmax.inputs[0].made_by("Reshape"), next_node(softmax, "Reshape")
    if not (flatten and restore and flatten.output.only_consumer) or softmax.output.rank != 2:
        return None
    scores = flatten.inputs[0]
    if softmax.attrs["axis"] % 2 != 1 or scores.rank > 4 or scores.dim(-1) != softmax.output.dim(-1):
        return None
    moved = like(softmax, None, [scores], [between(scores, scores.dims)], {"axis": -1})
    return Lowered(
        [softmax, flatten, restore], [moved, like(restore, inputs=[moved.output, restore.inputs[1]])]
    )


def _products(softmax: Node) -> tuple[Node, Node] | None:
    """The products before and after the Softmax of an attention."""
    scores = softmax.inputs[0]
    while step := scores.made_by("Add", "Div", "Mul"):
        scores = step.inputs[0]
    first, second = scores.made_by("MatMul"), next_node(softmax, "MatMul")
    return (first, second) if first and second and 0 < len(scores.shape or ()) <= 4 else None


@lowering("rknn-attention", roots=["Softmax"])
def fuse_attention(softmax: Node, context: Context) -> Lowered | None:
    """Between two products it is part of one layer, with no limit on the tokens, if the chip has it."""
    if (products := _products(softmax)) is None:
        return None
    first, second = products
    operands = (*first.inputs, second.inputs[1])
    has_heads = first.output.rank == 4 and any(tensor.made_by("Transpose") for tensor in operands)
    if has_heads and any(tensor.is_constant for tensor in operands):
        note = (
            f"{context.profile.name} fails on attention whose queries, keys or values are constants, "
            "as in the first layer of DETR's decoder: its importer raises ValueError"
        )
        return Lowered([softmax], [like(softmax)], refusals=[context.refusal(softmax, note, fails=True)])
    if any(each.kind != "limit" for each in context.support.refusals(softmax)):
        return None
    return Lowered([softmax], [like(softmax)], refusals=[])


@whole_graph("rknn-shared-heads")
def repeat_shared_heads(plan: Plan, graph: Graph) -> None:
    """Keys and values that all heads share are repeated on the CPU for the fused layer."""
    for softmax in [step for step in graph.nodes if step.op == "Softmax"]:
        for product in _products(softmax) or ():
            shared, origin = product.inputs[1], plan.listed[product][0]
            heads = [each.shape[1] if each.shape and each.rank == 4 else None for each in product.inputs]
            if heads[1] == 1 and (heads[0] or 1) > 1 and shared.producer and shared.is_static:
                dims = (shared.dim(0), heads[0] or 1, *shared.dims[2:])
                step = like(product, "Expand", [shared, constant(product, dims)], [between(shared, dims)])
                plan.insert(step, origin, product.order - 1)
                plan.rewire(product, 1, step.output)
                note = f"{plan.profile.name} repeats keys and values for each head on the CPU"
                plan.verdicts[step] = [Refusal("runtime", plan.profile.name, "Expand", note=note)]
