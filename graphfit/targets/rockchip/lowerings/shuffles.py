"""Rearrangements that Rockchip's importer recognises, as seen in RKNN-Toolkit2 2.5.0's layer tables."""

from __future__ import annotations

from itertools import pairwise

from graphfit.graph import Graph, Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.simulate.lowerings import Context, Lowered, between, constant, like, lowering, whole_graph
from graphfit.simulate.lowerings.ort_patterns import next_node
from graphfit.simulate.plan import Plan
from graphfit.targets.rockchip.lowerings.attention import HEADS_OF_QKV

# Orders of axes that it has layers for.
CHANNEL_SHUFFLE, ANCHORS_LAST = (0, 2, 1, 3, 4), (0, 3, 4, 1, 2)
PIXEL_SHUFFLE, PIXEL_UNSHUFFLE = (0, 1, 4, 2, 5, 3), (0, 1, 3, 5, 2, 4)


@lowering("rknn-patch-merging", roots=["Concat"])
def fuse_patch_merging(concat: Node, context: Context) -> Lowered | None:
    """The four phases of an image, joined: Swin's patch merging, and YOLOv5's Focus."""
    slices, sources = dict[Node, None](), set()
    for tensor in concat.inputs:
        source = tensor
        while (cut := source.made_by("Slice")) and set(cut.arg("steps", [1])) == {2}:
            slices[cut], source = None, cut.inputs[0]
        sources.add(source if source.size == 4 * tensor.size else None)
    image = sources.pop()
    members = {concat, *slices}
    is_private = all(not cut.output.is_output and members.issuperset(cut.output.consumers) for cut in slices)
    if len(concat.inputs) != 4 or sources or image is None or image.rank != 4 or not is_private:
        return None
    return Lowered([concat, *slices], [like(concat, "SpaceToDepth", [image])], refusals=[])


@lowering("rknn-image-shuffles", roots=["Transpose"])
def fuse_image_shuffle(transpose: Node, context: Context) -> Lowered | None:
    """ShuffleNet's channel shuffle, and a pixel shuffle. The Reshapes on either side go too."""
    split, merge = transpose.inputs[0].made_by("Reshape"), next_node(transpose, "Reshape")
    if not (split and merge and split.output.only_consumer):
        return None
    image, result, order = split.inputs[0], merge.output, tuple(permutation(transpose))
    if not image.rank == result.rank == 4 or split.output.dims[-2:] != image.dims[2:]:
        return None
    is_channel_shuffle = order == CHANNEL_SHUFFLE and image.dims == result.dims
    if not is_channel_shuffle and order != PIXEL_SHUFFLE:
        return None
    shuffle = like(transpose, "DepthToSpace", [image], [result])  # Not a Conv: facts would read its weights.
    return Lowered([transpose, split, merge], [shuffle], refusals=[])


@lowering("rknn-shuffles", roots=["Transpose"])
def merge_shuffle(transpose: Node, context: Context) -> Lowered | None:
    """A Transpose on axes that a Reshape has just split joins those that stay together."""
    data = transpose.inputs[0]
    if data.rank <= 4 or not data.made_by("Reshape"):
        return None
    dims, order = data.dims, tuple(permutation(transpose))
    places = {axis: place for place, axis in enumerate(axis for axis in range(data.rank) if dims[axis] > 1)}
    moved = [places[axis] for axis in order if axis in places]
    groups = 1 + sum(after != before + 1 for before, after in pairwise(moved))
    is_square_unshuffle = order == PIXEL_UNSHUFFLE and dims[0] == 1 and dims[2:4] == dims[4:]
    is_left = groups > 4 and order not in (PIXEL_SHUFFLE, HEADS_OF_QKV) and not is_square_unshuffle
    note = f"{context.profile.name} transposes at most 4 groups of axes, and this Transpose has {groups}"
    return Lowered([transpose], [like(transpose)], refusals=[context.refusal(transpose, note)] * is_left)


@lowering("rknn-two-transposes", roots=["Reshape"])
def merge_transposes(reshape: Node, context: Context) -> Lowered | None:
    """With only a Reshape between them they become one, as where MobileViT cuts an image into patches."""
    first, second = reshape.inputs[0].made_by("Transpose"), next_node(reshape, "Transpose")
    if not (first and second and first.output.only_consumer and first.inputs[0].made_by("Reshape")):
        return None
    if not next_node(second, "Reshape") or first.output.rank != 4 or second.output.rank != 4:
        return None
    merged = like(second, "Shuffle", first.inputs, second.outputs)
    return Lowered([second, reshape, first], [merged], refusals=[])


@lowering("rknn-anchor-heads", roots=["Transpose"])
def merge_anchor_split(transpose: Node, context: Context) -> Lowered | None:
    """An SSD head splits its channels by anchor only to put them last, which takes no fifth axis."""
    split, merge = transpose.inputs[0].made_by("Reshape"), next_node(transpose, "Reshape")
    if not (split and merge and split.output.only_consumer):
        return None
    image = split.inputs[0]
    if tuple(permutation(transpose)) != ANCHORS_LAST or image.dims[2:] != split.output.dims[3:]:
        return None
    batch, channels, height, width = image.dims
    last = between(image, (batch, height, width, channels))
    into = [
        like(transpose, None, [image], [last], {"perm": [0, 2, 3, 1]}),
        like(merge, inputs=[last, merge.inputs[1]]),
    ]
    return Lowered([transpose, split, merge], into)


def _level(rows: Tensor) -> Tensor | None:
    """The image, with its channels last, whose pixels a Reshape makes these rows of."""
    merge = rows.made_by("Reshape") if rows.only_consumer else None
    if merge is None or not (image := merge.inputs[0]).is_static or image.rank != 4 or image.dim(0) != 1:
        return None
    swap = image.made_by("Transpose") if image.only_consumer else None
    return image if (swap.attrs.get("perm") == [0, 2, 3, 1] if swap else image.dims[2:] == (1, 1)) else None


@whole_graph("rknn-levels")
def join_levels(plan: Plan, graph: Graph) -> None:
    """The levels of an SSD or RetinaNet head are joined as a batch of single pixels."""
    for concat in [step for step in graph.nodes if step.op == "Concat" and step.output.is_static]:
        result, levels = concat.output, {rows: image for rows in concat.inputs if (image := _level(rows))}
        if len(levels) < len(concat.inputs) or result.rank != 3 or concat.attrs["axis"] % 3 != 1:
            continue
        channels, *others = {
            image.dim(3) if image.made_by("Transpose") else image.size for image in levels.values()
        }
        if others or not channels:
            continue
        for rows, image in levels.items():
            rows.shape = (image.size // channels, channels, 1, 1)
            if swap := image.made_by("Transpose"):
                swap.op = swap.kind = "Shuffle"
                image.shape, plan.verdicts[swap] = (*image.dims[1:3], 1, channels), []
        joined = between(result, (result.size // channels, channels, 1, 1))
        concat.outputs, concat.attrs, joined.producer = [joined], {"axis": 0}, concat
        restore = like(concat, "Reshape", [joined, constant(concat, result.dims)], [result])
        plan.insert(restore, plan.listed[concat][0], concat.order + 1)


@lowering("rknn-rotary-pairs", roots=["Concat"])
def swap_pairs(concat: Node, context: Context) -> Lowered | None:
    """A rotary embedding's swap of the even and odd elements, with a change of sign, becomes a Conv."""
    members, sources, merge = [concat], set(), next_node(concat, "Reshape")
    for tensor in concat.inputs:
        while (step := tensor.made_by("Mul", "Neg", "Unsqueeze")) and tensor.only_consumer:
            if not all(each.is_constant for each in step.inputs[1:]):
                return None
            members, tensor = [*members, step], step.inputs[0]
        cut = tensor.made_by("Slice")
        if cut is None or not tensor.only_consumer or cut.arg("steps") != [2] or tensor.rank > 4:
            return None
        members.append(cut)
        sources.add(cut.inputs[0])
    data = sources.pop()
    is_paired = len(concat.inputs) == 2 and concat.output.dims[-2:] == (data.dim(-1) // 2, 2)
    if sources or not is_paired or merge is None or merge.output.dims != data.dims:
        return None
    return Lowered([*members, merge], [like(concat, "Shuffle", [data], merge.outputs)], refusals=[])
