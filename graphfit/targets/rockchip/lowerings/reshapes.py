"""The Reshapes with which Rockchip's compiler brings tensors to four axes, and where each one runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from graphfit.graph import Graph, Node, Tensor, Unknown
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import between, constant, like, whole_graph
from graphfit.simulate.policies import feeders
from graphfit.targets.rockchip.lowerings.layouts import (
    ACTIVATIONS,
    ARITHMETIC,
    RAGGED,
    RESHAPES,
    SUMS,
    Held,
    fits_rk3566,
    fits_rk3588,
    held_by,
    misfit,
)

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

WIDEST_IMAGE = 65536
# The importer moves a wide Reshape past other readers.
NEED_THEIR_WIDTH = ("Conv", "Max", "MaxPool", *SUMS)
AROUND_PRODUCTS = (*ARITHMETIC, *RESHAPES, "Gather", "Slice", "Split", "Transpose")


class _Reshaper:
    def __init__(self, plan: Plan, fits: Callable[[Held, Held, int], bool], reason: str) -> None:
        self._plan, self._fits, self._reason = plan, fits, reason
        self._made: dict[tuple[Tensor, Held], Tensor] = {}

    def connect_all(self, graph: Graph) -> None:
        edges: list[tuple[Tensor, Node | None]] = [
            (tensor, step)
            for step in graph.nodes
            if not self._passes_through(step)
            for tensor in dict.fromkeys(step.inputs)
        ]
        for tensor, reader in [*edges, *((tensor, None) for tensor in graph.outputs)]:
            if tensor and not tensor.is_constant:
                with suppress(Unknown):
                    self._connect(tensor, reader)

    def _passes_through(self, step: Node) -> bool:
        """Reshapes merge with each other, even across an activation that has too many axes."""
        if step.op in RESHAPES:
            return True
        return step.op in ACTIVATIONS and len(step.output.shape or ()) > 4 and self._plan.is_accepted(step)

    def _connect(self, tensor: Tensor, reader: Node | None) -> None:
        source, last = tensor, tensor.made_by(*RESHAPES)
        while source.producer and self._passes_through(source.producer):
            source = source.producer.inputs[0]
        old, new = held_by(source.producer, source, self._plan), held_by(reader, tensor, self._plan)
        if old.dims == new.dims:
            return
        if self._is_too_wide(old, new, reader):
            last = None  # The reader is the cause.
        if (source, new) not in self._made:
            is_free = _is_between_cpu_layers(source, reader, self._plan)
            refusals = [] if is_free else self._refusals(tensor, old, new, reader)
            self._made[source, new] = tensor if last else self._insert(tensor, reader, refusals)
            if last and refusals and not self._splits_heads(old, new, source.producer, reader):
                self._rename(last, refusals)
            elif last and self._plan.is_accepted(last):
                self._plan.verdicts[last] = []  # Unlike those that merge into it, it is a layer.
        if last is None and (view := self._made[source, new]).shape == tensor.shape:
            self._plan.redirect(tensor, view, reader)

    def _splits_heads(self, old: Held, new: Held, writer: Node | None, reader: Node | None) -> bool:
        if not (old.is_packed and new.is_packed):
            return False
        return self._fits(_by_head(old, writer), _by_head(new, reader), 8)

    def _is_too_wide(self, old: Held, new: Held, reader: Node | None) -> bool:
        is_widened = new.is_packed and new.dims[3] > max((WIDEST_IMAGE, *old.dims))
        return is_widened and self._reason == RAGGED and reader is not None and reader.op in NEED_THEIR_WIDTH

    def _refusals(self, tensor: Tensor, old: Held, new: Held, reader: Node | None) -> list[Refusal]:
        target = self._plan.profile.name
        if tensor.type_name in ("int32", "int64"):
            note = f"{target} reshapes {tensor.type_name} tensors on the CPU"
            return [Refusal("runtime", target, "Reshape", note=note)]
        group = 8 if tensor.is_float else 16
        if self._is_too_wide(old, new, reader):
            return [misfit(target, old, new, f"that is wider than {WIDEST_IMAGE}", group)]
        return [] if self._fits(old, new, group) else [misfit(target, old, new, self._reason, group)]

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


def _is_between_cpu_layers(source: Tensor, reader: Node | None, plan: Plan) -> bool:
    """There a Reshape of integers that nothing else reads is listed as the NPU's."""
    if source.is_float or not (source.producer and source.only_consumer and reader):
        return False
    return not plan.is_accepted(source.producer) and not plan.is_accepted(reader)


def _readers(step: Node) -> list[Node]:
    return [reader for tensor in step.outputs for reader in tensor.consumers]


def _reaches_product(step: Node, onward: Callable[[Node], Iterable[Node]], hops: int = 6) -> bool:
    if step.op == "MatMul":
        return True
    is_passed = step.op in AROUND_PRODUCTS and sum(not t.is_constant for t in step.inputs if t) == 1
    return is_passed and hops > 0 and any(_reaches_product(each, onward, hops - 1) for each in onward(step))


def _by_head(held: Held, step: Node | None) -> Held:
    """Around attention the heads go into the batch, and the Reshape that is left may fit the NPU."""
    if step is None or not (_reaches_product(step, feeders) or _reaches_product(step, _readers)):
        return held
    batch, heads, depth, tokens = held.dims
    return Held((batch * heads, depth, 1, tokens), True) if depth % 8 == 0 else held


@whole_graph("rk3576-reshapes")
def reshape_on_rk3576(plan: Plan, graph: Graph) -> None:
    """Every Reshape of floats runs on the NPU."""
    _Reshaper(plan, lambda old, new, group: True, "").connect_all(graph)


@whole_graph("rk3588-reshapes")
def reshape_on_rk3588(plan: Plan, graph: Graph) -> None:
    """A Reshape runs on the NPU if height x width is a multiple of 8, and in a few other cases."""
    _Reshaper(plan, fits_rk3588, RAGGED).connect_all(graph)


@whole_graph("rk3566-reshapes")
def reshape_on_rk3566(plan: Plan, graph: Graph) -> None:
    """A Reshape runs on the NPU if it only regroups height and width, or the image is one pixel."""
    _Reshaper(plan, fits_rk3566, "its NPU only regroups height and width").connect_all(graph)
