"""Weights of 2, 4 or 8 bits, packed in bytes, with a scale for each block."""

import math

import numpy as np

from graphfit.graph import Array, Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import Term
from graphfit.rulebook.contrib.layers import microsoft


@rule("plain-packed-matmul", root=microsoft("MatMulNBits"), cures_only=True)
def plain_packed_matmul(node: Node, build: Builder) -> Proposal:
    """Give a MatMulNBits an input of three axes, and add its bias afterwards. The weights stay packed."""
    x, bias = Term.of(node, build), node.input(5)
    if x.rank == 3 and not bias:
        return None
    rows = x if x.rank == 3 else x.reshape([1, math.prod(x.dims[:-1]), x.dims[-1]])
    y = Term(build, build.again(node, rows.tensor, *node.inputs[1:5])).reshape(node.output.dims)
    return (y + bias if bias else y).tensor


@rule("unpack-matmul", root=microsoft("MatMulNBits"), cures_only=True, min_opset=9)
def unpack_matmul(node: Node, build: Builder) -> Proposal:
    """Write a MatMulNBits as a MatMul, whose weights the runtime works out as it loads the model.

    The file keeps a byte for each weight, and the scales. In memory they take the room of floats.
    """
    if node.input(4) or node.attrs.get("weight_prepacked"):
        return Skip("its weights are reordered")
    x, bits, block = Term.of(node, build), node.attrs.get("bits", 4), node.attrs["block_size"]
    depth, columns = node.attrs["K"], node.attrs["N"]
    blocks = -(-depth // block)

    def by_block(values: Array) -> Term:
        return Term(build, build.constant(values.reshape(columns, blocks, -1).transpose(1, 2, 0).copy()))

    stored = by_block(_unpacked(node.inputs[1].array(), bits)).cast(x.dtype)
    if (zeros := node.input(3)) is None:
        centred = stored - 2 ** (bits - 1)
    elif zeros.is_float:
        centred = stored - by_block(zeros.array())
    else:
        centred = stored - by_block(_unpacked(zeros.array(), bits).reshape(columns, -1)[:, :blocks]).cast(
            x.dtype
        )
    weights = (centred * by_block(node.inputs[2].array())).reshape([blocks * block, columns])
    y: Term = x @ weights.slice(0, 0, depth)
    return (y + bias if (bias := node.input(5)) else y).tensor


@rule("unpack-gather", root=microsoft("GatherBlockQuantized"), cures_only=True, min_opset=9)
def unpack_gather(node: Node, build: Builder) -> Proposal:
    """Write a GatherBlockQuantized, an embedding table of few bits, as Gathers of bytes and of scales."""
    table, indices, scales = node.inputs[:3]
    if table.rank != 2 or node.attrs.get("gather_axis", 0) % 2 or not node.attrs.get("quantize_axis", 1) % 2:
        return Skip("it is no table with blocks along its rows")
    bits, block, width = node.attrs.get("bits", 4), node.attrs.get("block_size", 128), node.output.dim(-1)
    if width % block:
        return Skip("its rows end in part of a block")
    is_bytes, (count, blocks) = table.type_name == "uint8", scales.dims

    def looked_up(values: Array) -> Term:
        rows = Term(build, build.constant(values)).op("Gather", indices, axis=0).cast(scales.dtype)
        return rows.reshape([indices.size, blocks, values.shape[1] // blocks])

    def whole(values: Array) -> Array:
        return _unpacked(values, bits).reshape(count, -1) if is_bytes else values.astype(np.int8)

    stored = looked_up(whole(table.array()))
    if zeros := node.input(3):
        stored = stored - looked_up(whole(zeros.array())[:, :blocks])
    elif is_bytes:
        stored = stored - 2 ** (bits - 1)
    return (stored * looked_up(scales.array())).reshape(node.output.dims).tensor


def _unpacked(data: Array, bits: int) -> Array:
    """One byte for each value, along a new last axis. The first lies in the lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(data[..., None] >> shifts & np.uint8(2**bits - 1))
