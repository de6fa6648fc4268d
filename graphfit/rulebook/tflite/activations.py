"""Activations: fused, on their own, or idle."""

import numpy as np

from graphfit.formats.tflite.evaluate import ACTIVATION_RANGES, real_values
from graphfit.formats.tflite.operators import ACTIVATION
from graphfit.graph import Node
from graphfit.graph.views import keeps_scale
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rulebook.tflite._declare import approximate, cure, exact

FUSABLE = ("RELU", "RELU6", "RELU_N1_TO_1")
HOSTS = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "ADD", "SUB", "MUL", "DIV"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D"),
)


def _host(node: Node) -> Node | None:
    data = node.inputs[0]
    host = data.made_by(*HOSTS) if data.only_consumer else None
    return host if host and host.attrs[ACTIVATION] == "NONE" and not host.is_constant else None


@exact("tflite-fuse-activation", root=FUSABLE)
def fuse_activation(node: Node, build: Builder) -> Proposal:
    """Fuse RELU, RELU6 or RELU_N1_TO_1 into the convolution, pool or arithmetic operator before it.

    On integers it needs the same scale on both sides, since it would otherwise save one rounding.
    """
    if (host := _host(node)) is None:
        return None
    if not keeps_scale(node):
        return Skip("it also changes the scale")
    return build.again(host, *host.inputs, like=node.output, fused_activation_function=node.op)


@approximate("tflite-fuse-rescaling", root=(*FUSABLE, "QUANTIZE"), cures_only=False)
def fuse_rescaling(node: Node, build: Builder) -> Proposal:
    """Let a quantised operator give the scale, and activation, of the QUANTIZE or RELU after it.

    That saves one rounding, so results change slightly. Pools cannot change their scale and are left alone.
    """
    data = node.inputs[0]
    if not data.quantization or data.dtype != node.output.dtype or keeps_scale(node):
        return None
    host = _host(node)
    if host is None or "POOL" in host.op:
        return None
    activation = "NONE" if node.op == "QUANTIZE" else node.op
    return build.again(host, *host.inputs, like=node.output, fused_activation_function=activation)


@cure("tflite-unfuse-activation", root=HOSTS)
def unfuse_activation(node: Node, build: Builder) -> Proposal:
    """Give a fused RELU, RELU6 or RELU_N1_TO_1 an operator of its own."""
    activation = node.attrs[ACTIVATION]
    if activation not in FUSABLE or not (node.output.is_float or node.output.quantization):
        return None
    plain = build.again(node, *node.inputs, like=node.output, fused_activation_function="NONE")
    return build.op(activation, plain, like=node.output)


@exact("tflite-drop-idle-clamp", root=("MAXIMUM", "MINIMUM", *FUSABLE, "RELU_0_TO_1"))
def drop_idle_clamp(node: Node, build: Builder) -> Proposal:
    """Drop a RELU, or a MAXIMUM or MINIMUM with a constant, that no value of its quantised input can reach.

    A quantiser fits the range to the clamp's result, so the conversion to integers has clamped already.
    """
    data, *bound = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    if data.quantization is None or data.shape != node.output.shape or not keeps_scale(node, node.inputs):
        return None
    limits = np.iinfo(data.type_name)
    if bound:
        idle = limits.min if node.op == "MAXIMUM" else limits.max
        return data if bound[0].scalar() == idle and (bound[0].size == 1 or data.is_static) else None
    ends = real_values(build.constant([limits.min, limits.max], data.dtype, data.quantization))
    low, high = ACTIVATION_RANGES[node.op]
    return data if low <= ends[0] and ends[1] <= high else None
