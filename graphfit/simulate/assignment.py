"""Give each step of a plan to a device, and group the steps into partitions."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from graphfit.graph import Graph, Model, Node
from graphfit.profiles import Profile, Refusal, Support
from graphfit.profiles.facts.general import quantized
from graphfit.simulate.checks import CHECKS
from graphfit.simulate.plan import Plan
from graphfit.simulate.policies import POLICIES, feeders


class Chooser:
    """The device that takes a node, or the reasons why none does."""

    def __init__(self, profile: Profile, support: Support) -> None:
        self._profile = profile
        self._support = support
        self._devices = [(device, Support(profile, device)) for device in profile.partitioning.devices]

    def choose(self, node: Node, verdict: list[Refusal] | None = None) -> str | list[Refusal]:
        refusals = self._support.refusals(node) if verdict is None else verdict
        if node.subgraphs and not refusals:
            refusals = [
                refusal
                for inner in node.nested()
                if not inner.is_constant
                for refusal in self._support.refusals(inner)
            ]
        if refusals or not self._devices:
            return refusals or self._profile.device
        is_quantized = quantized(node)
        offers = []
        for device, support in self._devices:
            reasons = support.refusals(node)
            refusals = refusals + reasons
            if not reasons:
                offers.append(((is_quantized and device.quantized_cost) or device.cost, device.name))
        return min(offers, key=lambda offer: offer[0])[1] if offers else refusals


def opset_refusal(model: Model, profile: Profile) -> Refusal | None:
    opset, wanted = model.dialect.opset, profile.opset
    if model.format != "onnx" or not opset or wanted.min <= opset <= (wanted.max or opset):
        return None
    takes = f"{wanted.min} to {wanted.max}" if wanted.max else f"{wanted.min} or later"
    note = f"the model's opset is {opset}; {profile.name} takes {takes}"
    return Refusal("runtime", profile.name, "", wanted.effect, fact="opset", found=opset, note=note)


@dataclass
class Assignment:
    """The verdict on each step by itself."""

    devices: dict[Node, str] = field(default_factory=dict)
    refusals: dict[Node, list[Refusal]] = field(default_factory=dict)
    graphs: list[Graph] = field(default_factory=list)  # Those that are partitioned, outer ones first.


def assign(plan: Plan, blocker: Refusal | None) -> Assignment:
    chooser = Chooser(plan.profile, plan.support)
    result = Assignment(graphs=list(plan.graphs))
    closed: dict[Graph, Refusal] = {}
    for graph in result.graphs:
        stopped = _stopped(graph, plan.profile)
        for step in graph.nodes:
            forced = blocker or closed.get(graph) or stopped.get(step)
            choice = (
                [forced] if forced else chooser.choose(plan.views.get(step, step), plan.verdicts.get(step))
            )
            if isinstance(choice, str):
                result.devices[step] = choice
                continue
            result.refusals[step] = choice
            if step.subgraphs and not plan.profile.runtime.enters_subgraphs:
                note = f"{plan.profile.name} takes nothing inside a subgraph of {step.op}"
                refusal = Refusal("runtime", plan.profile.name, "", note=note)
                closed.update(dict.fromkeys(step.subgraphs.values(), closed.get(graph, refusal)))
            # LiteRT reports on one subgraph at a time, and ONNX Runtime on the model as a whole.
            if plan.profile.runtime.enters_subgraphs or plan.profile.format == "onnx":
                result.graphs += step.subgraphs.values()
    return result


def _stopped(graph: Graph, profile: Profile) -> dict[Node, Refusal]:
    """The steps at and after an operator at which the runtime stops looking."""
    stopped: dict[Node, Refusal] = {}
    for step in graph.nodes if profile.partitioning.stop_ops else []:
        if step.op in profile.partitioning.stop_ops:
            note = f"{profile.name} leaves {step.op} and all that follows it on the CPU"
            stopped[step] = Refusal("runtime", profile.name, "", note=note)
        elif earlier := next((stopped[each] for each in feeders(step) if each in stopped), None):
            stopped[step] = earlier
    return stopped


@dataclass
class Grouping:
    groups: list[list[Node]]
    dropped: dict[Node, Refusal]  # Accepted steps that the policy leaves on the CPU.


def group(plan: Plan, assignment: Assignment, cured: Collection[Node] = ()) -> Grouping:
    """`cured` are refused steps to treat as accepted."""
    profile = plan.profile
    partition = POLICIES.named(profile.partitioning.policy, profile.at("partitioning.policy"))
    devices = assignment.devices | dict.fromkeys(cured, _best_device(profile))
    # The runtime partitions again after each round of expanding definitions, and keeps what it has.
    rounds: dict[int, dict[Node, str]] = {}
    for step, device in devices.items():
        late = 0 if profile.partitioning.joins_rounds else plan.late.get(step, 0)
        rounds.setdefault(late, {})[step] = device
    result = Grouping([], {})
    for graph in assignment.graphs:
        groups = [steps for labels in rounds.values() for steps in partition(graph.nodes, labels, profile)]
        if len(rounds) > 1:
            groups.sort(key=lambda steps: steps[0].order)
        result.groups += _kept(groups, plan, result.dropped)
    if sum(map(len, result.groups)) + len(result.dropped) < len(devices):
        placed = {step for steps in result.groups for step in steps}
        left = _dropped(profile, f"{profile.name} takes it, but its partitioner leaves it out")
        result.dropped = {step: left for step in devices if step not in placed} | result.dropped
    return result


def spare_dropped_failures(plan: Plan, assignment: Assignment) -> None:
    """A node that the compiler would fail on does no harm in a partition that the runtime does not keep."""
    if plan.profile.partitioning.max_partitions is None:
        return
    failing = {
        step
        for step, refusals in assignment.refusals.items()
        if all(refusal.limit and refusal.limit.effect == "fail" for refusal in refusals)
    }
    if failing and failing <= group(plan, assignment, failing).dropped.keys():
        for step in failing:
            del assignment.refusals[step]
            assignment.devices[step] = _best_device(plan.profile)


def _best_device(profile: Profile) -> str:
    devices = profile.partitioning.devices
    return min(devices, key=lambda device: device.cost).name if devices else profile.device


def _dropped(profile: Profile, note: str) -> Refusal:
    return Refusal("runtime", profile.name, "", fact="partition", note=note)


def _kept(groups: list[list[Node]], plan: Plan, dropped: dict[Node, Refusal]) -> list[list[Node]]:
    profile, rules = plan.profile, plan.profile.partitioning
    if rules.min_nodes > 1 or rules.trivial_ops:
        small = _dropped(profile, f"its partition would be too small for {profile.name} to keep")
        for steps in groups:
            if sum(step.op not in rules.trivial_ops for step in steps) < rules.min_nodes:
                dropped.update(dict.fromkeys(steps, small))
        groups = [steps for steps in groups if steps[0] not in dropped]
    if rules.max_partitions is not None and len(groups) > rules.max_partitions:
        count = "partition" if rules.max_partitions == 1 else f"{rules.max_partitions} partitions"
        surplus = _dropped(profile, f"{profile.name} takes it, but keeps only the {rules.keep} {count}")
        ranked = sorted(groups, key=len, reverse=True) if rules.keep == "largest" else groups
        for steps in ranked[rules.max_partitions :]:
            dropped.update(dict.fromkeys(steps, surplus))
        groups = [steps for steps in groups if steps[0] not in dropped]
    return groups


def compile_failures(profile: Profile, groups: list[list[Node]]) -> Iterator[tuple[Node, Refusal]]:
    for name in profile.partitioning.checks:
        check = CHECKS.named(name, profile.at("partitioning.checks"))
        for steps in groups:
            for step, message in check(steps):
                yield step, Refusal("runtime", profile.name, step.op, "fail", fact=name, note=message)
