"""Remove requantisation that changes nothing, and add it where an operator needs equal scales."""

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE, parameters
from graphfit.rewrite import Builder, Proposal, rule

# Each element of the result is an element of the input, chosen by position or by size.
SELECTS_FROM_FIRST = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather", "Expand", "Tile"),
    *("DepthToSpace", "SpaceToDepth", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"),
)
SELECTS_FROM_ALL = ("Concat", "Max", "Min")
EXACT_IN_FLOAT32 = ("int8", "uint8", "int16", "uint16")


@rule("drop-requantization", root=QUANTIZE)
def drop_requantization(quantize: Node, build: Builder) -> Proposal:
    """Drop a DequantizeLinear and QuantizeLinear in a row that have the same type, scale and zero point.

    Every 8-bit and 16-bit value survives the trip through float32, so the pair returns what it was given.
    """
    dequantize = quantize.inputs[0].made_by(*DEQUANTIZE)
    if dequantize is None or dequantize.output.type_name != "float32":
        return None
    before, after = parameters(dequantize), parameters(quantize)
    if not before.is_per_tensor or not before.is_same(after) or before.dtype.name not in EXACT_IN_FLOAT32:
        return None
    return dequantize.inputs[0] if 1e-30 < before.scale.item() < 1e30 else None


@rule("match-scales", root=SELECTS_FROM_FIRST + SELECTS_FROM_ALL, cures_only=True)
def match_scales(node: Node, build: Builder) -> Proposal:
    """Requantise the inputs of a Concat, a Reshape, a MaxPool or the like to the scale of its output.

    Many accelerators only copy or compare bytes in these operators, and refuse them when the scales differ.
    Rounding keeps the order of values, so rounding before the selection gives what rounding after it gave.
    """
    quantize = node.output.only_consumer
    if quantize is None or quantize.op not in QUANTIZE or any(node.outputs[1:]):
        return None
    wanted = parameters(quantize)
    if not wanted.is_per_tensor or wanted.scale.item() <= 0 or wanted.dtype.name not in EXACT_IN_FLOAT32:
        return None
    count = len(node.inputs) if node.op in SELECTS_FROM_ALL else 1
    sources = [tensor.made_by(*DEQUANTIZE) for tensor in node.inputs[:count]]
    differing = [source for source in sources if source and not parameters(source).is_same(wanted)]
    if None in sources or not differing:
        return None

    def requantized(source: Node) -> Tensor:
        stored = build.again(quantize, source.output, *quantize.inputs[1:])
        dequantize = quantize.op.replace("Quantize", "Dequantize")
        return build.op(dequantize, stored, quantize.inputs[1], np.asarray(wanted.zero_point))

    changed = {source.output: requantized(source) for source in dict.fromkeys(differing)}
    return build.again(node, *(changed.get(tensor, tensor) for tensor in node.inputs))
