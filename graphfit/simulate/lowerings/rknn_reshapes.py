"""The Reshapes with which Rockchip's compiler brings tensors to four axes, and where each one runs.

The NPU holds an image with its channels packed in groups of 16 bytes. Getting into or out of that layout
needs planes that fill whole groups; otherwise the Reshape is a CPU layer. All of it is measured with
RKNN-Toolkit2 2.5.0 in float16: `fits_npu` gives the unit of 744 of 746 different Reshape layers.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from graphfit.graph import Graph, Node, Tensor, Unknown
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import between, constant, like, whole_graph

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
# Refused operators that are given four axes all the same.
IMAGES_ON_CPU = {
    *(
        "ArgMax",
        "ArgMin",
        "AveragePool",
        "Cast",
        "Conv",
        "ConvTranspose",
        "Cos",
        "Div",
        "Equal",
        "Erf",
        "Exp",
    ),
    *("Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Log", "LogSoftmax", "MaxPool", "Not"),
    *("Pad", "Pow", "ReduceLogSumExp", "ReduceMax", "ReduceMin", "Sin", "Slice", "TopK", "Transpose"),
}
# Accepted operators that work in the layout that they are given.
ANY_LAYOUT = ("Elu", "PRelu", "Softplus", "ThresholdedRelu")
ACTIVATIONS = ("Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Tanh")


@dataclass(frozen=True)
class Held:
    """How a layer holds a tensor."""

    dims: tuple[int, ...]
    is_packed: bool


def as_image(dims: tuple[int, ...]) -> tuple[int, ...]:
    if len(dims) == 3:
        return (*dims[:2], 1, dims[2])
    return (*dims, 1, 1) if len(dims) == 2 else (1,) * (4 - len(dims)) + dims


def fits_npu(old: Held, new: Held, group: int) -> bool:
    """`group` is the number of elements in 16 bytes."""

    def fills_groups(held: Held) -> bool:
        if not held.is_packed:
            return True
        batch, channels, height, width = held.dims
        if height * width == 1:
            return channels % group == 0 or (held is new and batch == 1)
        return height * width % group == 0

    if old.is_packed and new.is_packed:
        (_, before, *old_plane), (_, after, *new_plane) = old.dims, new.dims
        keeps_groups = before % group == after % group == 0
        keeps_planes = old_plane[0] * old_plane[1] == new_plane[0] * new_plane[1]
        # One that only moves axes of size 1 becomes a Transpose.
        is_transpose = [size for size in old.dims if size > 1] == [size for size in new.dims if size > 1]
        if old_plane[1] == new_plane[1] or (keeps_groups and keeps_planes) or is_transpose:
            return True
    return fills_groups(old) and fills_groups(new)


class _Reshaper:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._accepted: dict[Node, bool] = {}
        self._made: set[tuple[Tensor, Held]] = set()

    def _is_accepted(self, step: Node) -> bool:
        if step not in self._accepted:
            verdict, seen = self._plan.verdicts.get(step), self._plan.views.get(step, step)
            self._accepted[step] = not (self._plan.support.refusals(seen) if verdict is None else verdict)
        return self._accepted[step]

    def passes_through(self, step: Node) -> bool:
        """Reshapes merge with each other, even across an activation that has too many axes."""
        if step.op in RESHAPES:
            return True
        return step.op in ACTIVATIONS and len(step.output.shape or ()) > 4 and self._is_accepted(step)

    def held_by(self, step: Node | None, tensor: Tensor) -> Held:
        """With no step, by the caller."""
        if step is None or tensor.rank > 4 or (step.op == "Clip" and tensor in step.inputs[1:]):
            return Held(tensor.dims, tensor.rank == 4)
        image = as_image(tensor.dims)
        if not self._is_accepted(step):
            return Held(image, False) if step.op in IMAGES_ON_CPU else Held(tensor.dims, tensor.rank == 4)
        if step.op == "InstanceNormalization":
            image = (*image[:2], 1, image[2] * image[3])
        elif step.op in ("CumSum", "GatherElements"):  # A product for each line along the axis.
            line = tensor.dim(int(np.ravel(step.arg("axis"))[0]))
            image = (tensor.size // max(line, 1), line, 1, 1)
        return Held(image, step.op not in ANY_LAYOUT or _is_beside_image(step))

    def connect(self, tensor: Tensor, reader: Node | None) -> None:
        source, last = tensor, tensor.made_by(*RESHAPES)
        while source.producer and self.passes_through(source.producer):
            source = source.producer.inputs[0]
        old, new = self.held_by(source.producer, source), self.held_by(reader, tensor)
        if old.dims == new.dims or (source, new) in self._made:
            return
        self._made.add((source, new))
        refusals = self._refusals(tensor, old, new)
        if last is None:
            self._insert(tensor, reader, refusals)
        elif refusals and not _splits_heads(old, new, source.producer, reader):
            self._rename(last, refusals)

    def _refusals(self, tensor: Tensor, old: Held, new: Held) -> list[Refusal]:
        target = self._plan.profile.name
        if tensor.type_name in ("int32", "int64"):
            note = f"{target} reshapes {tensor.type_name} tensors on the CPU"
        elif fits_npu(old, new, group := 8 if tensor.is_float else 16):
            return []
        else:
            note = (
                f"{target} computes on four axes, and reshapes {list(old.dims)} to {list(new.dims)} on the "
                f"CPU, because height x width is not a multiple of {group}"
            )
        return [Refusal("runtime", target, "Reshape", note=note)]

    def _rename(self, step: Node, refusals: list[Refusal]) -> None:
        step.op = step.kind = "Reshape"
        self._plan.verdicts[step] = refusals

    def _insert(self, tensor: Tensor, reader: Node | None, refusals: list[Refusal]) -> None:
        plan, beside = self._plan, reader or tensor.producer
        if beside is None:
            return
        view = between(tensor, tensor.dims)
        step = like(beside, "Reshape", [tensor, constant(beside, tensor.dims)], [view])
        plan.insert(step, plan.listed[beside][0], beside.order + (-1 if reader else 1))
        plan.verdicts[step] = refusals
        if reader is None:
            outputs = tensor.graph.outputs
            outputs[outputs.index(tensor)], view.is_output, tensor.is_output = view, True, False
        for index in [index for index, each in enumerate(reader.inputs if reader else ()) if each is tensor]:
            assert reader
            plan.rewire(reader, index, view)


def _splits_heads(old: Held, new: Held, writer: Node | None, reader: Node | None) -> bool:
    """Around attention the heads go into the batch, and the Reshape that is left fits the NPU."""

    def by_head(held: Held, step: Node | None) -> Held:
        if step is None or step.op not in ("MatMul", "Split", "Transpose") or not held.is_packed:
            return held
        batch, heads, depth, tokens = held.dims
        return Held((batch * heads, depth, 1, tokens), True) if depth % 8 == 0 else held

    return old.is_packed and new.is_packed and fits_npu(by_head(old, writer), by_head(new, reader), 8)


def _is_beside_image(step: Node) -> bool:
    maker = step.inputs[0].producer
    return step.output.rank == 4 or (maker is not None and maker.op not in (*ANY_LAYOUT, "Reshape"))


@whole_graph("rknn-four-axes")
def reshape_to_four_axes(plan: Plan, graph: Graph) -> None:
    reshaper = _Reshaper(plan)
    edges: list[tuple[Tensor, Node | None]] = [
        (tensor, step)
        for step in graph.nodes
        if not reshaper.passes_through(step)
        for tensor in dict.fromkeys(step.inputs)
        if tensor and not tensor.is_constant
    ]
    for tensor, reader in [*edges, *((tensor, None) for tensor in graph.outputs if not tensor.is_constant)]:
        with suppress(Unknown):
            reshaper.connect(tensor, reader)
