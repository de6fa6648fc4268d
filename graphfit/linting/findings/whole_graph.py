"""What keeps the whole model off the accelerator."""

from __future__ import annotations

from graphfit.decoding.decoder import recognise
from graphfit.formats.named_sizes import how_to_size
from graphfit.linting.finding import Detected, detector
from graphfit.profiles import Support, load_profile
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
        cache = ", or convert its cache with `fix --static-cache LENGTH`" * bool(recognise(simulation.model))
        yield f"dynamic input shapes: {blocked}; set the sizes with {how_to_size(inputs)}{cache}", nodes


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


@detector("GF208", "warning")
def fails_on_fallback(simulation: Simulation) -> Detected:
    """The model fails on the devices where the runtime falls back to a lesser backend.

    LiteRT's GPU delegate uses OpenGL on a phone that has no OpenCL. The application then gets an error, or
    runs on the CPU. If such devices matter, add the named target to those that you lint and fix for.
    """
    name = simulation.profile.partitioning.options.get("fallback")
    if not name or not simulation.loads:
        return
    support = Support(load_profile(name, simulation.profile.format))
    failing = {
        step: refusal
        for step in simulation.index_of
        if step not in simulation.plan.verdicts
        for refusal in support.refusals(step)
        if refusal.effect == "fail"
    }
    if failing:
        cause = next(iter(failing.values())).message
        nodes = [node for step in failing for node in simulation.nodes_of(step)]
        yield f"the model may not load on some devices; see `--target {name}`: {cause}", nodes
