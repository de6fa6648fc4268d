"""Replace per-channel quantisation by per-tensor where every channel has the same scale and zero point.

Nothing is rounded again. Channels with different scales are left alone: they have to be quantised anew.
"""

import numpy as np

from graphfit.graph import Node, Quantization, Tensor
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE, parameters
from graphfit.rewrite import Builder, Proposal, Skip, rule

TFLITE_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


@rule("per-channel-to-per-tensor", root=QUANTIZE + DEQUANTIZE + TFLITE_LAYERS, formats=("onnx", "tflite"))
def per_channel_to_per_tensor(node: Node, build: Builder) -> Proposal:
    if node.op in TFLITE_LAYERS:
        return _layer(node, build)
    linear = parameters(node)
    if linear.is_per_tensor:
        return None
    if len(np.unique(linear.scale)) != 1 or len(np.unique(linear.zero_point)) != 1:
        return Skip(f"the channels of {node.inputs[0].name} have different scales or zero points")
    scale, zero_point = (
        np.asarray(values.flat[0], values.dtype) for values in (linear.scale, linear.zero_point)
    )
    return build.again(node, node.inputs[0], scale, zero_point, axis=None, block_size=None)


def _layer(node: Node, build: Builder) -> Proposal:
    per_channel = {
        t: t.quantization for t in node.inputs if t.quantization and len(t.quantization.scales) > 1
    }
    if not per_channel:
        return None
    merged: dict[Tensor, Tensor] = {}
    for tensor, quantization in per_channel.items():
        if len(set(quantization.scales)) != 1 or len(set(quantization.zero_points)) != 1:
            return Skip(f"the channels of {tensor.name} have different scales or zero points")
        single = Quantization(quantization.scales[:1], quantization.zero_points[:1])
        merged[tensor] = build.constant(tensor.array(), quantization=single)
    return build.again(node, *(merged.get(tensor, tensor) for tensor in node.inputs), like=node.output)
