"""Count multiply-accumulates."""

import math
import re

from graphfit.graph import Node

WEIGHT_PLACE = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "DeformConv": 1, "com.microsoft.FusedConv": 1}
MATRIX_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "com.microsoft.MatMulNBits")


def count_macs(node: Node) -> int:
    op, inputs = node.op, node.inputs
    if op in WEIGHT_PLACE and (weights := node.input(WEIGHT_PLACE[op])):
        return node.output.size * math.prod(weights.dims[1:])
    if op == "ConvTranspose":
        return inputs[0].size * math.prod(inputs[1].dims[1:])
    if op in MATRIX_PRODUCTS and inputs:
        return node.output.size * inputs[0].dim(-1)
    if op in ("Gemm", "com.microsoft.QGemm") and inputs:
        return node.output.size * inputs[0].dim(0 if node.attrs.get("transA") else 1)
    if op in ("LSTM", "GRU", "RNN"):
        return inputs[0].dim(0) * inputs[0].dim(1) * (inputs[1].size + inputs[2].size)
    if op == "Einsum" and len(inputs) > 1:
        return _einsum_macs(node)
    if op == "Attention":
        return (inputs[0].size + node.output.size) * inputs[1].dim(-2)
    if op == "com.microsoft.GroupQueryAttention" and len(node.outputs) > 1:
        return 2 * node.output.size * node.outputs[1].dim(2)
    if op == "com.microsoft.MultiHeadAttention" and (keys := node.input(1)):
        length = keys.dim(1 if keys.rank == 5 else -2) + (past.dim(2) if (past := node.input(6)) else 0)
        return (inputs[0].size + node.output.size) * length
    return 0


def _einsum_macs(node: Node) -> int:
    sizes: dict[object, int] = {}
    terms = node.attrs["equation"].replace(" ", "").partition("->")[0].split(",")
    for term, tensor in zip(terms, node.inputs, strict=False):
        before, *after = re.split(r"\.\.\.", term)
        after_text = "".join(after)
        spread = range(tensor.rank - len(before) - len(after_text), 0, -1)
        for label, size in zip([*before, *spread, *after_text], tensor.dims, strict=False):
            sizes[label] = max(size, sizes.get(label, 0))
    return math.prod(sizes.values())
