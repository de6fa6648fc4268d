"""What makes a model slow although its nodes are taken."""

from __future__ import annotations

from dataclasses import replace

from graphfit.graph import Node
from graphfit.linting.finding import Detected, detector
from graphfit.simulate.crossings import NATIVE_LAYOUT, in_device_layout, size_of
from graphfit.simulate.simulation import Simulation
from graphfit.simulate.work import accelerator_ms, planned_work
from graphfit.wording import counted, in_bytes

MANY = 100
FUSES = ("Conv", "ConvTranspose", "Gemm", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
FUSED = ("Relu", "Clip", "RELU", "RELU6", "RELU_N1_TO_1")
# An activation gives the same values before these as after them.
REARRANGES = (
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "DepthToSpace", "SpaceToDepth"),
    *("EXPAND_DIMS", "STRIDED_SLICE", "SLICE", "SQUEEZE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "Pad", "PAD"),
)


@detector("GF301", "warning")
def slower_than_cpu(simulation: Simulation) -> Detected:
    """The split model is likely to be slower than the CPU alone.

    Entering and leaving the partitions is estimated to cost more than the accelerator saves. Remove the
    islands, or run the model on the CPU. The estimate uses the figures in the profile's [cost] table;
    `graphfit bench` measures it on a device.
    """
    latency = simulation.latency
    is_split = simulation.loads and simulation.groups and simulation.cpu
    if is_split and simulation.macs is not None and latency.total_ms > latency.cpu_only_ms:
        basis = "estimated from round figures that have no source"
        if simulation.profile.cost.is_fitted:
            basis = f"estimated {latency.total_ms:.2g} ms against {latency.cpu_only_ms:.2g} ms"
        partitions = counted(len(simulation.groups), "partition")
        message = f"with {partitions} the model is likely slower than on the CPU alone ({basis})"
        yield message, ()


@detector("GF302", "note")
def launch_bound(simulation: Simulation) -> Detected:
    """Starting the many small operators takes longer than their work.

    Each operator has a fixed cost on an accelerator, however small its tensors. Use fused operators, batch
    the small steps of an unrolled loop, or leave so light a model on the CPU. It is an estimate from the
    profile's [cost] table, and a compiler that fuses well will do better.
    """
    launch_ms = simulation.profile.cost.launch_us / 1e3
    work = simulation.estimator.on_accelerator
    tiny = [step for step in simulation.index_of if 0 < work[step] < 2 * launch_ms]
    launches_ms = sum(min(work[step], launch_ms) for step in tiny)
    if len(tiny) >= MANY and launches_ms > simulation.latency.accelerator_ms / 2:
        share = launches_ms / simulation.latency.accelerator_ms
        message = (
            f"{len(tiny):,} of the accelerator's {len(simulation.index_of):,} operators do less work than it "
            f"takes to launch them; launches are an estimated {share:.0%} of its time"
        )
        yield message, [simulation.plan.listed[step][0] for step in tiny]


@detector("GF303", "note")
def broken_fusion(simulation: Simulation) -> Detected:
    """Something stands between a convolution and its activation.

    Accelerators apply a ReLU or a clip as they write the convolution's result, at no cost. With a reshape, a
    transpose, a pad or a partition's edge in between, it becomes a pass of its own over the whole tensor.
    Move the activation directly after the convolution.
    """
    broken: dict[str, list[Node]] = {}
    for step in simulation.index_of:
        if step.op in FUSES and step.attrs.get("fused_activation_function", "NONE") == "NONE":
            passed: list[str] = []
            reader = step.output.only_consumer
            while reader is not None and {reader.kind, reader.op} & set(REARRANGES) and len(passed) < 4:
                passed += [] if reader in simulation.plan.glue else [reader.op_type]
                reader = reader.output.only_consumer
            if reader is None or reader.op not in FUSED or len(simulation.plan.listed[reader]) > 1:
                continue
            if passed or simulation.index_of.get(reader) != simulation.index_of[step]:
                obstacle = ", ".join(passed) or "the partition's edge"
                key = f"{step.op_type} cannot fuse with its {reader.op_type} because of {obstacle}"
                broken.setdefault(key, []).append(simulation.plan.listed[step][0])
    for message, nodes in broken.items():
        yield f"{message} ({counted(len(nodes), 'place')})", nodes


@detector("GF304", "note")
def layout_change(simulation: Simulation) -> Detected:
    """The runtime will insert transposes that are not in the model.

    The device computes in another layout than the file's, so feature maps are rearranged on entering and
    leaving each partition, and around reshapes inside one. Fewer partitions mean fewer of them, and `graphfit
    fix` can give the model's own inputs and outputs the device's layout.
    """
    edges = [crossing for crossing in simulation.crossings if crossing.layout_change]
    inside = [
        tensor
        for tensor, index in in_device_layout(simulation.index_of, simulation.plan)
        if any(
            step and step.kind == "Reshape" and simulation.index_of.get(step) == index
            for step in (tensor.producer, *tensor.consumers)
        )
    ]
    if simulation.loads and (edges or inside):
        moved = sum(crossing.bytes or 0 for crossing in edges) + sum(size_of(each) or 0 for each in inside)
        places = [(sum(each.is_interface for each in edges), "at the model's inputs and outputs")]
        places += [(len(edges) - places[0][0], "at CPU nodes"), (len(inside), "around reshapes")]
        size = in_bytes(moved) if moved else "of dynamic size"
        message = (
            f"the runtime converts {counted(len(edges) + len(inside), 'tensor')} ({size}) between "
            f"{NATIVE_LAYOUT[simulation.profile.format]} and {simulation.profile.layout}: "
        )
        yield message + ", ".join(f"{count} {where}" for count, where in places if count), ()


@detector("GF305", "note")
def tiny_partition(simulation: Simulation) -> Detected:
    """A partition costs more to enter and leave than its nodes would take on the CPU.

    Removing the CPU nodes beside it joins it to its neighbours. If they must stay, the model is estimated to
    be faster with this partition on the CPU too, which some runtimes offer as a minimum partition size.
    """
    toll = 2 * simulation.profile.cost.crossing_us / 1e3
    times = [sum(simulation.estimator.on_cpu[step] for step in steps) for steps in simulation.groups]
    tiny = [partition for partition, time in zip(simulation.partitions, times, strict=True) if time < toll]
    if simulation.loads and 0 < len(tiny) < len(times):
        message = f"{len(tiny)} of the {len(times)} partitions are estimated to cost more than they save"
        yield f"{message}, such as {tiny[0]}", [node for partition in tiny for node in partition.nodes]


@detector("GF306", "warning")
def slow_engine(simulation: Simulation) -> Detected:
    """Layers are on the accelerator, but on its slow engine.

    Some accelerators have a fast engine for plain integer layers, and a general one for all else. The runtime
    reports both as accelerated. For a float model, or one with the wrong kind of weights, run `graphfit
    quantize` on the float original: it picks the scheme of the fast engine. `graphfit fix` rewrites the
    layers that it can, and with `--approximate` it also rounds per-channel weights again to one scale.
    """
    causes: dict[tuple[str, int, str], list[Node]] = {}
    for step, (engine, reasons) in simulation.engines.items():
        if reasons and simulation.estimator.macs[step]:
            causes.setdefault((engine, id(reasons[0].limit), str(reasons[0].found)), []).append(step)
    estimator, cost = simulation.estimator, simulation.profile.cost
    for (engine, *_), steps in causes.items() if simulation.loads else ():
        ops = " or ".join(dict.fromkeys(step.op_type for step in steps))
        reason = replace(simulation.engines[steps[0]][1][0], op=ops).message
        macs = sum(estimator.macs[step] or 0 for step in steps)
        message = f"the slow {engine} engine runs {counted(len(steps), 'layer')}"
        message += f" with {macs / simulation.accelerator_macs:.0%} of the accelerator's MACs"
        fast = sum(accelerator_ms(planned_work(simulation.plan, step), cost) for step in steps)
        slow = sum(estimator.on_accelerator[step] for step in steps)
        message += f" (an estimated {slow:.2g} ms against {fast:.2g} ms)" if cost.is_fitted else ""
        yield f"{message}: {reason}", [simulation.plan.listed[step][0] for step in steps]
