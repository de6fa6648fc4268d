"""How the device's results differ from the model's."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from graphfit.graph import Node, Tensor, Unknown
from graphfit.linting.finding import Detected, detector
from graphfit.numerics.half import FLOAT16_MAX, FLOAT16_ROUNDS_TO_ZERO
from graphfit.simulate.simulation import Simulation
from graphfit.wording import counted, in_bytes

# Constants are read smallest first, up to this much in all, so that a huge model still lints at once.
MOST_BYTES = 16 << 20
# Their constants are settings or mean "no bound", and are not computed with.
NOT_ARITHMETIC = ("Resize", "Upsample", "QuantizeLinear", "DequantizeLinear")


@detector("GF401", "note")
def hidden_conversion(simulation: Simulation) -> Detected:
    """The device computes in another float type than the model's.

    Tensors are converted on entering and leaving each partition, which takes time, and float16 keeps only
    about three digits, up to 65504. The message gives the precision of each segment. `graphfit validate`
    measures the error where the toolchain can run the model.
    """
    converted = [crossing for crossing in simulation.crossings if crossing.precision_change]
    if not converted or not simulation.loads:
        return
    types = " and ".join(sorted({name for each in converted for name in each.precision_change or ()}))
    segments = []
    for precision, run in groupby(
        simulation.partitions, lambda each: f"{each.precision} on the {each.device}"
    ):
        first, *rest = (partition.index for partition in run)
        span = f"partitions {first} to {rest[-1]}" if rest else f"partition {first}"
        segments.append(f"{span} in {precision}")
    on_cpu = sorted({out.type_name for step in simulation.refusals for out in step.outputs if out.is_float})
    segments = (
        segments[:6] + ["..."] * (len(segments) > 6) + [f"the CPU in {'+'.join(on_cpu)}"] * bool(on_cpu)
    )
    moved = sum(crossing.bytes or 0 for crossing in converted)
    size = in_bytes(moved) if moved else "of dynamic size"
    count = counted(len(converted), "tensor")
    yield f"the runtime converts {count} ({size}) between {types}: {'; '.join(segments)}", ()


@detector("GF402", "warning")
def outside_float16(simulation: Simulation) -> Detected:
    """A constant does not fit in float16, in which the device computes.

    Above 65504 it becomes infinite or is clamped: an attention mask of -3.4e38 times 0 is then NaN. Below
    3e-8 it becomes 0: an epsilon of 1e-12 no longer guards a division. Use -1e4 for masks and at least 1e-6
    for epsilons, or rescale the weights. Only the smallest 16 MB of constants are read.
    """
    large: dict[Tensor, float] = {}
    small: dict[Tensor, float] = {}
    readers = _half_constants(simulation)
    for tensor, low, high in _ranges(list(readers)):
        peak = low if -low > high else high
        if abs(peak) > FLOAT16_MAX and any(step.kind != "Clip" for step in readers[tensor]):
            large[tensor] = peak
        elif 0 < abs(peak) < FLOAT16_ROUNDS_TO_ZERO and tensor.size == 1:
            small[tensor] = peak
    for found, fate in ((large, "beyond float16's 65504"), (small, "which float16 rounds to 0")):
        if found:
            first = max(found, key=lambda tensor: abs(found[tensor]))
            more = f" (and {counted(len(found) - 1, 'more constant')})" if len(found) > 1 else ""
            nodes = [simulation.plan.listed[step][0] for tensor in found for step in readers[tensor]]
            yield f"{first.name} holds {found[first]:.3g}, {fate}{more}", nodes


@detector("GF403", "error")
def wrong_result(simulation: Simulation) -> Detected:
    """The accelerator takes a node, but is known to compute something else.

    Nothing fails and nothing falls back: the outputs are just wrong. `graphfit fix` swaps the node for a form
    that the device gets right, where there is an exact one; `graphfit validate` shows the error.
    """
    causes: dict[str, list[Node]] = {}
    for node, refusal in simulation.miscomputed:
        causes.setdefault(refusal.message, []).append(node)
    yield from causes.items()


def _half_constants(simulation: Simulation) -> dict[Tensor, list[Node]]:
    readers: dict[Tensor, list[Node]] = {}
    for partition in simulation.partitions:
        if simulation.float_type(partition.device) != "float16":
            continue
        for step in partition.steps:
            for tensor in step.inputs if step.kind not in NOT_ARITHMETIC else ():
                if tensor.is_constant and tensor.is_static and tensor.type_name in ("float32", "float64"):
                    readers.setdefault(tensor, []).append(step)
    return readers


def _ranges(tensors: list[Tensor]) -> Iterator[tuple[Tensor, float, float]]:
    """The least and greatest finite value of each. Infinities are the same in float16."""
    budget = MOST_BYTES
    for tensor in sorted(tensors, key=lambda tensor: tensor.nbytes):
        budget -= tensor.nbytes
        if budget < 0:
            return
        try:
            values = tensor.array()
        except Unknown:
            continue
        low, high = values.min(initial=0), values.max(initial=0)
        if not np.isfinite([low, high]).all():
            finite = values[np.isfinite(values)]
            low, high = finite.min(initial=0), finite.max(initial=0)
        yield tensor, float(low), float(high)
