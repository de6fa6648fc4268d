"""How each of Rockchip's layers holds a tensor, and which changes between two such forms the NPU can make.

The NPU holds an image with its channels packed in groups of 16 bytes. Getting into or out of that layout
needs planes that fill whole groups; otherwise the Reshape is a CPU layer. All of it is measured with
RKNN-Toolkit2 2.5.0 in float16: `fits_rk3588` gives the unit of 744 of 746 different Reshape layers.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.graph.axes import around
from graphfit.profiles import Refusal

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
RAGGED = "height x width is not a multiple of {group}"
SUMS = ("ReduceMean", "ReduceSum")
ARITHMETIC = ("Add", "Div", "Mul", "Sub")
# Refused operators that are given four axes all the same.
IMAGES_ON_CPU = {
    *("ArgMax", "ArgMin", "Atan", "AveragePool", "Cast", "Conv", "ConvTranspose", "Cos", "Equal"),
    *("Erf", "Exp", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Log", "LogSoftmax"),
    *("MaxPool", "Not", "Pad", "Pow", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"),
    *("Sin", "Slice", "TopK", "Transpose", *ARITHMETIC),
}
# Accepted operators that are not.
OWN_AXES = ("HardSigmoid", "HardSwish")
# Accepted operators that work in the layout that they are given.
ANY_LAYOUT = ("Elu", "PRelu", "Sigmoid", "Softplus", "Tanh", "ThresholdedRelu")
ACTIVATIONS = ("Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Tanh")
# Operators that bring their axis to the channels.
ALONG_ONE_AXIS = ("CumSum", "GatherElements", "GLU", *SUMS)


class Held(NamedTuple):
    """How a layer holds a tensor."""

    dims: tuple[int, ...]
    is_packed: bool


def as_image(dims: tuple[int, ...]) -> tuple[int, ...]:
    if len(dims) == 3:
        return (*dims[:2], 1, dims[2])
    return (*dims, 1, 1) if len(dims) == 2 else (1,) * (4 - len(dims)) + dims


def _moves_whole_groups(old: Held, new: Held, group: int) -> bool:
    """Whether a Reshape only trades batches for whole groups of channels."""
    keeps_groups = old.dims[1] % group == new.dims[1] % group == 0
    return keeps_groups and math.prod(old.dims[2:]) == math.prod(new.dims[2:])


def fits_rk3588(old: Held, new: Held, group: int) -> bool:
    """`group` is the number of elements in 16 bytes."""

    def fills_groups(held: Held) -> bool:
        if not held.is_packed:
            return True
        batch, channels, height, width = held.dims
        if height * width == 1:
            return channels % group == 0 or (held is new and batch == 1)
        return height * width % group == 0

    if old.is_packed and new.is_packed:
        # One that only moves axes of size 1 becomes a Transpose.
        is_transpose = [size for size in old.dims if size > 1] == [size for size in new.dims if size > 1]
        if old.dims[3] == new.dims[3] or _moves_whole_groups(old, new, group) or is_transpose:
            return True
    return fills_groups(old) and fills_groups(new)


def fits_rk3566(old: Held, new: Held, group: int) -> bool:
    if old.is_packed and new.is_packed:
        return old.dims[:2] == new.dims[:2] or _moves_whole_groups(old, new, group)
    images = (held.dims for held in (old, new) if held.is_packed)
    return all(dims[2:] == (1, 1) and (dims[0] == 1 or dims[1] % group == 0) for dims in images)


def misfit(target: str, old: Held, new: Held, reason: str, group: int) -> Refusal:
    note = (
        f"{target} computes on four axes, and reshapes {list(old.dims)} to {list(new.dims)} on the CPU, "
        f"because {reason.format(group=group)}"
    )
    return Refusal("runtime", target, "Reshape", note=note)


def axis_of(step: Node) -> int | None:
    """The axis along which the step works, if there is only one."""
    axes = np.ravel(step.arg("axes", ()) if step.op.startswith("Reduce") else step.arg("axis", ()))
    return int(axes[0]) % step.inputs[0].rank if len(axes) == 1 else None


def held_by(step: Node | None, tensor: Tensor, plan: Plan) -> Held:
    """With no step, by the caller."""
    is_bound = step is not None and step.op == "Clip" and tensor in step.inputs[1:]
    if step and step.op in SUMS and step.inputs[0].rank > 4 and (axis := axis_of(step)) is not None:
        before, size, after = around(step.inputs[0].dims, axis)
        return Held((before, 1 if tensor.producer is step else size, 1, after), True)
    if step and step.op in ARITHMETIC and tensor.rank == 5 and step.output.dim(0) == 1:
        return Held(tensor.dims[1:], plan.is_accepted(step))
    if step is None or tensor.rank > 4 or is_bound or step.op in OWN_AXES:
        return Held(tensor.dims, tensor.rank == 4)
    if not plan.is_accepted(step):
        is_image = step.op in IMAGES_ON_CPU
        return Held(as_image(tensor.dims), False) if is_image else Held(tensor.dims, tensor.rank == 4)
    is_rows = tensor.rank == 2 and step.op not in ("MatMul", *ALONG_ONE_AXIS) and not plan.has_had("Gemm")
    image = (1, tensor.dim(0), 1, tensor.dim(1)) if is_rows else _image(step, tensor)
    return Held(image, step.op not in ANY_LAYOUT or _is_beside_image(step, plan))


def _image(step: Node, tensor: Tensor) -> tuple[int, ...]:
    dims, data = tensor.dims, step.inputs[0]
    image = (1, *dims, 1, 1) if tensor.rank == step.output.rank == 1 else as_image(dims)
    is_result = tensor.producer is step
    if (step.op == "InstanceNormalization" and is_result) or (
        step.op == "Einsum" and dims[2:] == data.dims[2:] and not _is_batched_product(step)
    ):
        return (*image[:2], 1, image[2] * image[3])
    if step.op == "MatMul" and len(dims) == 4 and dims[0] > 1:
        return (dims[0] * dims[1], dims[2], 1, dims[3])
    if step.op not in ALONG_ONE_AXIS or tensor.rank != data.rank or (axis := axis_of(step)) is None:
        return image
    if step.op == "GatherElements":  # A product for each line along the axis.
        return image if is_result else (tensor.size // max(dims[axis], 1), dims[axis], 1, 1)
    is_last = axis == 3
    if step.op == "ReduceMean" and is_last:
        is_matrix = sum(size > 1 for size in data.dims) <= 2  # Transposes are enough for that.
        return image if is_matrix else (1, dims[3], 1, math.prod(dims[:3]))
    is_transposed = step.op == "CumSum" and is_last and dims[0] == 1
    is_in_place = (step.op == "ReduceSum" and axis > 0) or (step.op != "ReduceMean" and axis == 1)
    if is_transposed or is_in_place or (data.dim(axis) == 1 and step.op != "CumSum"):
        return image
    return (math.prod(dims[:axis]), dims[axis], 1, math.prod(dims[axis + 1 :]))


def _is_batched_product(einsum: Node) -> bool:
    return len({tensor.dims[:2] for tensor in (*einsum.inputs, einsum.output)}) == 1 < len(einsum.inputs)


def _is_beside_image(step: Node, plan: Plan) -> bool:
    """Whether a run of layers that take any layout touches one that packs its channels."""
    if step.output.rank == 4:
        return True
    run, seen = [step], {step}
    for member in run:
        for each in (member.inputs[0].producer, *member.output.consumers):
            if each is None or each in seen:
                continue
            seen.add(each)
            if each.op in (*OWN_AXES, *RESHAPES) or not plan.is_accepted(each):
                continue
            if each.op not in ANY_LAYOUT:
                return True
            run.append(each)
    return False
