"""Rules for targets that compute on images, and take some operators only with four axes."""

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import around
from graphfit.graph.order import in_dependency_order
from graphfit.graph.views import kept_ranges, padding_of
from graphfit.rewrite import Builder, Proposal, Replace, rule
from graphfit.rewrite.axes import cut, pad
from graphfit.rewrite.schedule import INDEX_ON_FOUR_AXES
from graphfit.rulebook.rank._views import IMAGE_RANK, RESHAPES, in_place_of, viewed

BROADCASTING = ("Max", "Min", "PRelu", "Pow", "Where")
INDEX_ARITHMETIC = ("Add", "Cast", "CumSum", "Equal", "Mul", "Not", "Sub", "Where")


def _widened(sizes: list[int], place: int, filler: int) -> list[int]:
    return [*sizes[:place], *[filler] * (IMAGE_RANK - len(sizes)), *sizes[place:]]


def _on_image(build: Builder, node: Node, place: int) -> Tensor:
    """The node, with new axes of size 1 before the one at `place`."""
    rank = node.output.rank

    def image(tensor: Tensor) -> Tensor:
        return viewed(build, tensor, _widened([1] * (rank - tensor.rank) + list(tensor.dims), place, 1))

    if node.op == "Tile":
        return build.op("Tile", image(node.inputs[0]), repeats=_widened(node.arg("repeats"), place, 1))
    if node.op != "Pad":
        return build.again(node, *map(image, node.inputs))
    old = padding_of(node)
    begins, ends = _widened(old.begins, place, 0), _widened(old.ends, place, 0)
    return pad(build, image(node.inputs[0]), begins, ends, old.value, old.mode)


@rule("raise-rank", root=("Pad", "Tile", *BROADCASTING), cures_only=True)
def raise_rank(node: Node, build: Builder) -> Proposal:
    """Run a Pad, Tile, Max, Min, PRelu, Pow or Where on four axes, where the target refuses it on fewer.

    Axes of size 1 are added where the target takes the result. It needs static sizes.
    """
    rank = node.output.rank
    if not 0 < rank < IMAGE_RANK or build.accepted(node):
        return None
    for place in (rank - 1, rank, *range(rank - 1)):
        start = len(build.nodes)
        result = _on_image(build, node, place)
        if build.accepted(result.producer):
            return in_place_of(build, result, node.output)
        del build.nodes[start:]
    return None


@rule(INDEX_ON_FOUR_AXES, root=())
def index_on_four_axes(gather: Node, build: Builder) -> Proposal:
    """Compute the indices of a Gather on four axes throughout, as for RoBERTa's position numbers.

    A compiler that gives most operators four axes would go to the accelerator and back for each Reshape
    among them. It is kept only if it joins partitions.
    """
    if gather.op != "Gather" or gather.inputs[1].rank >= IMAGE_RANK:
        return None
    table, indices = gather.inputs
    chain, pending = dict[Node, None](), [indices]
    for tensor in pending:
        node = tensor.made_by(*INDEX_ARITHMETIC)
        if (
            node
            and node not in chain
            and not (tensor.is_constant or tensor.is_float)
            and node.graph is gather.graph
        ):
            chain[node] = None
            pending += node.inputs
    if not chain:
        return None
    images: dict[Tensor, Tensor] = {}

    def image(tensor: Tensor) -> Tensor:
        if tensor not in images:
            images[tensor] = viewed(build, tensor, _widened(list(tensor.dims), 0, 1))
        return images[tensor]

    for node in in_dependency_order(chain):
        if node.op == "CumSum":
            axis = np.asarray(node.arg("axis")).item() % node.output.rank - node.output.rank
            images[node.output] = build.again(node, image(node.inputs[0]), np.array(axis + IMAGE_RANK))
        else:
            images[node.output] = build.again(node, *map(image, node.inputs))
    return build.reshape(build.again(gather, table, images[indices]), gather.output.dims)


def _kept_range(reader: Node, output: Tensor) -> tuple[int, range] | None:
    """The axis and the indices that one output of a Split, or of a Slice along one axis, keeps."""
    data = reader.inputs[0]
    if reader.op == "Split":
        axis = reader.attrs["axis"] % data.rank
        start = sum(each.dim(axis) for each in reader.outputs[: reader.outputs.index(output)])
        return axis, range(start, start + output.dim(axis))
    kept = list(kept_ranges(reader).items())
    return kept[0] if len(kept) == 1 and kept[0][1].step == 1 else None


@rule("slice-before-reshape", root=RESHAPES, cures_only=True)
def slice_before_reshape(reshape: Node, build: Builder) -> Proposal:
    """Take the Slices or the Split that follow a Reshape before it instead.

    The sliced axis must be one that the Reshape leaves as it is, and nothing else may read the Reshape.
    """
    old, new, replaced = reshape.inputs[0], reshape.output, dict[Tensor, Tensor]()
    readers = list(new.consumers)
    if new.is_output or any(
        each.op not in ("Slice", "Split") or each.graph is not new.graph for each in readers
    ):
        return None
    for reader in readers:
        for output in reader.outputs:
            kept = _kept_range(reader, output) if reader.inputs[0] is new else None
            axis = _same_axis(new.dims, kept[0], old.dims) if kept else None
            if kept is None or axis is None or not kept[1]:
                return None
            replaced[output] = build.reshape(cut(build, old, {axis: kept[1]}), output.dims)
    return Replace(replaced) if replaced else None


def _same_axis(dims: tuple[int, ...], axis: int, others: tuple[int, ...]) -> int | None:
    """The axis of another shape of the same data that has the same size, and as much before it."""
    return next((each for each in range(len(others)) if around(others, each) == around(dims, axis)), None)
