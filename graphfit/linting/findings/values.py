"""Values that a float16 device cannot hold, or cannot compute with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from graphfit.errors import InputError
from graphfit.linting.finding import Finding, document
from graphfit.simulate.simulation import Simulation
from graphfit.wording import counted

if TYPE_CHECKING:
    from graphfit.runtimes.placement import Values
    from graphfit.simulate.hazards import Hazard

OUT_OF_RANGE = document(
    "GF404",
    "value-outside-float16",
    "error",
    """On the data given with `--data`, a tensor leaves the range in which the device computes rightly.

    Float16 ends at 65504 and keeps few digits below 0.00002, and some kernels fail sooner. The usual causes
    are the squares in a spelled-out norm and the result of a feed-forward layer. The message names the first
    such tensor. It is a warning if the outputs survive, as estimated by a run in float16 on the CPU.
    `graphfit fix --data` guards the norm, or scales the tensor by a power of two and undoes that later.
    """,
)
LOST_INDEX = document(
    "GF405",
    "index-in-floats",
    "error",
    """An index is computed in floats, and can pass 2048.

    Float16 holds only even numbers from there, and only multiples of 4 from 4096, so y * width + x picks
    the wrong element. `graphfit fix` moves the arithmetic into integers.
    """,
)
RISKY_INPUT = document(
    "GF406",
    "input-may-leave-kernel-range",
    "warning",
    """The device computes an operator wrongly beyond some value, and nothing keeps its input from that.

    `--data` shows whether it gets there. Unless that data stays clear, `graphfit fix` clips the input, which
    leaves the result as it is.
    """,
)


def value_findings(simulation: Simulation, feeds: Sequence[Values] = ()) -> list[Finding]:
    """With no feeds, what the graph alone shows."""
    profile = simulation.profile
    if profile.precision != "float16" or not simulation.index_of:
        return []
    if feeds:
        return list(_on_data(simulation, feeds))
    risky = {"Cast", *(op for each in profile.arithmetic.domains if each.max is None for op in each.ops)}
    if not any(step.op in risky for step in simulation.index_of):
        return []
    from graphfit.simulate.hazards import hazards_on

    return list(_grouped(simulation, list(hazards_on(simulation, {}))))


def _on_data(simulation: Simulation, feeds: Sequence[Values]) -> Iterator[Finding]:
    from graphfit.simulate.hazards import hazards_on
    from graphfit.validation.emulation import RIGHT_DB, Emulator, closeness_db

    with Emulator() as emulator:
        expected, seen = emulator.survey(simulation.model, feeds)
        if not any(expected):
            raise InputError(f"{simulation.model.name}: it does not run on --data: {emulator.error}")
        hazards = list(hazards_on(simulation, seen))
        runs = zip(expected, emulator.as_target(simulation, feeds), strict=True) if hazards else ()
        worst = min((closeness_db(want, got) for want, got in runs if want and got), default=None)
    for finding in _grouped(simulation, hazards):
        if worst is not None and worst >= RIGHT_DB:
            yield replace(
                finding, severity="warning", message=f"{finding.message}; the outputs survive", fix=None
            )
        else:
            effect = "" if worst is None else f"; the outputs keep about {max(worst, 0):.0f} dB"
            yield replace(finding, message=finding.message + effect)


def _grouped(simulation: Simulation, hazards: Sequence[Hazard]) -> Iterator[Finding]:
    groups: dict[str, list[Hazard]] = {}
    manuals = {each.code: each for each in (OUT_OF_RANGE, LOST_INDEX, RISKY_INPUT)}
    # Small values are common and mostly harmless, so they are named only where nothing else is wrong.
    for hazard in [each for each in hazards if each.kind != "underflow"] or hazards:
        manual = LOST_INDEX if hazard.kind == "index" else OUT_OF_RANGE if hazard.is_certain else RISKY_INPUT
        groups.setdefault(manual.code, []).append(hazard)
    for code, found in groups.items():
        first, others = found[0], len({each.tensor for each in found}) - 1
        more = f" (and {counted(others, 'later tensor')})" if others else ""
        nodes = [node for each in found for node in simulation.nodes_of(each.step)[:1]]
        yield manuals[code].finding(f"{first}{more}", nodes, first.cure)
