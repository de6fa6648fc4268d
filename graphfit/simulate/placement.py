"""Where each node runs: the part of a simulation that the rewrite search needs."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from graphfit.errors import InputError
from graphfit.graph import Graph, Model, Node
from graphfit.profiles import Profile, Refusal
from graphfit.simulate.assignment import (
    Assignment,
    assign,
    compile_failures,
    group,
    opset_refusal,
    spare_dropped_failures,
)
from graphfit.simulate.crossings import crossing_tensors, size_of
from graphfit.simulate.plan import Plan
from graphfit.simulate.policies import feeders

Place = Literal["island", "head", "tail"]


@dataclass(eq=False)
class Partition:
    index: int
    device: str
    precision: str  # The types that it computes in, such as "float16" or "uint8".
    nodes: list[Node]  # The user's, with those that were fused.
    steps: list[Node] = field(repr=False)

    def __str__(self) -> str:
        ops = [node.op_type for node in self.nodes or self.steps]
        shown = ops if len(ops) <= 8 else [*ops[:6], f"... {len(ops) - 7} more", ops[-1]]
        return f"Subgraph {self.index}: [{', '.join(shown)}] -> {self.device}"


@dataclass(eq=False)
class CpuNode:
    node: Node
    op: str  # As the runtime has it, which after a fusion may not be the user's operator.
    place: Place
    refusals: list[Refusal]
    is_added: bool  # The runtime made it because of `node`, or as a part of it.
    step: Node = field(repr=False)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def reason(self) -> str:
        return "; ".join(dict.fromkeys(refusal.message for refusal in self.refusals))


class Outline:
    """If the model does not load, the rest says how it would be split were the failing nodes on the CPU."""

    def __init__(self, model: Model, profile: Profile) -> None:
        if model.format != profile.format:
            raise InputError(f"{model.name}: the profile {profile.name} is for {profile.format} models")
        self.model = model
        self.profile = profile
        self.plan = Plan(model, profile)
        self.opset_refusal = opset_refusal(model, profile)
        self.assignment: Assignment = assign(self.plan, self.opset_refusal)
        spare_dropped_failures(self.plan, self.assignment)
        grouping = group(self.plan, self.assignment)
        self.groups = grouping.groups
        self.index_of = {step: index for index, steps in enumerate(self.groups) for step in steps}
        # For each step on the CPU.
        self.refusals = self.assignment.refusals | {step: [why] for step, why in grouping.dropped.items()}
        is_whole = profile.partitioning.whole_graph
        self.failures = [
            (step, refusal)
            for step, refusals in self.refusals.items()
            for refusal in refusals
            if is_whole or refusal.effect == "fail"
        ]
        self.failures += compile_failures(profile, self.groups)

    @property
    def loads(self) -> bool:
        return not self.failures and not self.model.misfits

    @cached_property
    def partitions(self) -> list[Partition]:
        partitions = []
        for index, steps in enumerate(self.groups):
            nodes = {node: None for step in steps for node in self.nodes_of(step)}
            device = self.assignment.devices[steps[0]]
            precision = self._precision(steps, self.float_type(device))
            partitions.append(Partition(index, device, precision, list(nodes), steps))
        return partitions

    @cached_property
    def places(self) -> dict[Node, Place]:
        """For each step on the CPU, in running order."""
        places: dict[Node, Place] = {}
        around: dict[Graph, tuple[bool, bool]] = {}
        for graph in self.assignment.graphs if self.refusals else []:
            is_after, is_before = around.get(graph, (False, False))
            fed, feeding = self._beside_the_accelerator(graph)
            for step in graph.nodes:
                if step in self.refusals:
                    after, before = is_after or step in fed, is_before or step in feeding
                    places[step] = "head" if not after else "island" if before else "tail"
                    around.update(dict.fromkeys(step.subgraphs.values(), (after, before)))
        return places

    @cached_property
    def cpu(self) -> list[CpuNode]:
        found: dict[Node, CpuNode] = {}
        for step, place in self.places.items():
            nodes = self.plan.listed[step]
            is_added = step in self.plan.late or step in self.plan.inserted
            for node in nodes:
                op = step.op_type if len(nodes) == 1 else node.op_type
                entry = CpuNode(node, op, place, self.refusals[step], is_added, step)
                found.setdefault(step if is_added else node, entry)
        return list(found.values())

    @cached_property
    def island_steps(self) -> list[list[Node]]:
        """The connected groups of steps that are both fed by the accelerator and feed it."""
        unseen = {step: None for step, place in self.places.items() if place == "island"}
        islands = []
        for start in list(unseen):
            if start not in unseen:
                continue
            del unseen[start]
            island = [start]
            for step in island:
                for other in feeders(step) + [reader for out in step.outputs for reader in out.consumers]:
                    if other in unseen:
                        del unseen[other]
                        island.append(other)
            islands.append(sorted(island, key=lambda step: step.order))
        return islands

    @cached_property
    def miscomputed(self) -> list[tuple[Node, Refusal]]:
        """The user's nodes that the accelerator takes but is known to compute wrongly."""
        plan = self.plan
        return [
            (plan.listed[step][0], refusal)
            for step in self.index_of
            for refusal in plan.support.miscomputations(plan.views.get(step, step))
        ] + [(plan.listed[step][0], why) for step, why in plan.miscomputed.items() if step in self.index_of]

    @property
    def islands(self) -> int:
        return len(self.island_steps)

    @cached_property
    def crossing_bytes(self) -> int:
        """Bytes that cross, beyond the model's own inputs and outputs. Dynamic sizes count as 0."""
        found = crossing_tensors(self.assignment.graphs, self.index_of) if self.refusals else ()
        return sum(size_of(tensor) or 0 for tensor, _, _, is_interface in found if not is_interface)

    def nodes_of(self, step: Node) -> list[Node]:
        if step in self.plan.inserted:
            return [node for node in self.plan.listed[step] if node.op == step.op]
        return self.plan.listed[step] + self.plan.absorbed.get(step, [])

    def float_type(self, device: str) -> str | None:
        """What the device computes float tensors in; None if it keeps their type."""
        own = (each.precision for each in self.profile.partitioning.devices if each.name == device)
        return next(own, None) or self.profile.precision

    def _precision(self, steps: list[Node], float_type: str | None) -> str:
        types = {
            ("int8" if tensor.quantization else float_type or tensor.type_name)
            if tensor.is_float
            else tensor.type_name
            for step in steps
            if step.kind not in ("QuantizeLinear", "DequantizeLinear") or len(steps) == 1
            for tensor in step.outputs[:1]
        }
        return "+".join(sorted(types - {"int64", "int32", "bool", "unknown"} or types))

    def _beside_the_accelerator(self, graph: Graph) -> tuple[set[Node], set[Node]]:
        """The steps that come after some partition, and those that come before one."""
        fed: set[Node] = set()
        feeding: set[Node] = set()
        for step in graph.nodes:
            if step in self.index_of or not fed.isdisjoint(feeders(step)):
                fed.add(step)
        for step in reversed(graph.nodes):
            if step in self.index_of or step in feeding:
                feeding.update(feeders(step))
        return fed, feeding


def outline(model: Model, profile: Profile) -> Outline:
    """Partition the model as the target would, without findings or ranking. The model is not changed."""
    return Outline(model, profile)
