"""The Reshapes with which Rockchip's compiler brings tensors to four axes, and where each one runs."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from graphfit.graph import Graph, Node, Tensor, Unknown
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import between, constant, like, whole_graph
from graphfit.simulate.lowerings.rknn_layouts import ACTIVATIONS, RESHAPES, Held, fits_npu, held_by

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan


class _Reshaper:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._made: dict[tuple[Tensor, Held], Tensor] = {}

    def passes_through(self, step: Node) -> bool:
        """Reshapes merge with each other, even across an activation that has too many axes."""
        if step.op in RESHAPES:
            return True
        return step.op in ACTIVATIONS and len(step.output.shape or ()) > 4 and self._plan.is_accepted(step)

    def connect(self, tensor: Tensor, reader: Node | None) -> None:
        source, last = tensor, tensor.made_by(*RESHAPES)
        while source.producer and self.passes_through(source.producer):
            source = source.producer.inputs[0]
        old, new = held_by(source.producer, source, self._plan), held_by(reader, tensor, self._plan)
        if old.dims == new.dims:
            return
        if (source, new) not in self._made:
            refusals = self._refusals(tensor, old, new)
            self._made[source, new] = tensor if last else self._insert(tensor, reader, refusals)
            if last and refusals and not _splits_heads(old, new, source.producer, reader):
                self._rename(last, refusals)
            elif last and self._plan.is_accepted(last):
                self._plan.verdicts[last] = []  # Unlike those that merge into it, it is a layer.
        if last is None and (view := self._made[source, new]).shape == tensor.shape:
            self._plan.redirect(tensor, view, reader)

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
        while (earlier := step.inputs[0].made_by(*RESHAPES)) and earlier.output.only_consumer:
            self._plan.rewire(step, 0, earlier.inputs[0])
            self._plan.remove(earlier)

    def _insert(self, tensor: Tensor, reader: Node | None, refusals: list[Refusal]) -> Tensor:
        plan, beside = self._plan, reader or tensor.producer
        assert beside
        step = like(
            beside, "Reshape", [tensor, constant(beside, tensor.dims)], [between(tensor, tensor.dims)]
        )
        plan.insert(
            step, plan.listed[beside][0], tensor.producer.order + 1 if tensor.producer else beside.order - 1
        )
        plan.verdicts[step] = refusals
        return step.output


def _splits_heads(old: Held, new: Held, writer: Node | None, reader: Node | None) -> bool:
    """Around attention the heads go into the batch, and the Reshape that is left fits the NPU."""

    def by_head(held: Held, step: Node | None) -> Held:
        if step is None or step.op not in ("MatMul", "Split", "Transpose") or not held.is_packed:
            return held
        batch, heads, depth, tokens = held.dims
        return Held((batch * heads, depth, 1, tokens), True) if depth % 8 == 0 else held

    return old.is_packed and new.is_packed and fits_npu(by_head(old, writer), by_head(new, reader), 8)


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
