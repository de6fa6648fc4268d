"""The Transposes that Rockchip's compiler leaves on the CPU, as seen with RKNN-Toolkit2 2.5.0.

Its layers work along the channels, so a MatMul gets a Transpose on either side. Transposes in a row cancel.
One is left wherever a layer wants another axis as its channels than the layer before it had.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from graphfit.graph import Graph, Node, Tensor, Unknown
from graphfit.graph.axes import permutation
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import between, like, whole_graph
from graphfit.targets.rockchip.facts import CHANNEL_GROUP
from graphfit.targets.rockchip.lowerings.layouts import (
    RAGGED,
    RESHAPES,
    Held,
    as_image,
    axis_of,
    fits_rk3588,
    misfit,
)

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

LONGEST_AXIS = 8192
ON_SECOND_AXIS = {
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "DepthToSpace", "GlobalAveragePool"),
    *("GlobalMaxPool", "Max", "MaxPool", "Resize"),
}
ON_LAST_AXIS = ("Gemm", "InstanceNormalization", "LayerNormalization", "MatMul")
ALONG_CHANNELS = ("CumSum", "GatherElements", "LpNormalization", "ReduceL2", "ReduceMean", "ReduceSum")


class Channels(NamedTuple):
    axis: int = 1
    moved_by: Node | None = None  # The model's own Transpose that took them there.
    image: Held | None = None  # As the last layer wrote them, while they stay one whole axis.
    reshaped_by: Node | None = None  # The last Reshape since, of those that the file has on other axes.


class _Tracker:
    def __init__(
        self, plan: Plan, objection: Callable[[int, int, int], str | None], has_ragged_planes: bool = False
    ) -> None:
        """`objection` takes the rank, and the sizes of the old and the new channels."""
        self._plan, self._object, self._has_ragged_planes = plan, objection, has_ragged_planes
        self._channels: dict[Tensor, Channels] = {}

    def visit_all(self, graph: Graph) -> None:
        for step in graph.nodes:
            with suppress(Unknown):
                self._visit(step)
        for tensor in graph.outputs:
            with suppress(Unknown):
                self._need(tensor, 1, None)

    def _visit(self, step: Node) -> None:
        fed = [tensor for tensor in step.inputs if tensor and not tensor.is_constant]
        if not fed:
            return
        if step.op in ON_SECOND_AXIS or not (step.op == "Transpose" or self._plan.is_accepted(step)):
            for tensor in fed:
                self._need(tensor, 1, step)
            if step.op in ON_SECOND_AXIS:
                self._channels[step.output] = Channels(image=_image(step.output, 1))
        elif step.op in ON_LAST_AXIS:
            self._need(fed[0], fed[0].rank - 1, step)
            last = step.output.rank - 1
            image = _image(step.output, last) if len(fed) == 1 else None
            self._channels[step.output] = Channels(last, image=image)
        elif step.op in ALONG_CHANNELS and (axis := axis_of(step)):
            self._need(fed[0], axis, step)
            self._channels[step.output] = Channels(axis if step.output.rank == fed[0].rank else 1)
        else:
            data = max(fed, key=lambda tensor: tensor.size)
            carried = self._carried(step, data)
            self._channels.update(dict.fromkeys(step.outputs, carried))
            for other in fed:
                if other is not data and other.shape == data.shape:
                    self._regroup(other, carried.axis)

    def _carried(self, step: Node, data: Tensor) -> Channels:
        channels, result = self._channels.get(data, Channels()), step.outputs[0]
        if step.op == "Transpose" and channels.axis < data.rank:
            order = permutation(step)
            if order.index(channels.axis) != channels.axis and data.rank <= 4 and data.is_static:
                self._plan.verdicts[step] = []  # Unless a reader turns out to need it.
            rest = [axis for axis in order if axis != channels.axis]
            kept = channels if rest == sorted(rest) else Channels()
            return kept._replace(axis=order.index(channels.axis), moved_by=step)
        if step.op not in RESHAPES and data.rank == result.rank:
            return channels if data.shape == result.shape else Channels(channels.axis, channels.moved_by)
        inner = math.prod(data.dims[channels.axis + 1 :])
        axes = [axis for axis in range(result.rank) if math.prod(result.dims[axis + 1 :]) == inner]
        if not axes or channels.axis >= data.rank or result.dim(axes[0]) != data.dim(channels.axis):
            return Channels(axes[0], channels.moved_by) if axes else Channels()
        is_hidden = step.op in RESHAPES and (channels.axis, axes[0]) != (1, 1)
        return channels._replace(axis=axes[0], reshaped_by=step if is_hidden else channels.reshaped_by)

    def _regroup(self, tensor: Tensor, axis: int) -> None:
        """Where the Transposes on either side of a Reshape cancel, it is one of an image's plane."""
        channels = self._channels.get(tensor, Channels())
        old, step = channels.image, channels.reshaped_by
        if not (self._has_ragged_planes and old and step and channels.axis == axis and tensor.is_float):
            return
        new = _image(tensor, axis)
        if new and new.dims[0] == old.dims[0] and not fits_rk3588(old, new, CHANNEL_GROUP):
            self._plan.verdicts[step] = [misfit(self._plan.profile.name, old, new, RAGGED, CHANNEL_GROUP)]

    def _need(self, tensor: Tensor, axis: int, reader: Node | None) -> None:
        if reader and self._plan.is_accepted(reader):
            self._regroup(tensor, axis)
        channels = self._channels.get(tensor, Channels())
        if channels.axis == axis or not 3 <= tensor.rank <= 4:
            return
        if objection := self._object(tensor.rank, tensor.dim(channels.axis), tensor.dim(axis)):
            target, step = self._plan.profile.name, channels.moved_by or self._insert(tensor, reader)
            self._plan.verdicts[step] = [
                Refusal("runtime", target, "Transpose", note=f"{target} {objection}")
            ]
        elif reader is None and channels.moved_by is None and len(tensor.graph.outputs) > 1:
            # It runs on the NPU, but after the CPU has reshaped the outputs before this one.
            self._plan.verdicts[self._insert(tensor, None)] = []

    def _insert(self, tensor: Tensor, reader: Node | None) -> Node:
        beside = reader or tensor.producer
        assert beside
        step = like(beside, "Transpose", [tensor], [between(tensor, tensor.dims)])
        self._plan.insert(step, self._plan.listed[beside][0], beside.order + (-1 if reader else 1))
        self._plan.redirect(tensor, step.output, reader)
        return step


def _image(tensor: Tensor, axis: int) -> Held | None:
    if not (tensor.is_static and 3 <= tensor.rank <= 4 and axis > 0):
        return None
    batch, *plane = (size for index, size in enumerate(tensor.dims) if index != axis)
    return Held(as_image((batch, tensor.dim(axis), *plane)), True)


def _too_long(rank: int, old: int, new: int) -> str | None:
    is_aligned = old % CHANNEL_GROUP == new % CHANNEL_GROUP == 0
    if min(old, new) == 1 or (old <= LONGEST_AXIS and (new <= LONGEST_AXIS or is_aligned)):
        return None
    return f"transposes an axis longer than {LONGEST_AXIS} on the CPU, and this has {max(old, new)}"


def _no_aligned_swap(rank: int, old: int, new: int) -> str | None:
    if rank == 3 and old % 4 == new % 4 == 0:
        return _too_long(rank, old, new)
    return "transposes on the NPU only the last two of three axes, and only if both are multiples of 4"


@whole_graph("rk3588-transposes")
def transpose_on_rk3588(plan: Plan, graph: Graph) -> None:
    """A Transpose runs on the NPU unless an axis is longer than 8,192, as YOLO's 8,400 anchors are."""
    _Tracker(plan, _too_long, has_ragged_planes=True).visit_all(graph)


@whole_graph("rk3566-transposes")
def transpose_on_rk3566(plan: Plan, graph: Graph) -> None:
    """Only a swap of the last two of three axes, both multiples of 4 and not too long, runs on the NPU."""
    _Tracker(plan, _no_aligned_swap).visit_all(graph)
