"""What keeps the whole model off the accelerator."""

from __future__ import annotations

from graphfit.formats.named_sizes import how_to_size
from graphfit.linting.finding import Detected, detector
from graphfit.simulate.simulation import Simulation
from graphfit.wording import counted


@detector("GF201", "error")
def does_not_load(simulation: Simulation) -> Detected:
    """The target takes the whole graph or nothing, and refuses some nodes.

    There is no CPU fallback on this runtime, so one refused node means that the model does not load. Every
    such node must be rewritten, or cut off with `graphfit fix --split-tail`.
    """
    for blocker in simulation.blockers:
        if blocker.is_fatal and blocker.refusal.effect != "fail" and blocker.refusal.fact != "opset":
            yield f"the model does not load, as there is no CPU fallback: {blocker.message}", blocker.nodes


@detector("GF202", "error")
def compiler_fails(simulation: Simulation) -> Detected:
    """The model holds a pattern on which the vendor's compiler fails outright.

    The runtime does not fall back for these nodes: it hands them to the compiler, which then refuses, crashes
    or hangs. Some runtimes answer that by running everything on the CPU without a word.
    """
    for blocker in simulation.blockers:
        if blocker.refusal.effect == "fail" and blocker.refusal.fact != "opset":
            yield f"the model does not compile: {blocker.message}", blocker.nodes


@detector("GF203", "error")
def dynamic_input(simulation: Simulation) -> Detected:
    """An input has a dynamic size, and the target needs static shapes.

    Every node that the size reaches is refused, along with the shape arithmetic that would otherwise be
    folded away. Give a named size with `--dim batch_size=1`, or a shape with `--shape x=1x3x224x224`.
    `graphfit fix` writes them into the model.
    """
    inputs = [tensor for tensor in simulation.model.graph.inputs if not tensor.is_static]
    nodes = [node for each in simulation.blockers if each.refusal.is_dynamic_shape for node in each.nodes]
    if inputs and nodes:
        blocked = f"{simulation.profile.name} refuses {counted(len(nodes), 'node')}"
        yield f"dynamic input shapes: {blocked}; set the sizes with {how_to_size(inputs)}", nodes


@detector("GF204", "error")
def opset_out_of_range(simulation: Simulation) -> Detected:
    """The model's opset is outside the range that the target reads.

    Export the model again with an opset in the range, or let `graphfit fix` convert it.
    """
    if simulation.opset_refusal:
        yield simulation.opset_refusal.message, ()


@detector("GF205", "error")
def nothing_accelerated(simulation: Simulation) -> Detected:
    """No node runs on the accelerator.

    The model loads and gives right results, all on the CPU, so nothing but its speed shows the fault. The
    other findings give the causes.
    """
    if simulation.loads and simulation.cpu and not simulation.groups:
        target = simulation.profile.name
        yield f"nothing runs on {target}: the whole model stays on the CPU", ()


@detector("GF207", "warning")
def mostly_on_cpu(simulation: Simulation) -> Detected:
    """The accelerator gets a partition, but most of the arithmetic stays on the CPU.

    A head or tail that holds the convolutions is no small matter: the model gains little from the device. The
    blocker with the largest gain is the one to remove.
    """
    share = simulation.mac_share
    if simulation.loads and simulation.groups and share is not None and share < 0.5:
        yield f"{1 - share:.0%} of the MACs stay on the CPU", ()
