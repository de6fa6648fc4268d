"""One normalisation as another, on a reshaped tensor. The target's own kernel then keeps the statistics."""

import math

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Replace, rule
from graphfit.rewrite.term import Term, is_needed
from graphfit.rulebook.normalizations._moments import epsilon_of, trailing_axes, with_affine


@rule("normalize-last-axis", root=("LayerNormalization", "RMSNormalization"), cures_only=True)
def normalize_last_axis(node: Node, build: Builder) -> Proposal:
    """Run a LayerNormalization or RMSNormalization on the last of three axes, with one output.

    The normalised axes are merged into one, and so are those before them. A scale or bias that is computed
    at run time, or varies along the leading axes, is applied afterwards. A node whose statistics are
    read is left to `decompose-layer-norm`.
    """
    if any(map(is_needed, node.outputs[1:])) or node.output.dtype != node.inputs[0].dtype:
        return None
    x, first = Term.of(node, build), trailing_axes(node)[0]
    width, weights = math.prod(x.dims[first:]), [tensor for tensor in node.inputs[1:] if tensor]
    rows = x.reshape([1, math.prod(x.dims[:first]), width])
    inside = all(tensor.is_constant and tensor.rank <= x.rank - first for tensor in weights)
    if inside:
        operands = [np.broadcast_to(tensor.array(), x.dims[first:]).ravel() for tensor in weights]
        unchanged = rows.tensor is x.tensor and first == 2 and len(node.outputs) == 1
        if unchanged and all(tensor.dims == (width,) for tensor in weights):
            return None
    else:
        operands = [np.ones(width)]
    normal = rows.op(node.op, *operands, **{**node.attrs, "axis": -1}).reshape(x.dims)
    result = normal if inside else with_affine(normal, node.inputs[1], node.input(2))
    return Replace({node.output: result.tensor})


@rule("layer-norm-to-instance-norm", root="LayerNormalization", cures_only=True)
def layer_norm_to_instance_norm(node: Node, build: Builder) -> Proposal:
    """Run a LayerNormalization as an InstanceNormalization that takes each row for a channel."""
    if any(map(is_needed, node.outputs[1:])):
        return None
    x = Term.of(node, build)
    normal = _standardize_rows(x, math.prod(x.dims[: trailing_axes(node)[0]]), epsilon_of(node))
    return Replace({node.output: with_affine(normal, node.inputs[1], node.input(2)).tensor})


@rule("group-norm-to-instance-norm", root="GroupNormalization", cures_only=True)
def group_norm_to_instance_norm(node: Node, build: Builder) -> Proposal:
    """Run a GroupNormalization as an InstanceNormalization that takes each group for a channel.

    The scale and bias follow, one for each channel, or in opset 18 one for each group.
    """
    x, groups = Term.of(node, build), node.attrs["num_groups"]
    normal = _standardize_rows(x, x.dims[0] * groups, epsilon_of(node))
    scale, bias = (_per_channel(Term(build, tensor), x) for tensor in node.inputs[1:])
    return with_affine(normal, scale, bias).tensor


@rule("instance-norm-to-layer-norm", root="InstanceNormalization", cures_only=True, min_opset=17)
def instance_norm_to_layer_norm(node: Node, build: Builder) -> Proposal:
    """Run an InstanceNormalization as a LayerNormalization over the merged spatial axes."""
    x = Term.of(node, build)
    width = math.prod(x.dims[2:])
    rows = x.reshape([*x.dims[:2], width])
    normal = rows.op("LayerNormalization", np.ones(width), axis=-1, epsilon=epsilon_of(node))
    scale, bias = (_per_channel(Term(build, tensor), x) for tensor in node.inputs[1:])
    return with_affine(normal.reshape(x.dims), scale, bias).tensor


def _standardize_rows(x: Term, rows: int, epsilon: float) -> Term:
    image = x.reshape([1, rows, 1, x.tensor.size // max(rows, 1)])
    return image.op("InstanceNormalization", np.ones(rows), np.zeros(rows), epsilon=epsilon).reshape(x.dims)


def _per_channel(weights: Term, x: Term) -> Term:
    count, channels = weights.tensor.size, x.dims[1]
    if count != channels:
        weights = weights.gather(0, np.arange(channels) // (channels // count))
    return weights.reshape([channels] + [1] * (x.rank - 2))
