"""Rules for a compiler that merges all moves of data in a row, and may leave the merged one on the CPU.

Max(x, x) changes no value, and such a compiler moves nothing across it.
"""

from collections.abc import Sequence

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.rewrite import Builder, Proposal, Replace, rule
from graphfit.rewrite.schedule import JOIN_OUTPUTS
from graphfit.rulebook.rank._shared import Shuffle
from graphfit.rulebook.rank._views import IMAGE_RANK, RESHAPES, before_reshapes, viewed

CHANNELS_LAST = (0, 2, 3, 1)


def _as_image(dims: Sequence[int]) -> list[int]:
    return [*dims[:-1], *[1] * (IMAGE_RANK - len(dims)), dims[-1]]


def _fenced(build: Builder, data: Tensor, dims: Sequence[int]) -> Tensor:
    image = viewed(build, data, _as_image(dims))
    return build.op("Max", image, image)


def _long_axes(tensor: Tensor) -> list[int]:
    return [size for size in tensor.dims if size != 1]


@rule("reshape-in-steps", root=RESHAPES, cures_only=True, min_opset=8)
def reshape_in_steps(reshape: Node, build: Builder) -> Proposal:
    """Do a Reshape of floats in steps that each keep the last axis, or only move an axis of size 1.

    Rockchip's NPU takes those at any size. Max(x, x) stands between the steps, or its compiler would merge
    them again. The result may have at most four axes, and the input four that are longer than 1.
    """
    data, result = before_reshapes(reshape.output), reshape.output
    old, new = _long_axes(data), _long_axes(result)
    if not data.is_float or not data.size or old == new or max(len(old), result.rank) > IMAGE_RANK:
        return None
    is_fenced = data.made_by("Max") and all(reader.op == "Max" for reader in result.consumers)
    if is_fenced and data.dims[-1] == result.dims[-1]:
        return None

    def towards_unit_width(dims: list[int]) -> list[list[int]]:
        if len(dims) < IMAGE_RANK:
            return [[*[1] * (IMAGE_RANK - 1 - len(dims)), *dims, 1]]
        merged = [dims[0] * dims[1], *dims[2:]]
        return [dims, [1, *merged], [*merged, 1]]

    steps = [*towards_unit_width(old), *reversed(towards_unit_width(new))]
    if old[-1] == new[-1]:
        steps = [dims if len(dims) == IMAGE_RANK else [1, *dims] for dims in (old, new)]
    for dims in steps:
        data = _fenced(build, data, dims)
    concat = result.only_consumer
    if concat is None or concat.op != "Concat" or result.rank != 3:
        return build.reshape(data, result.dims)
    # It would move a Concat that reads nothing but Reshapes ahead of them, and make them anew.
    last = _fenced(build, data, result.dims)
    images = [last if each is result else viewed(build, each, _as_image(each.dims)) for each in concat.inputs]
    joined = build.op("Concat", *images, axis=(0, 1, 3)[concat.attrs["axis"]])
    return Replace({concat.output: build.reshape(joined, concat.output.dims)})


def _level(rows: Tensor) -> Tensor | None:
    """The image whose pixels, with their channels last, are these rows."""
    source = before_reshapes(rows)
    if source.dims[2:] == (1, 1) and source.dim(0) == rows.dim(0):
        return source
    transpose = source.made_by("Transpose")
    image = before_reshapes(transpose.inputs[0]) if transpose else source
    if transpose is None or image.rank != IMAGE_RANK or image.dim(0) != rows.dim(0):
        return None
    shuffle = Shuffle(transpose.inputs[0].dims, tuple(permutation(transpose)))
    return image if shuffle.simplified() == Shuffle(image.dims, CHANNELS_LAST).simplified() else None


@rule("join-levels-as-images", root="Reshape", cures_only=True, min_opset=8)
def join_levels_as_images(reshape: Node, build: Builder) -> Proposal:
    """Join the levels of an SSD or RetinaNet head with one row a pixel, and make one row an anchor last.

    That leaves one Reshape that may run on the CPU, at the end, in place of one for each level.
    """
    concat = reshape.output.only_consumer
    if concat is None or concat.op != "Concat":
        return None
    result = concat.output
    if result.rank != 3 or concat.attrs["axis"] % 3 != 1 or not result.is_float or not result.size:
        return None
    levels = [image for image in map(_level, concat.inputs) if image]
    if len(levels) < len(concat.inputs) or len({image.dims[:2] for image in levels}) > 1:
        return None
    batch, channels = levels[0].dims[:2]
    rows = [
        build.reshape(
            build.transpose(image, CHANNELS_LAST), [batch, image.dim(2) * image.dim(3), 1, channels]
        )
        for image in levels
    ]
    joined = build.op("Concat", *rows, axis=1)
    return Replace({result: build.reshape(_fenced(build, joined, joined.dims), result.dims)})


@rule(JOIN_OUTPUTS, root=(), min_opset=8)
def join_outputs(node: Node, build: Builder) -> Proposal:
    """Pass the outputs through one Concat and one Split, so that their last steps on the CPU come together.

    A compiler that finishes one output before it starts on the next would return to the accelerator in
    between, as for DETR's classes and boxes. It applies to float outputs of two or three axes that differ
    only in the last, and is kept only if it joins partitions.
    """
    first = node.output
    if not first.is_output:
        return None
    outputs = [
        each
        for each in dict.fromkeys(node.graph.outputs)
        if each.producer and not each.consumers and not each.is_constant and each.is_static and each.size
        if each.dtype == first.dtype and each.dims[:-1] == first.dims[:-1]
    ]
    if len(outputs) < 2 or not first.is_float or first.rank not in (2, 3):
        return None
    joined = build.op("Concat", *outputs, axis=first.rank - 1)
    sizes = [each.dim(-1) for each in outputs]
    parts = build.multi("Split", len(sizes), _fenced(build, joined, joined.dims), split=sizes, axis=3)
    return Replace({old: build.reshape(new, old.dims) for old, new in zip(outputs, parts, strict=True)})
