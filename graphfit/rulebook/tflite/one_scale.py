"""Round a layer's per-channel weights again, to one scale for the whole tensor.

It is for a target whose fast engine takes only such weights. Channels far smaller than the largest lose most
of their precision, so it is better to run `graphfit quantize` on the float model, where there is one.
"""

import numpy as np

from graphfit.formats.tflite.builder import scaled
from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rulebook.quantization.per_tensor import TFLITE_LAYERS
from graphfit.rulebook.tflite._declare import approximate

LARGEST_WEIGHT = 127
#: The steps that the peak of each channel must keep.
FEWEST_STEPS = 8


@approximate("tflite-weights-to-one-scale", root=TFLITE_LAYERS)
def weights_to_one_scale(node: Node, build: Builder) -> Proposal:
    weights, bias = node.inputs[1], node.input("bias")
    data = node.inputs[2 if node.op == "TRANSPOSE_CONV" else 0]
    old = weights.quantization
    if not (old and data.quantization and weights.is_stored and weights.type_name == "int8"):
        return None
    if len(old.scales) == 1 or any(old.zero_points) or (bias and not bias.is_stored):
        return None
    channels = np.moveaxis(weights.array(), old.axis, -1) * np.array(old.scales)
    peaks = np.abs(channels).reshape(-1, len(old.scales)).max(0)
    scale = float(np.float32(peaks.max() / LARGEST_WEIGHT))
    if not scale or np.any((peaks > 0) & (peaks < FEWEST_STEPS * scale)):
        return Skip(f"one scale would round away the smallest channels of {weights.name}")
    rounded = np.moveaxis(np.round(channels / scale), -1, old.axis).astype(np.int8)
    made = {weights: build.constant(np.ascontiguousarray(rounded), quantization=scaled(scale))}
    if bias:
        steps = np.round(bias.array() * np.array(old.scales) / scale)
        if np.abs(steps).max() > np.iinfo(bias.array().dtype).max:
            return None
        product = scaled(scale * data.quantization.scales[0])
        made[bias] = build.constant(steps.astype(bias.array().dtype), quantization=product)
    return build.again(node, *(made.get(tensor, tensor) for tensor in node.inputs), like=node.output)
