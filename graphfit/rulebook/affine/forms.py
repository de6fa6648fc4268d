"""Scales and shifts that no layer takes in: merged, or spelled another way."""

import math

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rulebook.affine._shared import Affine, narrowed
from graphfit.rulebook.affine._steps import (
    LONGEST_CHAIN,
    STEPS,
    ends_fused_pattern,
    is_inference,
    per_channel,
    step_of,
)


def _multiply_and_add(build: Builder, data: Tensor, affine: Affine) -> Tensor | Skip:
    scale, shift = narrowed(affine.scale, data.dtype), narrowed(affine.shift, data.dtype)
    if scale is None or shift is None or not np.allclose(scale, affine.scale, rtol=2e-3, atol=0):
        return Skip(f"the merged scale and shift of {data.name} do not fit in {data.type_name}")
    scaled = build.op("Mul", data, scale) if affine.scales else data
    return build.op("Add", scaled, shift) if affine.shifts else scaled


@rule("merge-affine-steps", root=STEPS)
def merge_affine_steps(last: Node, build: Builder) -> Proposal:
    """Merge a chain of constant Mul, Div, Add, Sub, Neg and BatchNorm into at most one Mul and one Add.

    (x * a + b) * c + d is x * (a c) + (b c + d).

    It does not apply to integers, where a value in between is read elsewhere, where the constants would
    grow or leave their type's range, or where a shift is so large that the order of rounding matters, as
    in (x + 2^23) - 2^23.
    """
    step = step_of(last)
    if step is None:
        return None
    (data, affine), count = step, 1
    while count < LONGEST_CHAIN and data.only_consumer and (step := step_of(data.producer)):
        parts = (affine.scale, affine.shift, step[1].scale, step[1].shift)
        if math.prod(np.broadcast_shapes(*(part.shape for part in parts))) > max(p.size for p in parts):
            break
        data, affine, count = step[0], step[1].then(affine), count + 1
    if count < 2 or count <= affine.scales + affine.shifts or ends_fused_pattern(data):
        return None
    if affine.may_cancel(data.type_name):
        return Skip(f"a shift before {last.output.name} is too large to move in {data.type_name}")
    return _multiply_and_add(build, data, affine)


@rule("batch-norm-to-mul-add", root="BatchNormalization", cures_only=True)
def batch_norm_to_mul_add(norm: Node, build: Builder) -> Proposal:
    """Spell out a BatchNorm as Mul and Add.

    With s = gain / sqrt(variance + epsilon), it is x * s + (bias - mean * s). Where the mean is large
    enough to cancel, or the statistics are only known at run time, it is (x - mean) * s + bias.

    It does not apply in training mode.
    """
    data = norm.inputs[0]
    if not is_inference(norm) or data.rank < 2 or any(t.dtype != data.dtype for t in norm.inputs):
        return None
    step = step_of(norm)
    if step and not step[1].may_cancel(data.type_name):
        return _multiply_and_add(build, *step)
    shape = [data.dim(1)] + [1] * (data.rank - 2)
    gain, bias, mean, variance = (build.reshape(tensor, shape) for tensor in norm.inputs[1:])
    spread = build.op("Sqrt", build.op("Add", variance, norm.attrs.get("epsilon", 1e-5)))
    return build.op("Add", build.op("Mul", build.op("Sub", data, mean), build.op("Div", gain, spread)), bias)


@rule("affine-to-depthwise-conv", root=STEPS, cures_only=True)
def affine_to_depthwise_conv(node: Node, build: Builder) -> Proposal:
    """Compute a per-channel scale or shift of an NCHW image with a 1x1 depthwise Conv.

    The scales are its weights and the shifts its bias. Unlike a fold, this is right before any padding.

    It does not apply to other ranks, or where a constant varies along another axis than the channels.
    """
    step = step_of(node)
    if step is None or step[0].rank != 4 or step[0].type_name == "float64":
        return None
    data, affine = step[0], per_channel(step[1], step[0], 1)
    if affine is None or (affine.scales and affine.may_cancel(data.type_name)):
        return None
    scale, shift = narrowed(affine.scale, data.dtype), narrowed(affine.shift, data.dtype)
    if scale is None or shift is None:
        return None
    return build.op("Conv", data, scale.reshape(-1, 1, 1, 1), shift, group=len(scale), kernel_shape=[1, 1])
