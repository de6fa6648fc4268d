"""Expand, Tile and long Concats."""

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.views import keeps_scale
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import accepted_form, join, storable
from graphfit.rewrite.term import BOTH_FORMATS, Term, concat

BROADCASTING = (
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul"),
    *("Or", "Pow", "Sub", "Where", "Xor"),
)
CONCAT_WIDTH = 8


def _aligned(node: Node, build: Builder) -> tuple[Term, list[int]]:
    """The input at the output's rank, and how often each axis is repeated."""
    x, dims = Term.of(node, build), node.output.dims
    x = x.reshape((1,) * (len(dims) - x.rank) + x.dims)
    return x, [new // max(old, 1) for old, new in zip(x.dims, dims, strict=True)]


@rule("drop-needless-repeat", root=("Expand", "Tile"))
def drop_needless_repeat(node: Node, build: Builder) -> Proposal:
    """Drop an Expand or Tile that repeats nothing, or make it a Reshape if it only adds axes."""
    x = Term.of(node, build)
    return x.reshape(node.output.dims).tensor if x.tensor.size == node.output.size else None


@rule("broadcast-without-expand", root=BROADCASTING, min_opset=8)
def broadcast_without_expand(node: Node, build: Builder) -> Proposal:
    """Let an elementwise operator broadcast an input itself, instead of reading its Expand or Tile.

    The other inputs must bring the result to its full shape.
    """
    for index, tensor in enumerate(node.inputs):
        repeat = tensor.made_by("Expand", "Tile")
        if repeat is None or tensor.is_constant:
            continue
        small = repeat.inputs[0]
        inputs = [*node.inputs[:index], small, *node.inputs[index + 1 :]]
        stretched = all(
            old in (1, new) for old, new in zip(small.dims[::-1], tensor.dims[::-1], strict=False)
        )
        if stretched and np.broadcast_shapes(*(source.dims for source in inputs)) == node.output.dims:
            return build.again(node, *inputs)
    return None


@rule("expand-to-mul", root="Expand", cures_only=True)
def expand_to_mul(node: Node, build: Builder) -> Proposal:
    """Write an Expand of numbers as a product with ones, which are stored only along the repeated axes."""
    if (
        node.output.type_name not in ("float16", "float32", "float64", "int32", "int64")
        or not node.output.size
    ):
        return None
    return (Term.of(node, build) * np.ones(storable(_aligned(node, build)[1]))).tensor


@rule("expand-to-tile", root="Expand", cures_only=True)
def expand_to_tile(node: Node, build: Builder) -> Proposal:
    """Write an Expand as a Tile."""
    x, repeats = _aligned(node, build)
    return x.op("Tile", repeats=repeats).tensor


@rule("repeat-to-concat", root=("Expand", "Tile", "BROADCAST_TO"), formats=BOTH_FORMATS, cures_only=True)
def repeat_to_concat(node: Node, build: Builder) -> Proposal:
    """Write a Tile, Expand or BROADCAST_TO by joining a tensor to itself, at most 8 inputs each."""
    if node.is_constant or not keeps_scale(node):
        return None
    x, repeats = (Term.of(node, build), node.arg("repeats")) if node.kind == "Tile" else _aligned(node, build)
    if 0 in repeats:
        return None
    data = x.tensor
    for axis, count in reversed(list(enumerate(repeats))):
        data = _repeated(build, data, axis, count)
    return data


def _repeated(build: Builder, data: Tensor, axis: int, count: int) -> Tensor:
    if count <= CONCAT_WIDTH:
        return join(build, [data] * count, axis)
    blocks, rest = divmod(count, CONCAT_WIDTH)
    block = join(build, [data] * CONCAT_WIDTH, axis)
    return join(build, [_repeated(build, block, axis, blocks), *[data] * rest], axis)


@rule("simplify-concat", root="Concat")
def simplify_concat(node: Node, build: Builder) -> Proposal:
    """Drop the empty inputs of a Concat, and the Concat itself if one input is left."""
    axis = node.attrs["axis"]
    parts = [Term(build, tensor) for tensor in node.inputs if tensor.dim(axis)]
    return concat(parts, axis).tensor if len(parts) == 1 or 0 < len(parts) < len(node.inputs) else None


@rule("split-wide-concat", root=("Concat", "CONCATENATION"), formats=BOTH_FORMATS, cures_only=True)
def split_wide_concat(node: Node, build: Builder) -> Proposal:
    """Write a concatenation of more inputs or axes than the target takes as smaller ones.

    It does not apply where an input has another scale than the output, since the operator then rescales.
    """
    if not keeps_scale(node, node.inputs):
        return Skip("its inputs are quantised differently")
    if node.is_constant or node.kind != "Concat" or build.accepted(node):
        return None
    pieces = [tensor for tensor in node.inputs if 0 not in (tensor.shape or ())] or node.inputs
    return accepted_form(build, [lambda: join(build, pieces, node.attrs["axis"] % node.output.rank)])
