"""Hold the real placement against the predicted one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from graphfit.runtimes import PlacedNode, Placement

SHOWN = 4


@dataclass(frozen=True)
class Disagreement:
    #: On the CPU, against the prediction.
    unexpected: tuple[PlacedNode, ...]
    #: Predicted for the CPU, and not found there.
    spared: tuple[PlacedNode, ...]


def disagreement(real: Placement, predicted: Placement) -> Disagreement:
    """A node of the runtime's own making cannot have been predicted by name, and is left out."""
    if not (real.loads and predicted.loads):
        return Disagreement((), ())
    return Disagreement(_missing_from(predicted.cpu, real.cpu), _missing_from(real.cpu, predicted.cpu))


def _missing_from(others: Sequence[PlacedNode], nodes: Sequence[PlacedNode]) -> tuple[PlacedNode, ...]:
    names, positions = {node.name for node in others}, {node.index for node in others} - {None}
    return tuple(
        node
        for node in nodes
        if not node.inserted and node.name not in names and (node.name or node.index not in positions)
    )


def listed(nodes: Sequence[PlacedNode]) -> str:
    shown = ", ".join(f"{node.name} ({node.op})".strip() for node in nodes[:SHOWN])
    return shown + (f" and {len(nodes) - SHOWN} more" if len(nodes) > SHOWN else "")


def _cause(nodes: Sequence[PlacedNode], real: Placement, predicted: Placement | None) -> str:
    """The toolchain's commonest reason, or else the simulator's."""
    if said := Counter(node.reason for node in nodes if node.reason):
        return f"; the toolchain says: {said.most_common(1)[0][0]}"
    if real.reasons:
        return f"; the toolchain says: {real.reasons[0]}"
    names = {node.name for node in nodes}
    expected = Counter(
        node.reason for node in (predicted.cpu if predicted else ()) if node.reason and node.name in names
    )
    return f"; the profile says: {expected.most_common(1)[0][0]}" if expected else "; it logged no reason"


def placement_failure(real: Placement, predicted: Placement | None, strict: bool) -> str | None:
    """Why this run is no proof that the accelerator did what was expected of it, or None."""
    if not real.loads:
        return f"it does not load on the target: {real.error}"
    if real.partitions == 0:
        return "the accelerator took nothing, and the whole model ran on the CPU" + _cause(
            real.cpu, real, predicted
        )
    if strict and real.cpu:
        return f"--strict allows no CPU fallback, and it is needed for {listed(real.cpu)}" + _cause(
            real.cpu, real, predicted
        )
    if predicted is None or not predicted.loads:
        return None
    found = disagreement(real, predicted)
    # A compiler that fuses reports a layer under another of its nodes' names; the count still holds.
    if len(found.unexpected) > len(found.spared):
        return (
            f"the accelerator took less than predicted: {listed(found.unexpected)} ran on the CPU"
            + _cause(found.unexpected, real, None)
        )
    if real.partitions > predicted.partitions > 0:
        return f"the model runs in {real.partitions} partitions, and {predicted.partitions} were predicted"
    return None
