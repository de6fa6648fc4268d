"""Compute a value once where two nodes apply the same operator to the same inputs.

Small constants count as the same if their contents are. Random operators, operators with state or
subgraphs, and those of other domains are left alone. So are ONNX's QuantizeLinear and
DequantizeLinear, of which a runtime wants one for each quantised operator.
"""

from itertools import islice

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, rule

COMPARED_ELEMENTS = 64
# A tensor that thousands of nodes read would otherwise make the search quadratic.
COMPARED_READERS = 32
KEPT_APART = ("Random", "RANDOM", "Bernoulli", "Multinomial", "MULTINOMIAL", "Dropout", "CUSTOM")
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


@rule("merge-duplicates", root="*", formats=("onnx", "tflite"))
def merge_duplicates(node: Node, _build: Builder) -> Proposal:
    data = next((tensor for tensor in node.inputs if tensor and not tensor.is_constant), None)
    if data is None or len(data.consumers) < 2 or not _is_pure(node):
        return None
    if any(output.is_output for output in node.outputs):
        return None
    for other in islice(data.consumers, COMPARED_READERS):
        if other is not node and other.op == node.op and other.graph is node.graph and _same(node, other):
            return other.outputs
    return None


def _is_pure(node: Node) -> bool:
    if node.subgraphs or "." in node.op or node.op in QUANTIZERS or node.op.startswith(KEPT_APART):
        return False
    return not node.graph.dialect.has_side_effects(node)


def _same(node: Node, other: Node) -> bool:
    def results(of: Node) -> list[object]:
        return [(bool(output), output.dtype, output.shape, output.quantization) for output in of.outputs]

    return (
        len(node.inputs) == len(other.inputs)
        and all(map(_same_input, node.inputs, other.inputs))
        and results(node) == results(other)
        and node.attrs.keys() == other.attrs.keys()
        and all(np.array_equal(value, other.attrs[name]) for name, value in node.attrs.items())
    )


def _same_input(first: Tensor, second: Tensor) -> bool:
    if first is second or not (first or second):
        return True
    if not (first.is_stored and second.is_stored) or first.size > COMPARED_ELEMENTS:
        return False
    alike = (first.dtype, first.shape, first.quantization) == (
        second.dtype,
        second.shape,
        second.quantization,
    )
    return alike and first.array().tobytes() == second.array().tobytes()
