"""Move between signed and unsigned storage. Values and zero point shift together, so no result changes."""

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE, WEIGHTED, along_axis, is_weight, parameters
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule

OPPOSITES = {"int8": "uint8", "uint8": "int8", "int16": "uint16", "uint16": "int16"}
SIGNED, UNSIGNED = ("int8", "int16"), ("uint8", "uint16")


@rule("signed-to-unsigned", root=DEQUANTIZE)
def signed_to_unsigned(dequantize: Node, build: Builder) -> Proposal:
    """Store every int8 or int16 tensor of a QDQ graph, weights included, as uint8 or uint16.

    Adding 128 (or 32768) to both the stored values and the zero point leaves every real value, and the
    points at which it saturates, as they were. The whole graph changes at once, since an operator is rarely
    accepted with mixed types. A quantised input or output of the model keeps its type.
    """
    return _flip_graph(dequantize, build, SIGNED, with_weights=True)


@rule("unsigned-to-signed", root=DEQUANTIZE)
def unsigned_to_signed(dequantize: Node, build: Builder) -> Proposal:
    """Store every uint8 or uint16 tensor of a QDQ graph, weights included, as int8 or int16.

    The reverse of `signed-to-unsigned`, and as exact. A zero point of 128 becomes 0, so a symmetric uint8
    scheme becomes the symmetric int8 one.
    """
    return _flip_graph(dequantize, build, UNSIGNED, with_weights=True)


@rule("activations-to-unsigned", root=DEQUANTIZE)
def activations_to_unsigned(dequantize: Node, build: Builder) -> Proposal:
    """Store the activations of a QDQ graph as unsigned integers, and leave the weights signed.

    As `signed-to-unsigned`, for targets that want uint8 activations beside symmetric int8 weights.
    """
    return _flip_graph(dequantize, build, SIGNED, with_weights=False)


@rule("activations-to-signed", root=DEQUANTIZE)
def activations_to_signed(dequantize: Node, build: Builder) -> Proposal:
    """Store the activations of a QDQ graph as signed integers, and leave the weights as they are.

    As `unsigned-to-signed`, but the weights of convolutions and matrix products keep their type.
    """
    return _flip_graph(dequantize, build, UNSIGNED, with_weights=False)


@rule("flip-weight-signedness", root=DEQUANTIZE, cures_only=True)
def flip_weight_signedness(dequantize: Node, build: Builder) -> Proposal:
    """Store one layer's int8 weights as uint8, or its uint8 weights as int8.

    The values and the zero point shift by the same amount, so the real weights are the same.
    """
    return _flip(dequantize, build, {}) if is_weight(dequantize) and _can_flip(dequantize) else None


@rule("center-weights", root=DEQUANTIZE, cures_only=True)
def center_weights(dequantize: Node, build: Builder) -> Proposal:
    """Turn 8-bit weights with a zero point into symmetric int8 weights, where every value still fits.

    The zero point is subtracted from the stored values. Weights that use their whole range around another
    zero point do not fit, and have to be quantised again.
    """
    weights = dequantize.inputs[0]
    if not is_weight(dequantize) or weights.type_name not in ("int8", "uint8"):
        return None
    zero_point = parameters(dequantize).zero_point
    if weights.type_name == "int8" and not zero_point.any():
        return None
    centered = weights.array().astype(np.int16) - along_axis(zero_point, dequantize)
    if centered.size and (centered.min() < -128 or centered.max() > 127):
        return Skip(f"{weights.name} spans more than int8 around its zero point")
    zeros = np.zeros(zero_point.shape, np.int8)
    return build.again(dequantize, centered.astype(np.int8), dequantize.inputs[1], zeros)


def _flip_graph(root: Node, build: Builder, types: tuple[str, ...], with_weights: bool) -> Proposal:
    def is_chosen(node: Node) -> bool:
        return _can_flip(node) and node.inputs[0].type_name in types and (with_weights or not is_weight(node))

    def is_activation(node: Node) -> bool:
        return is_chosen(node) and not node.inputs[0].is_constant

    # Proposed at the file's first activation only: from any other node it would be the same proposal.
    if root.source is None or not is_activation(root):
        return None
    if next(filter(is_activation, root.graph.members)) is not root:
        return None
    nodes = list(filter(is_chosen, root.graph.members))
    # So large a proposal is costly to judge, and a wrong type has most layers or conversions refused.
    readers = list({reader: None for node in nodes for reader in node.output.consumers})
    layers = [reader for reader in readers if reader.op in WEIGHTED] or readers
    if all(2 * sum(map(build.accepted, group)) > len(group) for group in (layers, nodes)):
        return None
    flipped: dict[Tensor, Tensor] = {}
    return Replace({node.output: _flip(node, build, flipped) for node in nodes})


def _can_flip(node: Node) -> bool:
    if node.op not in DEQUANTIZE or node.inputs[0].type_name not in OPPOSITES:
        return False
    quantize = node.inputs[0].made_by(*QUANTIZE)
    settings = node.inputs[1:] + (quantize.inputs[1:] if quantize else node.inputs[:1])
    return all(tensor.is_constant for tensor in settings if tensor)


def _flip(dequantize: Node, build: Builder, flipped: dict[Tensor, Tensor]) -> Tensor:
    stored = dequantize.inputs[0]
    if stored not in flipped:
        if quantize := stored.made_by(*QUANTIZE):
            zero_point = _shifted(parameters(quantize).zero_point)
            flipped[stored] = build.again(quantize, *quantize.inputs[:2], zero_point, output_dtype=None)
        else:
            flipped[stored] = build.constant(_shifted(stored.array()))
    zero_point = _shifted(parameters(dequantize).zero_point)
    return build.again(dequantize, flipped[stored], dequantize.inputs[1], zero_point)


def _shifted(values: Array) -> Array:
    opposite = np.dtype(OPPOSITES[values.dtype.name])
    return np.asarray(values.astype(np.int32) + np.iinfo(opposite).min - np.iinfo(values.dtype).min, opposite)
