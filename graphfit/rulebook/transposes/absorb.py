"""Transposes taken in by the operator next to them."""

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.graph.windows import POOLS, sweeps_of, window_settings
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import inverse, is_plain_constant


def _swaps_last_two(transpose: Node | None) -> bool:
    if transpose is None or transpose.output.rank < 2:
        return False
    rank = transpose.output.rank
    return permutation(transpose) == [*range(rank - 2), rank - 1, rank - 2]


def _flipped(build: Builder, matrix: Tensor) -> Tensor:
    """The last two axes swapped, by undoing a transpose where there is one."""
    maker = matrix.made_by("Transpose")
    if maker and _swaps_last_two(maker):
        return maker.inputs[0]
    if matrix.is_stored:
        return build.constant(matrix.array().swapaxes(-1, -2).copy())
    return build.transpose(matrix, [*range(matrix.rank - 2), matrix.rank - 1, matrix.rank - 2])


@rule("absorb-transpose-in-gemm", root=("Gemm", "MatMul"))
def absorb_transpose_in_gemm(product: Node, build: Builder) -> Proposal:
    """Let Gemm's transA and transB do the work of a Transpose before a product of two matrices.

    It does not apply to batches of matrices or to integers.
    """
    factors = product.inputs[:2]
    if not product.output.is_float or any(factor.rank != 2 for factor in factors):
        return None
    flips = [_swaps_last_two(factor.made_by("Transpose")) and not factor.is_constant for factor in factors]
    if not any(flips):
        return None
    operands = [_flipped(build, f) if flip else f for f, flip in zip(factors, flips, strict=True)]
    names = ("transA", "transB")
    flags = {name: product.attrs.get(name, 0) ^ flip for name, flip in zip(names, flips, strict=True)}
    # Gemm needs a bias before opset 11.
    bias = product.inputs[2:] or ([build.constant(0, product.output.dtype)] if build.opset < 11 else [])
    return build.op("Gemm", *operands, *bias, **{**product.attrs, **flags})


@rule("absorb-transpose-after-product", root="Transpose")
def absorb_transpose_after_product(transpose: Node, build: Builder) -> Proposal:
    """Drop the Transpose of a matrix product by swapping the factors.

    (A B)^T is B^T A^T. Gemm transposes its own inputs. For MatMul, each factor must be a constant or come
    from a Transpose, which then goes too.

    It does not apply where the product is read elsewhere, or a Gemm's bias is not constant.
    """
    product = transpose.inputs[0].made_by("Gemm", "MatMul")
    if product is None or not product.output.only_consumer or not _swaps_last_two(transpose):
        return None
    left, right = product.inputs[:2]
    if product.op == "MatMul":
        is_free = (is_plain_constant(f) or _swaps_last_two(f.made_by("Transpose")) for f in (left, right))
        if min(left.rank, right.rank) < 2 or not all(is_free):
            return None
        return build.op("MatMul", _flipped(build, right), _flipped(build, left))
    bias = product.input(2)
    if bias is not None and not is_plain_constant(bias):
        return None
    biases = [] if bias is None else [np.ascontiguousarray(np.atleast_2d(bias.array()).T)]
    flags = {"transA": 1 - product.attrs.get("transB", 0), "transB": 1 - product.attrs.get("transA", 0)}
    return build.again(product, right, left, *biases, **flags)


@rule("absorb-transpose-in-flattened-weights", root=("Gemm", "MatMul"))
def absorb_transpose_in_flattened_weights(layer: Node, build: Builder) -> Proposal:
    """Drop the Transpose in Transpose, Flatten, dense layer by reordering the layer's weights.

    The transpose only changes the order in which the features arrive, as between NCHW and NHWC.

    It does not apply where an axis that is not flattened moves, or the weights are not plain constants.
    """
    flat, weights = layer.inputs[:2]
    reshape = flat.made_by("Reshape", "Flatten")
    transpose = reshape.inputs[0].made_by("Transpose") if reshape else None
    if transpose is None or not is_plain_constant(weights) or weights.rank != 2 or layer.attrs.get("transA"):
        return None
    source, perm, features = transpose.inputs[0], permutation(transpose), flat.dim(-1)
    kept = next((axis for axis, old in enumerate(perm) if axis != old), source.rank)
    moved = int(np.prod(source.dims[kept:]))
    if moved == 0 or features % moved:
        return None
    arrival = np.arange(features).reshape(-1, *transpose.output.dims[kept:])
    order = arrival.transpose(0, *(axis - kept + 1 for axis in inverse(perm)[kept:])).reshape(-1)
    reordered = weights.array().take(order, axis=layer.attrs.get("transB", 0))
    return build.again(layer, build.reshape(source, flat.dims), reordered, *layer.inputs[2:])


@rule("absorb-transpose-in-window", root=("Conv", *POOLS))
def absorb_transpose_in_window(node: Node, build: Builder) -> Proposal:
    """Move a swap of spatial axes from before a Conv or pool to after it, where it may cancel.

    The kernel, strides, dilations and pads are swapped instead of the image.

    It does not apply where the batch or channel axis moves, the weights are not plain constants, or a
    pool rounds up or gives indices.
    """
    transpose = node.inputs[0].made_by("Transpose")
    if transpose is None or not transpose.output.only_consumer or len(node.outputs) > 1:
        return None
    perm = permutation(transpose)
    if perm[:2] != [0, 1] or not all(map(is_plain_constant, node.inputs[1:2])):
        return None
    sweeps, back = sweeps_of(node), inverse(perm)
    if any(sweep.overhang for sweep in sweeps):
        return None
    weights = [np.ascontiguousarray(tensor.array().transpose(back)) for tensor in node.inputs[1:2]]
    settings = window_settings([sweeps[axis - 2] for axis in back[2:]])
    return build.transpose(
        build.again(node, transpose.inputs[0], *weights, *node.inputs[2:], **settings), perm
    )
