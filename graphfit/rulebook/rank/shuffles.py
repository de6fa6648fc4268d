"""Reshape, Transpose, Reshape: window partitions, pixel shuffles and channel shuffles."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.graph.views import keeps_scale
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import accepted_form, inverse, is_plain_constant
from graphfit.rewrite.term import BOTH_FORMATS
from graphfit.rulebook.convolution._convs import depth_to_space, space_to_depth
from graphfit.rulebook.rank._shared import Shuffle
from graphfit.rulebook.rank._views import before_reshapes, in_place_of, viewed

BLOCK_OPERATORS = ("DepthToSpace", "SpaceToDepth")


def _shuffled(build: Builder, data: Tensor, steps: Sequence[Shuffle]) -> Tensor:
    for step in steps:
        data = build.transpose(viewed(build, data, step.dims), step.perm)
    return data


def on_few_axes(build: Builder, data: Tensor, shuffle: Shuffle) -> Tensor | None:
    """In as few transposes as the target allows."""
    plans = (shuffle.in_steps(limit) for limit in range(max(len(shuffle.simplified().dims), 3), 2, -1))
    return accepted_form(build, (partial(_shuffled, build, data, p) for p in plans if p is not None))


@rule("lower-transpose-rank", root="Transpose", formats=("onnx", "tflite"), cures_only=True)
def lower_transpose_rank(transpose: Node, build: Builder) -> Proposal:
    """Transpose on fewer axes, as for the six of window attention and pixel shuffles.

    Axes of size 1 go, and neighbours that move together merge. If there are still too many, it takes
    several transposes, each of which puts some axes in place; four axes are always enough. The Reshapes on
    both sides merge with the new ones.

    It needs static sizes.
    """
    data = transpose.inputs[0]
    shuffle = Shuffle(data.dims, tuple(permutation(transpose)))
    if data.rank < 3 or (shuffle.simplified() == shuffle and build.accepted(transpose)):
        return None
    result = on_few_axes(build, before_reshapes(data), shuffle)
    return result and in_place_of(build, result, transpose.output)


@rule("merge-shuffles", root="Transpose", formats=("onnx", "tflite"))
def merge_shuffles(transpose: Node, build: Builder) -> Proposal:
    """Merge two transposes with Reshapes between them into one transpose, or into none.

    Splitting and merging axes commutes with a transpose of the finest axes that both sides share. That
    cancels, for one, the pairs around Squeeze and Unsqueeze in converted 1-D convolutions.

    It does not apply where the Reshape cuts across axes, as from 2x3 to 3x2, or sizes are dynamic.
    """
    data = transpose.inputs[0]
    between = before_reshapes(data)
    first = between.made_by("Transpose")
    if first is None or between is data or data.size == 0:
        return None
    earlier = Shuffle(first.inputs[0].dims, tuple(permutation(first)))
    merged = earlier.then(Shuffle(data.dims, tuple(permutation(transpose))))
    result = None if merged is None else on_few_axes(build, before_reshapes(first.inputs[0]), merged)
    return result and in_place_of(build, result, transpose.output)


def _block_shuffle(op: str, mode: str, dims: Sequence[int], block: int) -> Shuffle:
    """What DepthToSpace or SpaceToDepth does to an input of these sizes."""
    batch, channels, height, width = dims
    perm = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    if op == "SpaceToDepth":
        return Shuffle((batch, channels, height // block, block, width // block, block), tuple(inverse(perm)))
    depth = (block, block, channels // block**2) if mode == "DCR" else (channels // block**2, block, block)
    return Shuffle((batch, *depth, height, width), perm)


@rule(
    "block-shuffle-to-transposes",
    root=(*BLOCK_OPERATORS, "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
    formats=BOTH_FORMATS,
    cures_only=True,
)
def block_shuffle_to_transposes(node: Node, build: Builder) -> Proposal:
    """Do DepthToSpace or SpaceToDepth, in either mode, with Reshapes and Transposes on few axes.

    It needs static sizes.
    """
    data = node.inputs[0]
    if node.op not in BLOCK_OPERATORS:
        move, block = (
            space_to_depth if node.op == "SPACE_TO_DEPTH" else depth_to_space,
            node.attrs["block_size"],
        )
        return move(build, data, (block, block)) if keeps_scale(node) and block > 0 else None
    shuffle = _block_shuffle(node.op, node.attrs.get("mode", "DCR"), data.dims, node.attrs["blocksize"])
    result = on_few_axes(build, data, shuffle)
    return result and in_place_of(build, result, node.output)


def _block_operators(source: Tensor, shuffle: Shuffle) -> Iterator[tuple[str, str, int]]:
    """The operators, modes and block sizes that do this shuffle to an NCHW image."""
    _, channels, height, width = source.dims
    for block in sorted(size for size in set(shuffle.dims) if size > 1):
        candidates = [("DepthToSpace", mode) for mode in ("DCR", "CRD") if channels % block**2 == 0]
        if math.gcd(height, width) % block == 0:
            candidates.append(("SpaceToDepth", "DCR"))
        for op, mode in candidates:
            if _block_shuffle(op, mode, source.dims, block).simplified() == shuffle.simplified():
                yield op, mode, block


@rule("fuse-block-shuffle", root="Transpose")
def fuse_block_shuffle(transpose: Node, build: Builder) -> Proposal:
    """Replace a pixel shuffle spelled as Reshape, Transpose, Reshape by DepthToSpace or SpaceToDepth.

    It applies to float NCHW images where the elements move exactly as in one of those. PyTorch's channel
    order, the CRD mode, needs opset 11.
    """
    data = transpose.inputs[0]
    source = before_reshapes(data)
    if source is data or source.rank != 4 or source.type_name not in ("float16", "float32"):
        return None
    for op, mode, block in _block_operators(source, Shuffle(data.dims, tuple(permutation(transpose)))):
        if mode == "DCR" or build.opset >= 11:
            result = build.op(op, source, blocksize=block, mode=None if mode == "DCR" else mode)
            return in_place_of(build, result, transpose.output)
    return None


@rule("fold-shuffle-mode-into-conv", root="DepthToSpace", cures_only=True)
def fold_shuffle_mode_into_conv(node: Node, build: Builder) -> Proposal:
    """Switch DepthToSpace between its CRD and DCR modes by reordering the filters of the Conv before it.

    The modes differ only in the order of the input channels.

    It does not apply to a grouped Conv, one whose output is read elsewhere, or weights that are not plain
    constants.
    """
    conv, block = node.inputs[0].made_by("Conv"), node.attrs["blocksize"]
    if conv is None or conv.attrs["group"] != 1 or not conv.output.only_consumer or build.opset < 11:
        return None
    constants = [tensor for tensor in conv.inputs[1:] if tensor]
    if not all(map(is_plain_constant, constants)):
        return None
    is_crd = node.attrs["mode"] == "CRD"
    order = np.arange(conv.output.dim(1)).reshape((-1, block**2) if is_crd else (block**2, -1)).T.reshape(-1)
    reordered = build.again(conv, conv.inputs[0], *(tensor.array()[order] for tensor in constants))
    return build.again(node, reordered, mode="DCR" if is_crd else "CRD")
