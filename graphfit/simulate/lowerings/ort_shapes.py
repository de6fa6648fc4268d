"""The reshapes and transposes that ONNX Runtime merges."""

from __future__ import annotations

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.simulate.lowerings import Context, Lowered, constant, like, lowering

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


@lowering("ort-reshape-chains", roots=["Reshape"])
def merge_reshapes(first: Node, context: Context) -> Lowered | None:
    """Reshapes in a row are merged."""
    second = first.output.only_consumer
    if second is None or second.op not in RESHAPES or second.inputs[0] is not first.output:
        return None
    inputs = [first.inputs[0], constant(first, second.output.dims)]
    merged = like(first, "Reshape", inputs, second.outputs, {"allowzero": 0})
    return Lowered([first, second], [merged], unread=_shape_nodes(first) + _shape_nodes(second))


def _shape_nodes(node: Node) -> list[Node]:
    return [tensor.producer for tensor in node.inputs[1:] if tensor.producer and not tensor.is_constant]


@lowering("ort-reshape-targets", roots=["Reshape"])
def fix_reshape_target(reshape: Node, context: Context) -> Lowered | None:
    """A computed shape becomes a constant if all but one size is constant or copies the input's."""
    data, target = reshape.inputs
    concat = target.made_by("Concat")
    if concat is None or target.is_constant or target.only_consumer is not reshape:
        return None
    sizes: list[int] = []
    for part in concat.inputs:
        if part.is_constant:
            sizes += part.array().tolist()
        elif _copies_size(part, data, len(sizes)):
            sizes.append(0)
        elif _is_one_size(part, data):
            sizes.append(-1)
        else:
            return None
    if sizes.count(-1) > 1:
        return None
    return Lowered([reshape], [like(reshape, inputs=[data, constant(reshape, sizes)])], unread=[concat])


def _size_read(part: Tensor) -> tuple[Tensor, int] | None:
    """The tensor and axis, if this is Unsqueeze(Gather(Shape(tensor), axis))."""
    unsqueeze = part.made_by("Unsqueeze")
    gather = unsqueeze.inputs[0].made_by("Gather") if unsqueeze else None
    shape = gather.inputs[0].made_by("Shape") if gather else None
    axis = gather.inputs[1].scalar() if gather else None
    return (shape.inputs[0], axis) if shape and axis is not None else None


def _copies_size(part: Tensor, data: Tensor, position: int) -> bool:
    return _size_read(part) == (data, position)


def _is_one_size(part: Tensor, data: Tensor) -> bool:
    return part.shape == (1,)


@lowering("ort-transposes", roots=["Transpose"])
def merge_transposes(second: Node, context: Context) -> Lowered | None:
    """Transposes in a row are merged."""
    first = second.inputs[0].made_by("Transpose")
    if first is None or first.graph is not second.graph:
        return None
    before = permutation(first)
    perm = [before[axis] for axis in permutation(second)]
    if perm == sorted(perm) and not second.output.is_output:
        return Lowered([second], forward=first.inputs, shared=[first])
    return Lowered([second], [like(second, inputs=first.inputs, attrs={"perm": perm})], shared=[first])
