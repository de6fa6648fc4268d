"""LiteRT applies a delegate that wants static shapes only if it can size every tensor beforehand."""

from __future__ import annotations

from graphfit.formats.tflite.operators import REDUCERS, RESIZES
from graphfit.graph import Node, Tensor
from graphfit.simulate.lowerings import Context, Lowered, lowering
from graphfit.simulate.lowerings.litert import decided

_SIZED_BY = {
    ("RESHAPE", "BROADCAST_TO", "SCATTER_ND"): ("shape",),
    (*REDUCERS, "ARG_MAX", "ARG_MIN", "EXPAND_DIMS", "SPLIT"): ("axis",),
    ("PAD", "PADV2", "MIRROR_PAD"): ("paddings",),
    RESIZES: ("size",),
    ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"): ("output_shape",),
    ("SLICE",): ("begin", "size"),
    ("STRIDED_SLICE",): ("begin", "end", "strides"),
    ("SPLIT_V",): ("size_splits", "axis"),
    ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"): ("block_shape", "paddings", "crops"),
    ("RANGE",): ("start", "limit", "delta"),
    ("TRANSPOSE",): ("perm",),
    ("TILE",): ("multiples",),
    ("FILL",): ("dims",),
    ("TOPK_V2",): ("k",),
    ("ONE_HOT",): ("depth",),
}
# The inputs whose values decide the size of the output.
SIZED_BY = {op: names for ops, names in _SIZED_BY.items() for op in ops}
# Their kernels compute the result while the graph is prepared, if they can. PACK is not among them.
PREPARED = (
    *REDUCERS,
    "BROADCAST_ARGS",
    "CONCATENATION",
    "GATHER",
    "MUL",
    "RANGE",
    "RESHAPE",
    "STRIDED_SLICE",
    "TILE",
)
# These wait for the run unless the file itself holds the values.
NEED_STORED = ("TRANSPOSE_CONV",)


@lowering("dynamic-tensors", roots=list(SIZED_BY))
def dynamic_tensors(node: Node, context: Context) -> Lowered | None:
    """A size known only at run time stops the load. Short SHAPE chains are worked out, but not with PACK."""
    settings = {name: node.input(name) for name in SIZED_BY[node.op]}
    computed = {name: tensor for name, tensor in settings.items() if tensor and not tensor.is_stored}
    if not computed:
        return None
    target = context.profile.name
    # SLICE's kernel trusts a shape that the file states in full.
    is_stated = node.op == "SLICE" and node.output.is_static and node.output.rank > 0
    for name, tensor in () if is_stated else computed.items():
        if node.op in NEED_STORED or not _is_prepared(tensor):
            note = f"its {name} is computed at run time, and {target} refuses a graph with a dynamic tensor"
            return decided(node, [context.refusal(node, f"{node.op}: {note}", fails=True)])
    # The graph loads. What the profile knows to fail is a setting that is fed, which this is not.
    refusals = context.support.refusals(node)
    if any(refusal.effect == "fail" for refusal in refusals):
        note = f"{node.op}: its {next(iter(computed))} is not stored; {target} needs a constant there"
        return decided(node, [context.refusal(node, note)])
    return None


def _is_prepared(tensor: Tensor) -> bool:
    pending, seen = [tensor], {tensor}
    while pending:
        each = pending.pop()
        maker = each.producer
        if each.is_stored or (maker and maker.op in ("SHAPE", "RANK")):
            continue
        if maker is None or maker.op not in PREPARED:
            return False
        pending += [source for source in maker.inputs if source and source not in seen]
        seen.update(maker.inputs)
    return True
