"""Operators that pick, repeat or stack values, in plainer ones."""

from collections.abc import Sequence

import numpy as np

from graphfit.formats.tflite.shapes import setting, slice_key
from graphfit.graph import Node, Tensor, Unknown
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rewrite.axes import accepted_form
from graphfit.rulebook.tflite._declare import cure, exact
from graphfit.rulebook.tflite._moves import (
    MAX_INDICES,
    cut,
    data_of,
    join,
    keeps_scale,
    pad,
    reshape,
    resized,
    shape_of,
    take,
)

MAX_OUTPUTS = 256
MAX_FILL = 1 << 20


def _picked(build: Builder, data: Tensor, spans: dict[int, range], like: Tensor) -> Tensor:
    result = accepted_form(build, [lambda: cut(build, data, spans)])
    if result is None:
        result = data
        for axis, span in spans.items():
            result = result if span == range(data.dim(axis)) else take(build, result, axis, span)
    return result if result.shape == like.shape else reshape(build, result, shape_of(like))


@cure("tflite-plain-slice", root=("SLICE", "STRIDED_SLICE"))
def plain_slice(node: Node, build: Builder) -> Proposal:
    """Write a slice without masks, strides or extra axes, as far as the target needs.

    A dropped or new axis becomes a RESHAPE. A stride becomes one column of a reshaped tensor. A reversal
    becomes several slices, a GATHER or a product with a permutation matrix. It does not cut a dynamic axis.
    """
    data = node.inputs[0]
    if node.is_constant or not keeps_scale(node):
        return None
    if node.op == "SLICE":
        bounds = zip(setting(node, "begin"), setting(node, "size"), strict=True)
        key = [slice(begin or None, None if size < 0 else begin + size, 1) for begin, size in bounds]
    else:
        parts = [part for part in slice_key(node) if part is not None]
        key = []
        for part in parts:
            if isinstance(part, int):
                key.append(slice(part, part + 1 or None, 1))
            else:
                key += (
                    [part]
                    if isinstance(part, slice)
                    else [slice(None, None, 1)] * (data.rank - len(parts) + 1)
                )
    spans = {
        axis: range(data.dim(axis))[part] for axis, part in enumerate(key) if part != slice(None, None, 1)
    }
    return _picked(build, data, spans, node.output) if all(spans.values()) else None


@cure("tflite-split-to-slices", root=("SPLIT", "SPLIT_V", "UNPACK"))
def split_to_slices(node: Node, build: Builder) -> Proposal:
    """Write SPLIT, SPLIT_V or UNPACK as one SLICE for each output. It does not split a dynamic axis."""
    data = data_of(node)
    if not keeps_scale(node) or len(node.outputs) > MAX_OUTPUTS:
        return None
    axis = (node.attrs["axis"] if node.op == "UNPACK" else setting(node, "axis")[0]) % data.rank
    results, start = [], 0
    for output in node.outputs:
        shape_of(output)
        size = 1 if node.op == "UNPACK" else output.dim(axis)
        results.append(_picked(build, data, {axis: range(start, start + size)}, output))
        start += size
    return results


@cure("tflite-plain-concatenation", root=("PACK", "CONCATENATION"))
def plain_concatenation(node: Node, build: Builder) -> Proposal:
    """Write PACK as CONCATENATION, and a CONCATENATION of too many inputs or axes as smaller ones.

    It does not apply where an input has another scale than the output, since the operator then rescales.
    """
    if node.is_constant or node.attrs.get("fused_activation_function", "NONE") != "NONE":
        return None
    if not keeps_scale(node, node.inputs):
        return Skip("its inputs are quantised differently")
    shape = shape_of(node.output)
    axis = node.attrs["axis"] % len(shape)
    if node.op == "CONCATENATION":
        return join(build, [tensor for tensor in node.inputs if 0 not in (tensor.shape or ())], axis)

    def side_by_side() -> Tensor | None:
        # Packing is concatenation along the next axis, which spares a rank and a reshape of each input.
        return reshape(build, join(build, node.inputs, axis), shape) if axis < len(shape) - 1 else None

    def on_new_axis() -> Tensor:
        return join(build, [reshape(build, tensor, resized(shape, axis, 1)) for tensor in node.inputs], axis)

    return accepted_form(build, (side_by_side, on_new_axis))


@cure("tflite-constant-gather", root=("GATHER", "REVERSE_V2", "TILE", "BROADCAST_TO"))
def constant_gather(node: Node, build: Builder) -> Proposal:
    """Write GATHER with constant indices, REVERSE_V2, TILE or BROADCAST_TO with slices and CONCATENATION.

    Where that takes too many pieces, it is a product with a matrix of zeros and ones. That is bit-exact on
    integers and finite floats, but spreads an infinity or NaN along the axis.
    """
    data, shape = node.inputs[0], shape_of(node.output)
    if node.is_constant or not keeps_scale(node) or node.attrs.get("batch_dims"):
        return None
    picks: dict[int, Sequence[int]]
    if node.op == "GATHER":
        picks = {node.attrs["axis"] % data.rank: setting(node, "indices")}
    elif node.op == "REVERSE_V2":
        picks = {axis % data.rank: range(data.dim(axis))[::-1] for axis in setting(node, "axis")}
    else:
        data = reshape(build, data, (1,) * (len(shape) - data.rank) + shape_of(data))
        if node.op == "TILE":
            grown = [axis for axis, times in enumerate(setting(node, "multiples")) if times != 1]
        else:
            grown = [axis for axis, size in enumerate(node.output.dims) if size != data.dim(axis)]
        if any(node.output.dim(axis) > MAX_INDICES for axis in grown):
            return Skip(f"{node.output.name} is too long")
        picks = {axis: (np.arange(node.output.dim(axis)) % data.dim(axis)).tolist() for axis in grown[::-1]}
    for axis, indices in picks.items():
        data = take(build, data, axis, indices)
    return reshape(build, data, shape)


def edges_of(node: Node) -> dict[int, tuple[int, int]]:
    amounts = setting(node, "paddings")
    if min(amounts, default=0) < 0:
        raise Unknown(f"{node.name} pads by a negative amount")
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    return {axis: pair for axis, pair in enumerate(pairs) if any(pair)}


@cure("tflite-mirror-pad-to-slices", root="MIRROR_PAD")
def mirror_pad_to_slices(node: Node, build: Builder) -> Proposal:
    """Write MIRROR_PAD as the input between two reversed slices of itself.

    A long border is reversed by a product with a permutation matrix. That is bit-exact on integers and finite
    floats, but spreads an infinity or NaN along the border.
    """
    data, skipped = node.inputs[0], int(node.attrs["mode"] == "REFLECT")
    if node.is_constant or not keeps_scale(node):
        return None
    for axis, (before, after) in edges_of(node).items():
        last = data.dim(axis) - 1 - skipped
        left = [take(build, data, axis, range(skipped, skipped + before)[::-1])] if before else []
        right = [take(build, data, axis, range(last, last - after, -1))] if after else []
        data = join(build, [*left, data, *right], axis)
    return data


def pads_with_zero(node: Node) -> bool:
    value = node.input("constant_values")
    if node.op not in ("PAD", "PADV2") or not keeps_scale(node):
        return False
    zero = node.output.quantization.zero_points[0] if node.output.quantization else 0
    return value is None or (value.scalar() == zero and value.quantization == node.output.quantization)


@cure("tflite-pad-to-concatenation", root=("PAD", "PADV2"))
def pad_to_concatenation(node: Node, build: Builder) -> Proposal:
    """Write PADV2 with zeros as PAD, and any other constant padding as a CONCATENATION with constant borders.

    The borders need static shapes.
    """
    data, value, edges = node.inputs[0], node.input("constant_values"), edges_of(node)
    if node.is_constant or not keeps_scale(node):
        return None
    if pads_with_zero(node) and (plain := accepted_form(build, [lambda: pad(build, data, edges)])):
        return plain
    if node.output.size - data.size > MAX_FILL:
        return Skip("the borders are too large to store")
    zero = data.quantization.zero_points[0] if data.quantization else 0
    fill = zero if value is None else value.array().reshape(())
    for axis, (before, after) in edges.items():
        left, right = (
            [
                build.constant(
                    np.full([*data.dims[:axis], size, *data.dims[axis + 1 :]], fill),
                    data.dtype,
                    data.quantization,
                )
            ]
            if size
            else []
            for size in (before, after)
        )
        data = join(build, [*left, data, *right], axis)
    return data


@exact("tflite-join-pads", root=("PAD", "PADV2"))
def join_pads(node: Node, build: Builder) -> Proposal:
    """Merge two paddings with zeros in a row into one."""
    first = node.inputs[0].made_by("PAD", "PADV2")
    if first is None or not pads_with_zero(first) or not pads_with_zero(node):
        return None
    amounts = np.add(setting(first, "paddings"), setting(node, "paddings"))
    return build.op("PAD", first.inputs[0], paddings=amounts.reshape(-1, 2))
