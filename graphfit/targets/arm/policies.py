"""Vela's grouping: it schedules the graph depth first, moves CPU operators aside, and packs what is adjacent.

Each unbroken run of NPU work in the schedule becomes one `ethos-u` operator. Vela does not look for the
fewest runs, so the count depends on the order of the outputs and of each operator's inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from graphfit.formats.tflite.source import is_variable
from graphfit.graph import Node, Tensor
from graphfit.profiles import Profile
from graphfit.simulate.policies import Labels, policy

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
JOINS = ("CONCATENATION", "PACK")
CUTS = ("SPLIT", "SPLIT_V", "UNPACK", "SLICE", "STRIDED_SLICE")


@dataclass(eq=False)
class Job:
    """One entry of the schedule: a node, or the part of one that copies one input or fills one output."""

    node: Node
    on_npu: bool
    inputs: list[Tensor]
    is_free: bool = False  # It only renames memory, so nothing runs for it.
    after: list[Job] = field(default_factory=list)


@policy("vela")
def vela(nodes: Sequence[Node], labels: Labels, profile: Profile) -> list[list[Node]]:
    """Depth first from the last output. CPU operators move to the start or the end if they can."""
    if not labels or not nodes:
        return []
    schedule = _depth_first(_roots(nodes, labels))
    working = _reordered([job for job in schedule if not job.is_free])
    runs = [list(run) for on_npu, run in groupby(working, lambda job: job.on_npu) if on_npu]
    run_of = {job: index for index, run in enumerate(runs) for job in run}
    # A free job belongs with the work that it reads, or else with the work that reads it.
    for job in schedule:
        if job.is_free and (places := [run_of[earlier] for earlier in job.after if earlier in run_of]):
            run_of[job] = max(places)
    for job in reversed(schedule):
        for earlier in job.after if job in run_of else ():
            if earlier.is_free:
                run_of.setdefault(earlier, run_of[job])
    home = {job.node: run_of[job] for job in schedule if job in run_of}
    groups: list[list[Node]] = [[] for _ in runs]
    for node in nodes:
        if node in home:
            groups[home[node]].append(node)
    # A run may hold nothing but one of the copies of a concatenation.
    return [group or [run[0].node] for group, run in zip(groups, runs, strict=True)]


def _roots(nodes: Sequence[Node], labels: Labels) -> list[Job]:
    """The jobs that write the graph's outputs or have none, each linked to those that it waits for."""
    writers: dict[Tensor, list[Job]] = {}
    silent = []
    for node in nodes:
        inputs, on_npu = [tensor for tensor in node.inputs if tensor], node in labels
        if on_npu and node.op in JOINS:
            jobs = writers[node.output] = [Job(node, True, [tensor]) for tensor in inputs]
        elif on_npu and node.op in CUTS:
            jobs = [Job(node, True, inputs, _is_read_in_place(output, labels)) for output in node.outputs]
            writers.update((output, [job]) for output, job in zip(node.outputs, jobs, strict=True))
        else:
            jobs = [Job(node, on_npu, inputs, on_npu and _is_free(node, labels))]
            writers.update(dict.fromkeys(node.outputs, jobs))
        for job in jobs:
            job.after = [earlier for tensor in job.inputs for earlier in writers.get(tensor, ())]
        silent += [] if node.outputs else jobs
    return [job for tensor in nodes[0].graph.outputs for job in writers.get(tensor, ())] + silent


def _leaves_npu(tensor: Tensor, labels: Labels) -> bool:
    return tensor.is_output or any(reader not in labels for reader in tensor.consumers)


def _is_read_in_place(tensor: Tensor, labels: Labels) -> bool:
    reader = tensor.only_consumer
    return reader in labels and reader is not None and reader.op not in RESHAPES


def _is_free(node: Node, labels: Labels) -> bool:
    """A reshape needs a copy if the NPU owns neither of its ends, or if others read its input."""
    if node.op not in RESHAPES:
        return node.op == "VAR_HANDLE"
    source = node.inputs[0]
    if len(source.consumers) > 1:
        return False
    while (maker := source.producer) in labels and maker and maker.op in RESHAPES and source.only_consumer:
        source = maker.inputs[0]
    is_foreign = source.is_output or source.producer not in labels or is_variable(source)
    return not (is_foreign and _leaves_npu(node.output, labels))


def _depth_first(roots: list[Job]) -> list[Job]:
    """The last output and the last input are followed first."""
    order, seen = [], set()
    stack = [(job, False) for job in roots]
    while stack:
        job, is_ready = stack.pop()
        if is_ready:
            order.append(job)
        elif job not in seen:
            seen.add(job)
            stack += [(job, True), *((earlier, False) for earlier in job.after if earlier not in seen)]
    return order


def _reordered(jobs: list[Job]) -> list[Job]:
    """CPU jobs go first if they can, last if they only make outputs, and otherwise as late as they may."""
    waits = {job: _waits_for(job) for job in jobs}
    early: dict[Job, None] = {}
    middle, late = [], []
    for job in jobs:
        if not job.on_npu and all(earlier in early for earlier in waits[job]):
            early[job] = None
        elif not job.on_npu and not any(output.consumers for output in job.node.outputs):
            late.append(job)
        else:
            middle.append(job)
    backwards: list[Job] = []
    for job in reversed(middle):
        place = len(backwards)
        while (
            not job.on_npu
            and place
            and backwards[place - 1].on_npu
            and job not in waits[backwards[place - 1]]
        ):
            place -= 1
        backwards.insert(place, job)
    return [*early, *reversed(backwards), *late]


def _waits_for(job: Job) -> set[Job]:
    """The jobs whose results it reads, looking through the free ones."""
    found, pending = set(), list(job.after)
    while pending:
        earlier = pending.pop()
        if earlier not in found:
            found.add(earlier)
            pending += earlier.after if earlier.is_free else []
    return {earlier for earlier in found if not earlier.is_free}
