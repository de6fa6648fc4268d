"""Gemm, MatMul and Det."""

import math

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import FLOAT16_MAX, Term, concat

MAX_UNROLLED_BATCH = 32


def _gemm_operands(node: Node, build: Builder) -> tuple[Term, Term, Term | None]:
    """Y = a @ b + c."""
    a, b = Term.of(node, build), Term.of(node, build, 1)
    a, b = (
        (a.transpose([1, 0]) if node.attrs["transA"] else a),
        (b.transpose([1, 0]) if node.attrs["transB"] else b),
    )
    alpha, beta, bias = node.attrs["alpha"], node.attrs["beta"], node.input(2)
    a, b = (a, b * alpha) if b.tensor.is_constant else (a * alpha, b)
    return a, b, Term(build, bias) * beta if bias and beta else None


@rule("gemm-to-matmul", root="Gemm", cures_only=True)
def gemm_to_matmul(node: Node, build: Builder) -> Proposal:
    """Write a Gemm of floats as MatMul and Add. Alpha and the transposes fold into constant operands."""
    if not node.output.is_float:
        return None
    a, b, bias = _gemm_operands(node, build)
    return (a @ b + bias if bias else a @ b).tensor


@rule("plain-gemm", root=("Gemm", "MatMul"), cures_only=True)
def plain_gemm(node: Node, build: Builder) -> Proposal:
    """Write a product with a constant matrix as a fully connected layer.

    That is a Gemm with transposed weights, a vector for a bias, and no other setting. The leading axes of a
    MatMul are merged for it, and a bias that is no constant vector is added afterwards.
    """
    if not node.output.is_float or not node.inputs[1].is_constant or node.inputs[1].rank != 2:
        return None
    a, b, bias = (
        _gemm_operands(node, build)
        if node.op == "Gemm"
        else (Term.of(node, build), Term.of(node, build, 1), None)
    )
    depth, width = b.dims
    rows = a if a.rank == 2 else a.reshape([math.prod(a.dims[:-1]), depth])
    vector = bias.tensor.per_channel(1, 2, width) if bias and bias.tensor.is_constant else None
    result = rows.op(
        "Gemm", b.tensor.array().T.copy(), np.zeros(width) if vector is None else vector.copy(), transB=1
    )
    result = result if a.rank == 2 else result.reshape(node.output.dims)
    return (result + bias if bias and vector is None else result).tensor


@rule("fuse-gemm", root="Add")
def fuse_gemm(add: Node, build: Builder) -> Proposal:
    """Put a Gemm in place of the product of two float matrices plus a constant vector."""
    product, bias = sorted(add.inputs, key=lambda tensor: tensor.is_constant)
    matmul = product.made_by("MatMul")
    if matmul is None or not bias.is_constant or not product.is_float or product.only_consumer is not add:
        return None
    if any(tensor.rank != 2 for tensor in matmul.inputs) or bias.dims != (product.dim(1),):
        return None
    return build.op("Gemm", *matmul.inputs, bias)


@rule("matmul-to-conv", root="MatMul", cures_only=True)
def matmul_to_conv(node: Node, build: Builder) -> Proposal:
    """Write the product with a constant matrix of floats, on either side, as a 1 x 1 convolution."""
    a, b = Term.of(node, build), Term.of(node, build, 1)
    if not node.output.is_float:
        return None
    if b.tensor.is_constant and b.rank == 2:
        count, depth = math.prod(a.dims[:-1]), b.dims[0]
        image = a.reshape([1, 1, count, depth]).transpose([0, 3, 1, 2])
        result = image.op("Conv", b.tensor.array().T[:, :, None, None].copy(), kernel_shape=[1, 1])
        return result.transpose([0, 2, 3, 1]).reshape(node.output.dims).tensor
    if a.tensor.is_constant and a.rank == 2 <= b.rank:
        image = b.reshape([math.prod(b.dims[:-2]), b.dims[-2], 1, b.dims[-1]])
        return (
            image.op("Conv", a.tensor.array()[:, :, None, None], kernel_shape=[1, 1])
            .reshape(node.output.dims)
            .tensor
        )
    return None


def _as_batches(node: Node, build: Builder) -> tuple[Term, Term]:
    """Two matrices, or two stacks of as many matrices, whose product holds the elements of the node's."""
    a, b = Term.of(node, build), Term.of(node, build, 1)
    a, b = (a.reshape([1, *a.dims]) if a.rank == 1 else a), (b.reshape([*b.dims, 1]) if b.rank == 1 else b)
    if math.prod(b.dims[:-2]) == 1:
        return a.reshape([math.prod(a.dims[:-1]), a.dims[-1]]), b.reshape(b.dims[-2:])
    batch = np.broadcast_shapes(a.dims[:-2], b.dims[:-2])

    def stacked(x: Term) -> Term:
        full = x if math.prod(x.dims[:-2]) == math.prod(batch) else x.expand(batch + x.dims[-2:])
        return full.reshape([math.prod(batch), *x.dims[-2:]])

    return stacked(a), stacked(b)


@rule("plain-matmul", root="MatMul", cures_only=True)
def plain_matmul(node: Node, build: Builder) -> Proposal:
    """Give a MatMul operands of one rank, 2, 3 or 4, with no vector and no broadcasting between batches."""
    a, b = _as_batches(node, build)
    for rank in range(a.rank, 5):
        left, right = (x.reshape((1,) * (rank - x.rank) + x.dims) for x in (a, b))
        if [left.tensor, right.tensor] != node.inputs and (product := left @ right).accepted:
            return product.reshape(node.output.dims).tensor
    return None


@rule("unbatch-matmul", root="MatMul", cures_only=True)
def unbatch_matmul(node: Node, build: Builder) -> Proposal:
    """Write a MatMul of up to 32 pairs of matrices as one MatMul for each pair."""
    a, b = _as_batches(node, build)
    if a.rank == 2 or a.dims[0] > MAX_UNROLLED_BATCH:
        return None

    def matrix(x: Term, index: int) -> Term:
        return x.slice(0, index, index + 1).reshape(x.dims[1:])

    return concat([matrix(a, i) @ matrix(b, i) for i in range(a.dims[0])], 0).reshape(node.output.dims).tensor


@rule("expand-determinant", root="Det", cures_only=True)
def expand_determinant(node: Node, build: Builder) -> Proposal:
    """Write the determinant of matrices up to 3 x 3 as sums of products of their entries.

    In float16 the products must fit: entries of up to 180 for 2 x 2, and 22 for 3 x 3.
    """
    x = Term.of(node, build)
    order = x.dims[-1]
    if not 1 <= order <= 3:
        return Skip(f"the matrices are {order} x {order}")
    if order > 1:
        x.needs(math.floor((FLOAT16_MAX / math.factorial(order)) ** (1 / order)))
    flat = x.reshape([math.prod(x.dims[:-2]), order * order])
    entries = [flat.slice(1, index, index + 1) for index in range(order * order)]

    def minor(row: int, columns: list[int]) -> Term:
        total = entries[row * order + columns[0]]
        for place, column in enumerate(columns if len(columns) > 1 else []):
            term = entries[row * order + column] * minor(row + 1, [c for c in columns if c != column])
            total = term if place == 0 else total - term if place % 2 else total + term
        return total

    return minor(0, list(range(order))).reshape(x.dims[:-2]).tensor
