"""Move between signed and unsigned storage. Values and zero point shift together, so no result changes."""

import numpy as np

from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE, WEIGHTED, along_axis, is_weight, parameters
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.builder import Operand
from graphfit.rulebook.quantization.qoperator_to_qdq import integer_operands
from graphfit.rulebook.quantization.requantization import SELECTS_FROM_FIRST

OPPOSITES = {"int8": "uint8", "uint8": "int8", "int16": "uint16", "uint16": "int16"}
SIGNED, UNSIGNED = ("int8", "int16"), ("uint8", "uint16")


@rule("signed-to-unsigned", root=DEQUANTIZE)
def signed_to_unsigned(dequantize: Node, build: Builder) -> Proposal:
    """Store every int8 or int16 tensor of a quantised graph, weights included, as uint8 or uint16.

    Adding 128 (or 32768) to both the stored values and the zero point leaves every real value, and the
    points at which it saturates, as they were. The whole graph changes at once, since an operator is rarely
    accepted with mixed types. That covers QDQ groups, and QLinearConv and its family. A quantised input or
    output of the model keeps its type.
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
    if not is_weight(dequantize) or dequantize.inputs[0].type_name not in OPPOSITES:
        return None
    return _flip(dequantize, build, {}, with_weights=True)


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
    if root.source is None or root.inputs[0].is_constant or root.inputs[0].type_name not in types:
        return None
    # Proposed at the file's first activation only: from any other node it would be the same proposal.
    readers = (
        node for node in root.graph.members if node.op in DEQUANTIZE and node.inputs[0].type_name in types
    )
    if (
        next((node for node in readers if node.inputs[0].producer and not node.inputs[0].is_constant), None)
        is not root
    ):
        return None
    makers = _makers(root, types)
    nodes = [
        node
        for node in root.graph.members
        if node.op in DEQUANTIZE
        and _reads_flippable(node, makers, types)
        and (with_weights or not is_weight(node))
    ]
    # So large a proposal is costly to judge, and a wrong type has most layers or conversions refused.
    users = list({reader: None for node in nodes for reader in node.output.consumers})
    layers = [
        node for node in (*users, *makers.values()) if node.op in WEIGHTED or integer_operands(node)
    ] or users
    if all(2 * sum(map(build.accepted, group)) > len(group) for group in (layers, nodes)):
        return None
    flipped: dict[Tensor, Tensor] = {}
    for stored, maker in makers.items():
        flipped[stored] = _flip(maker, build, flipped, with_weights)
    return Replace({node.output: _flip(node, build, flipped, True) for node in nodes})


def _operands(node: Node) -> tuple[list[tuple[int, int | None]], int | None]:
    """The positions of each integer input and of its zero point, and that of the result's zero point."""
    if node.op in QUANTIZE:
        return [], 2
    if node.op in DEQUANTIZE:
        return [(0, 2)], None
    if found := integer_operands(node):
        return [(first, first + 2) for first in found[0]], found[1]
    moved = range(len(node.inputs)) if node.op == "Concat" else range(node.op in SELECTS_FROM_FIRST)
    return [(index, None) for index in moved], None


def _reads_flippable(node: Node, makers: dict[Tensor, Node], types: tuple[str, ...]) -> bool:
    operands, result = _operands(node)
    zero_points = (node.input(index) for index in (result, *(index for _, index in operands)) if index)
    if not all(tensor.is_constant for tensor in zero_points if tensor):
        return False
    if operands and node.inputs[operands[0][0]].type_name not in types:
        return False
    return all(node.inputs[index] in makers or node.inputs[index].is_constant for index, _ in operands)


def _makers(root: Node, types: tuple[str, ...]) -> dict[Tensor, Node]:
    """The integer activations that can be computed in the opposite type from the floats on, in order."""
    makers: dict[Tensor, Node] = {}
    for node in root.graph.nodes:
        is_known = node.op in QUANTIZE or bool(_operands(node)[0])
        is_stored = is_known and len(node.outputs) == 1 and node.output.type_name in types
        if is_stored and not node.is_constant and _reads_flippable(node, makers, types):
            makers[node.output] = node
    return makers


def _flip(node: Node, build: Builder, flipped: dict[Tensor, Tensor], with_weights: bool) -> Tensor:
    """The node on flipped operands. Weights that are of the wanted type already stay."""
    operands, result = _operands(node)
    inputs: list[Operand] = [*node.inputs, None, None]

    def shift_zero_point(index: int | None, stored: Tensor) -> None:
        if index is not None:
            given = node.input(index)
            zero_point = given.array() if given else np.zeros(node.inputs[index - 1].dims, stored.dtype)
            inputs[index] = _shifted(zero_point)

    for index, zero_index in operands:
        stored = node.inputs[index]
        if stored not in flipped:
            is_weights = index > 0 and node.op.endswith(("Conv", "MatMul", "Gemm"))
            if is_weights and not with_weights and {node.output.type_name, stored.type_name} <= {*UNSIGNED}:
                raise Unknown("runtimes have no layer with signed data and unsigned weights")
            if is_weights and (not with_weights or stored.dtype != node.inputs[0].dtype):
                continue
            flipped[stored] = build.constant(_shifted(stored.array()))
        inputs[index] = flipped[stored]
        shift_zero_point(zero_index, stored)
    shift_zero_point(result, node.output)
    return build.again(node, *inputs, like=None, **{"output_dtype": None} if node.op in QUANTIZE else {})


def _shifted(values: Array) -> Array:
    opposite = np.dtype(OPPOSITES[values.dtype.name])
    return np.asarray(values.astype(np.int32) + np.iinfo(opposite).min - np.iinfo(values.dtype).min, opposite)
