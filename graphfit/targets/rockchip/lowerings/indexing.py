"""What Rockchip's importer makes of scatters, gathers and tiles, as seen in RKNN-Toolkit2 2.5.0's layers."""

from __future__ import annotations

import numpy as np

from graphfit.graph import Node
from graphfit.simulate.lowerings import Context, Lowered, between, constant, like, lowering
from graphfit.targets.rockchip.lowerings.attention import split_qkv

INTEGERS = ("int32", "int64")


@lowering("rknn-slice-assignment", roots=["ScatterND"])
def assign_slice(node: Node, context: Context) -> Lowered | None:
    """`x[..., 2:4] = y`, which leaves all axes but one or two whole, becomes Slices and a Concat."""
    data, indices, updates = node.inputs
    if updates.is_constant or not data.is_float or node.attrs.get("reduction", "none") != "none":
        return None
    if indices.dims != (*updates.dims, data.rank) or updates.rank != data.rank or not updates.size:
        return None
    places, earlier = indices.array(), data.producer
    if earlier and context.memo.get(earlier) == places.tobytes():
        return None  # It merges the two that `x[..., :2] += y` is exported as, into one that is no slice.
    lines = enumerate(np.indices(updates.dims, sparse=True))
    cut = [a for a, line in lines if line.size != data.dim(a) or (places[..., a] != line).any()]
    if len(cut) not in (1, 2):
        return None
    joined = like(node, "Concat", [data, updates], attrs={"axis": cut[0]})
    context.memo[joined] = places.tobytes()
    return Lowered([node], [joined])


@lowering("rknn-unfold", roots=["Gather"])
def gather_windows(columns: Node, context: Context) -> Lowered | None:
    """The two Gathers of PyTorch's Unfold run on four axes, and a Reshape follows them."""
    rows = columns.inputs[0].made_by("Gather")
    if rows is None or not rows.output.only_consumer or columns.output.rank != 6 or rows.inputs[0].rank != 4:
        return None
    if [(each.attrs["axis"], each.inputs[1].is_constant) for each in (rows, columns)] != [
        (2, True),
        (4, True),
    ]:
        return None
    image = rows.inputs[0]
    picked = between(image, (*image.dims[:2], rows.inputs[1].size, columns.inputs[1].size))
    split = like(columns, "Reshape", [picked, constant(columns, columns.output.dims)])
    return Lowered([columns, rows], [like(rows, outputs=[picked]), split], refusals=[])


@lowering("rknn-one-index", roots=["Gather"])
def gather_one_index(node: Node, context: Context) -> Lowered | None:
    """On more than four axes, a Gather of one constant index is a Slice of five axes, or just a Reshape."""
    data, indices = node.inputs
    axis, steps = node.attrs["axis"] % data.rank, []
    if (
        data.rank <= 4
        or not indices.is_constant
        or indices.size != 1
        or (data.rank > 5 and data.dim(axis) > 1)
    ):
        return None
    if split_qkv(node, context):
        return None
    if data.dim(axis) > 1:
        first, part = (
            int(indices.array().item()) % data.dim(axis),
            (*data.dims[:axis], 1, *data.dims[axis + 1 :]),
        )
        bounds = [constant(node, [value]) for value in (first, first + 1, axis, 1)]
        steps = [like(node, "Slice", [data, *bounds], [between(data, part)])]
        data = steps[0].output
    steps.append(like(node, "Reshape", [data, constant(node, node.output.dims)]))
    return Lowered([node], steps)


@lowering("rknn-tile-as-expand", roots=["Expand", "Tile"])
def tile_as_expand(node: Node, context: Context) -> Lowered | None:
    """A Tile that repeats only axes of size 1 is an Expand, which the NPU has for floats."""
    data, is_integer = node.inputs[0], node.output.type_name == "int64"
    if not node.inputs[1].is_constant or (node.op == "Expand" and not is_integer):
        return None
    if any(old not in (1, new) for old, new in zip(data.dims[::-1], node.output.dims[::-1], strict=False)):
        return None
    refusals = (
        [context.refusal(node, f"{context.profile.name} repeats int64 on the CPU")] if is_integer else None
    )
    return Lowered(
        [node], [like(node, "Expand", [data, constant(node, node.output.dims)])], refusals=refusals
    )


@lowering("rknn-integer-division", roots=["Div", "Mod"])
def divide_integers(node: Node, context: Context) -> Lowered | None:
    """By a constant it runs on the CPU. Only a divisor that is computed makes the compiler fail."""
    if node.output.type_name not in INTEGERS or not node.inputs[1].is_constant:
        return None
    note = f"{context.profile.name} divides integers on the CPU"
    return Lowered([node], [like(node)], refusals=[context.refusal(node, note)])
