"""Where the QNN provider's verdict on a node, or its result, depends on the nodes around it."""

from __future__ import annotations

import math

import numpy as np

from graphfit.graph import Node
from graphfit.numerics.half import FLOAT16_MAX
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import Context, Lowered, like, lowering
from graphfit.targets.qualcomm.facts import is_channels_last

SIXTH = float(np.float32(1 / 6))
EPSILON = float(np.finfo(np.float32).eps)
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


@lowering("qnn-hard-swish", roots=["Mul"])
def flag_swapped_hard_swish(product: Node, context: Context) -> Lowered | None:
    """The provider fuses x * HardSigmoid(x) to HardSwish, and is right only if the gate comes first."""
    x, gated = product.inputs
    gate = gated.made_by("HardSigmoid")
    if gate is None or gate.inputs[0] is not x or gated.only_consumer is not product:
        return None
    if abs(gate.attrs["alpha"] - SIXTH) > EPSILON * SIXTH or gate.attrs["beta"] != 0.5:
        return None
    if context.support.refusals(gate) or context.support.refusals(product):
        return None
    note = f"{context.profile.name} computes x * HardSigmoid(x) wrongly, unless the gate comes first"
    wrong = Refusal("runtime", context.profile.name, product.op, "wrong", note=note)
    return Lowered([product], [like(product)], miscomputation=wrong)


@lowering("qnn-reshaped-product", roots=["MatMul"])
def flag_reshaped_product(product: Node, context: Context) -> Lowered | None:
    """The compiler drops Reshapes around a product with weights if they undo each other on the leading axes.

    It does not ask whether the first changes the rows that are multiplied. A Gemm is spared.
    """
    rows, weights = product.inputs
    before, after = rows.made_by(*RESHAPES), product.output.only_consumer
    if before is None or after is None or after.op not in RESHAPES or not weights.is_constant:
        return None
    while earlier := before.inputs[0].made_by(*RESHAPES):
        before = earlier
    while (later := after.output.only_consumer) and later.op in RESHAPES:
        after = later
    source, result = before.inputs[0], after.output
    if weights.rank != 2 or max(source.rank, result.rank) > 4 or source.dims[-1:] == rows.dims[-1:]:
        return None
    is_stacked = math.prod(source.dims[:-2]) * math.prod(rows.dims[:-2]) > 1
    if not is_stacked or (1, 1, 1, 1, *source.dims)[-4:-1] != (1, 1, 1, 1, *result.dims)[-4:-1]:
        return None
    note = (
        f"{context.profile.name} computes a MatMul wrongly between a Reshape that changes the last axis and "
        "one that restores the others (seen on the HTP emulator)"
    )
    wrong = Refusal("runtime", context.profile.name, product.op, "wrong", note=note)
    return Lowered([product], [like(product)], miscomputation=wrong)


@lowering("qnn-scaled-shift", roots=["Add"])
def flag_scaled_shift(shift: Node, context: Context) -> Lowered | None:
    """The compiler computes (x + a) * b as x * b + a * b, whether or not a * b fits. A Sub is spared."""
    product = shift.output.only_consumer
    if product is None or product.op != "Mul" or not shift.output.is_float:
        return None
    constants = [tensor for node in (shift, product) for tensor in node.inputs if tensor.is_constant]
    if (
        len(constants) != 2
        or math.prod(float(abs(each.array()).max(initial=0)) for each in constants) <= FLOAT16_MAX
    ):
        return None
    note = (
        f"{context.profile.name} multiplies the constants of an Add and the Mul after it, and their product "
        "overflows float16 (seen on the HTP emulator)"
    )
    wrong = Refusal("runtime", context.profile.name, shift.op, "wrong", note=note)
    return Lowered([shift], [like(shift)], miscomputation=wrong)


@lowering("qnn-scaled-softmax", roots=["Mul"])
def flag_scaled_softmax(product: Node, context: Context) -> Lowered | None:
    """The provider makes one factor the Softmax's own. It must be positive, and the axis last."""
    softmax, (data, scale) = product.output.only_consumer, sorted(product.inputs, key=lambda t: t.is_constant)
    if softmax is None or softmax.op != "Softmax" or not scale.is_constant or scale.size != 1:
        return None
    if context.support.refusals(context.seen(softmax)):
        return None
    name, last = context.profile.name, 1 if is_channels_last(data) else data.rank - 1
    is_transposed = context.seen(softmax) is not softmax
    if is_transposed or softmax.attrs["axis"] % data.rank != last:
        note = f"{name} fails to compile a Mul by one number ahead of a Softmax along an inner axis"
        return Lowered([product], [like(product)], refusals=[context.refusal(product, note, fails=True)])
    if scale.scalar() >= 0:
        return None
    note = f"{name} computes a Softmax wrongly after a Mul by a negative number (seen on the HTP emulator)"
    return Lowered(
        [product], [like(product)], miscomputation=Refusal("runtime", name, "Mul", "wrong", note=note)
    )


@lowering("qnn-if", roots=["If"])
def refuse_if_with_outside_reads(branch: Node, context: Context) -> Lowered | None:
    """Its branches may read only the model's inputs and what the provider itself computes."""
    for tensor in branch.reads()[len(branch.inputs) :] if not context.support.refusals(branch) else ():
        source = tensor.producer
        if tensor.is_constant or (source and context.support.refusals(context.seen(source))):
            note = f"a branch of the If reads {tensor.name}, which {context.profile.name} does not compute"
            return Lowered([branch], [like(branch)], refusals=[context.refusal(branch, note)])
    return None
