"""Pad in simpler forms."""

from typing import Any, cast

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.views import Padding, padding_of, stored_zero
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import join, pad, pad_or_crop, storable, take, with_size
from graphfit.rewrite.term import BOTH_FORMATS

PADS = ("Pad", "PAD", "PADV2")


def _cropped(build: Builder, data: Tensor, padding: Padding) -> tuple[Tensor, list[int], list[int]]:
    """The input after the negative amounts, which come first, and the amounts that are left."""
    data = pad_or_crop(build, data, [min(n, 0) for n in padding.begins], [min(n, 0) for n in padding.ends])
    return data, [max(n, 0) for n in padding.begins], [max(n, 0) for n in padding.ends]


def _crops_everything(data: Tensor, padding: Padding) -> bool:
    amounts = enumerate(zip(padding.begins, padding.ends, strict=True))
    return any(data.dim(axis) + min(a, 0) + min(b, 0) <= 0 for axis, (a, b) in amounts if a or b)


@rule("merge-pads", root=PADS, formats=BOTH_FORMATS)
def merge_pads(node: Node, build: Builder) -> Proposal:
    """Drop a Pad that adds nothing, and merge two in a row that add the same constant.

    The amounts add up. It does not apply to other modes or to negative amounts.
    """
    data, last = node.inputs[0], padding_of(node)
    if not any(last.begins + last.ends):
        return data
    earlier = data.made_by(*PADS)
    if earlier is None:
        return None
    first = padding_of(earlier)
    if first.crops or last.crops or {first.mode, last.mode} != {"constant"} or first.value != last.value:
        return None
    begins, ends = np.add(first.begins, last.begins).tolist(), np.add(first.ends, last.ends).tolist()
    return pad(build, earlier.inputs[0], begins, ends, last.value)


@rule("plain-pad", root=("Pad", "PADV2"), formats=BOTH_FORMATS, cures_only=True)
def plain_pad(node: Node, build: Builder) -> Proposal:
    """Give a Pad amounts for all axes and none negative.

    Negative amounts become a Slice before it, and the `axes` input goes. A PADV2 of zeros becomes PAD.

    It does not apply where nothing of the input is left.
    """
    padding = padding_of(node)
    is_plain = not padding.adds_zeros if node.op == "PADV2" else not (padding.crops or node.input(3))
    if is_plain or _crops_everything(node.inputs[0], padding):
        return None
    return pad(build, *_cropped(build, node.inputs[0], padding), padding.value, padding.mode)


@rule("pad-by-concat", root=(*PADS, "MIRROR_PAD"), formats=BOTH_FORMATS, cures_only=True)
def pad_by_concat(node: Node, build: Builder) -> Proposal:
    """Build a Pad of any mode from slices and a concatenation.

    One axis at a time, the border is cut from the input, or is a constant block, and is joined on. A wide
    border becomes a Gather or a matrix product instead, as the target prefers. The product spreads an
    infinity or NaN along the border.

    It does not apply to dynamic sizes that the border spans, or to a reflection wider than the input,
    on which runtimes differ.
    """
    padding = padding_of(node)
    if _crops_everything(node.inputs[0], padding) or node.output.type_name == "string":
        return None
    data, begins, ends = _cropped(build, node.inputs[0], padding)
    for axis, amounts in enumerate(zip(begins, ends, strict=True)):
        if not any(amounts):
            continue
        if padding.mode == "constant":
            blocks = (
                np.full(
                    storable(with_size(data.dims, axis, n)), padding.value + stored_zero(data), data.dtype
                )
                for n in amounts
            )
            before, after = (build.constant(block, None, data.quantization) for block in blocks)
            pieces = [before, data, after]
            data = join(build, [piece for piece in pieces if piece.dim(axis)], axis)
        elif padding.mode == "reflect" and max(amounts) >= data.dim(axis):
            return None
        else:
            indices = np.pad(np.arange(data.dim(axis)), amounts, cast("Any", padding.mode)).tolist()
            data = _with_border(build, data, axis, indices, amounts[0])
    return data


def _with_border(build: Builder, data: Tensor, axis: int, indices: list[int], begin: int) -> Tensor:
    before, after = indices[:begin], indices[begin + data.dim(axis) :]
    pieces = [take(build, data, axis, before)] if before else []
    pieces += [data, take(build, data, axis, after)] if after else [data]
    return join(build, pieces, axis)
