"""Normalisations in reductions and elementwise operators."""

import math

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.term import FLOAT16_MAX, Term, is_needed, where
from graphfit.rulebook.normalizations._moments import (
    SQUARABLE,
    epsilon_of,
    over_root_mean_square,
    scaled_down,
    trailing_axes,
    with_affine,
)

MEAN_VARIANCE_EPSILON = 1e-9


@rule("decompose-layer-norm", root="LayerNormalization", cures_only=True)
def decompose_layer_norm(node: Node, build: Builder) -> Proposal:
    """Write LayerNormalization, with its optional mean and deviation outputs, in primitives.

    The square of a deviation above 256 overflows float16. So where the target has Abs and ReduceMax, the
    deviations are first divided by the largest of them, which cancels out of the result.
    """
    x, axes = Term.of(node, build), trailing_axes(node)
    mean = x.reduce("ReduceMean", axes)
    normal, deviation = over_root_mean_square(x - mean, axes, epsilon_of(node))
    results = (with_affine(normal, node.inputs[1], node.input(2)), mean, 1 / deviation)
    pairs = zip(node.outputs, results, strict=False)
    return Replace({old: new.cast(old.dtype).tensor for old, new in pairs if is_needed(old)})


@rule("decompose-rms-norm", root=("RMSNormalization", "SimplifiedLayerNormalization"), cures_only=True)
def decompose_rms_norm(node: Node, build: Builder) -> Proposal:
    """Write RMSNormalization in primitives, guarded as in `decompose-layer-norm`."""
    normal, _ = over_root_mean_square(Term.of(node, build), trailing_axes(node), epsilon_of(node))
    return (normal.cast(node.output.dtype) * node.inputs[1]).tensor


@rule("decompose-instance-norm", root="InstanceNormalization", cures_only=True)
def decompose_instance_norm(node: Node, build: Builder) -> Proposal:
    """Write InstanceNormalization in primitives, guarded as in `decompose-layer-norm`."""
    x = Term.of(node, build)
    axes = range(2, x.rank)
    normal, _ = over_root_mean_square(x - x.reduce("ReduceMean", axes), axes, epsilon_of(node))
    scale, bias = (Term(build, t).reshape([t.size] + [1] * len(axes)) for t in node.inputs[1:])
    return with_affine(normal, scale, bias).tensor


@rule("decompose-mean-variance-norm", root="MeanVarianceNormalization", cures_only=True)
def decompose_mean_variance_norm(node: Node, build: Builder) -> Proposal:
    """Write MeanVarianceNormalization as (x - mean) / (deviation + 1e-9)."""
    x, axes = Term.of(node, build), node.attrs["axes"]
    scaled, peak = scaled_down(x - x.reduce("ReduceMean", axes), axes)
    margin = MEAN_VARIANCE_EPSILON if peak is None else MEAN_VARIANCE_EPSILON / peak
    return (scaled / ((scaled * scaled).reduce("ReduceMean", axes).op("Sqrt") + margin)).tensor


@rule("decompose-lp-norm", root="LpNormalization", cures_only=True, min_opset=9)
def decompose_lp_norm(node: Node, build: Builder) -> Proposal:
    """Write LpNormalization as x over its L1 or L2 norm. A vector of zeros stays zeros.

    In float16 the norm could overflow, so x is first divided by its largest magnitude.
    """
    x, axes, p = Term.of(node, build), [node.attrs["axis"] % node.inputs[0].rank], node.attrs["p"]
    if build.arithmetic.narrows(x.tensor):
        room = min(FLOAT16_MAX, build.ceiling_for("Div") ** p) / x.tensor.dim(axes[0])
        to = min(1.0, 2.0 ** math.floor(math.log2(room) / p))
        x, _ = scaled_down(x, axes, to=to, unscaled_up_to=room ** (1 / p))
    norm = x.reduce("ReduceL1" if p == 1 else "ReduceL2", axes)
    return (x / where(norm.op("Greater", 0), norm, 1)).tensor


@rule("decompose-training-batch-norm", root="BatchNormalization", cures_only=True)
def decompose_training_batch_norm(node: Node, build: Builder) -> Proposal:
    """Write a BatchNormalization that was exported in training mode with the batch's own statistics.

    The running mean and variance that it returns are computed too. All inputs must have one type.
    """
    if not node.attrs.get("training_mode"):
        return None
    if len({tensor.dtype for tensor in node.inputs}) > 1:
        return Skip("its inputs have different types")
    x, scale, bias, old_mean, old_variance = (Term(build, tensor) for tensor in node.inputs)
    axes, momentum = [0, *range(2, x.rank)], node.attrs["momentum"]
    mean = x.reduce("ReduceMean", axes)
    centred = x - mean
    normal, _ = over_root_mean_square(centred, axes, epsilon_of(node))
    if any(map(is_needed, node.outputs[2:])):
        centred.needs(SQUARABLE)
    variance = (centred * centred).reduce("ReduceMean", axes)
    results = [with_affine(normal, scale.reshape(mean.dims), bias.reshape(mean.dims))]
    for old, new in ((old_mean, mean), (old_variance, variance)):
        results.append(old * momentum + new.reshape(old.dims) * (1 - momentum))
    return Replace({old: new.tensor for old, new in zip(node.outputs, results, strict=False) if old})
