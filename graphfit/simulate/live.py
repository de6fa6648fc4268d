"""The plan's verdict on each of the user's nodes, kept up to date while the model is edited.

After an edit only a window around it is planned again, by the same lowerings as the whole model. A window can
cut a pattern or a flow of layouts short. So where it overturns a verdict, it must first give that
verdict for the graph as it was before the edit, and it grows until it does.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from graphfit.graph import Graph, Node
from graphfit.profiles import Refusal
from graphfit.simulate.assignment import Chooser
from graphfit.simulate.crossings import size_of
from graphfit.simulate.latency import crossing_ms
from graphfit.simulate.placement import Outline
from graphfit.simulate.plan import Plan
from graphfit.simulate.window import Window, is_wide, neighbours
from graphfit.simulate.work import accelerator_ms, as_run, cpu_ms, macs_of, work_of

FAILS = 100
CROSSING_DOUBT = 2  # A crossing may cost this many times its estimate, and a cure has the benefit of that.
PICOSECONDS = 10**9  # In a millisecond.
HALOS = (1, 4, 12, 36)  # How far a window reaches beyond the nodes that it speaks for, try after try.
# A runtime merges or looks through these, so a verdict depends on what lies beyond them.
LOOKED_THROUGH = frozenset(
    ("DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape", "Squeeze", "Unsqueeze")
)
LONGEST_LOOK = 3
LAYOUTS = ("Reshape", "Transpose")


class Verdict(NamedTuple):
    """A node that is accepted, or gone by then, has no penalty. One that stops the model has `FAILS`."""

    penalty: int = 0  # 1 for the node if it is on the CPU or computed wrongly, and 1 for each step it causes.
    refusals: Sequence[Refusal] = ()
    unit: Sequence[Node] = ()  # The nodes that the runtime fuses or groups it with.
    layouts: int = 0  # The part of the penalty that is for changes of layout between it and its neighbours.
    is_taken: bool = True  # Nothing is against the node itself, whatever the runtime adds beside it.
    runs: bool = False  # It is the first node of a step, and so stands for that step's time.
    is_expanded: bool = False  # The runtime runs its definition, whose time the node does not tell.


class Price(NamedTuple):
    unbounded: int = 0  # The penalties that no time makes up for, or whose time is not known.
    picoseconds: int = 0  # Whole numbers add up to the same in any order.


GONE, FOLDED, UNREACHED, RUNS = Verdict(), Verdict(), Verdict(), Verdict(runs=True)
Verdicts = dict[Node, Verdict]


class LivePlan:
    def __init__(self, outline: Outline) -> None:
        self.profile, self._model = outline.profile, outline.model
        self._support = outline.plan.support
        self._prices: dict[tuple[Node, int], tuple[Price, Verdict]] = {}
        self._halos: dict[Node, int] = {}  # For a node, the halo that has been seen to give its verdict.
        self._chooser = Chooser(self.profile, self._support)
        self.verdicts = self.read(outline)

    def read(self, outline: Outline) -> Verdicts:
        """The verdicts of a whole plan. The branch that a constant If does not take is unreached."""
        found = self._verdicts(outline.plan, outline.assignment.devices)
        return dict.fromkeys(self._model.walk(), UNREACHED) | found

    def verdict(self, node: Node) -> Verdict:
        return self.verdicts.get(node, GONE)

    def price(self, node: Node, verdict: Verdict) -> Price:
        """It is remembered, so that a node gives back what it was charged though its shapes get known."""
        if (key := (node, id(verdict))) not in self._prices:
            self._prices[key] = self._price(node, verdict), verdict  # Held, so that its id stays its own.
        return self._prices[key][0]

    def _price(self, node: Node, verdict: Verdict) -> Price:
        """Each node on the CPU is charged a way out and a way back, whatever its neighbours do."""
        if verdict.refusals and all(each.effect == "slow" for each in verdict.refusals):
            verdict = Verdict(runs=verdict.runs)  # A slow engine costs only its time.
        if verdict.penalty and (is_beyond_price(node) or any(r.effect != "cpu" for r in verdict.refusals)):
            return Price(verdict.penalty, 0)
        if verdict.penalty >= FAILS or verdict.is_expanded or not (verdict.runs or verdict.penalty):
            return Price(verdict.penalty, 0)
        cost, node = self.profile.cost, as_run(node)
        time, rates = (accelerator_ms, self._support.cost(node)) if verdict.is_taken else (cpu_ms, cost)
        ms = time(work_of(node, macs_of(node)), rates) if verdict.runs else 0.0
        for side in (node.inputs, node.outputs) if verdict.penalty else ():
            moved = sum(size_of(tensor) or 0 for tensor in side if not tensor.is_constant)
            ms += verdict.penalty * CROSSING_DOUBT * crossing_ms(cost, moved)
        return Price(0, round(ms * PICOSECONDS))

    def accepts(self, node: Node) -> bool:
        """Also for a node that is only proposed. That has no readers yet, so no layout is settled for it."""
        if node in self.verdicts and node in node.graph.members:
            return self.verdict(node).is_taken
        feeders = {tensor.producer for tensor in node.inputs if tensor.producer and tensor.is_constant}
        window = Window([node, *(each for each in feeders if not self._is_folded(each))], self._is_folded)
        plan = Plan(self._model, self.profile, window, self._support, has_passes=False)
        verdict = self._verdicts(plan)[node]
        return verdict.is_taken and all(each.effect == "slow" for each in verdict.refusals)

    def revised(
        self,
        added: Sequence[Node],
        altered: Sequence[Node],
        removed: Sequence[Node],
        undone: Callable[[], AbstractContextManager[object]],
    ) -> Verdicts:
        """The verdicts that an edit changes. Within `undone()`, the model is as before the edit."""
        updates = dict.fromkeys(removed, GONE)
        if not added and removed and all(map(self._is_folded, removed)):
            return updates
        remade = [tensor.producer for node in removed for tensor in node.inputs if tensor.producer]
        touched = [*added, *(node for node in (*altered, *remade) if self._may_join(node))]
        for graph in dict.fromkeys(node.graph for node in touched):
            inside = [node for node in touched if node.graph is graph]
            gone = [node for node in removed if node.graph is graph]
            updates |= self._revised_in(graph, inside, set(added), gone, undone)
        return updates

    def _revised_in(
        self,
        graph: Graph,
        touched: list[Node],
        added: set[Node],
        removed: list[Node],
        undone: Callable[[], AbstractContextManager[object]],
    ) -> Verdicts:
        core = self._around(graph, touched, 1)
        taken_away = [node for node in removed if self.verdict(node).penalty]
        fused_before = [part for node in removed for part in self.verdict(node).unit]
        least = max((self._halos.get(node, 0) for node in (*core, *taken_away)), default=0)
        size = 0
        for halo in (halo for halo in HALOS if halo >= least):
            nodes = self._around(graph, core, halo)
            if len(nodes) == size:
                break
            size, after = len(nodes), self._planned(nodes)
            updates = {node: after[node] for node in core if node in added or self._differs(node, after)}
            overturned = [node for node in updates if node not in added]
            # The other nodes of a fusion that the edit has broken now take time of their own.
            updates |= {node: after[node] for node in fused_before if node in core}
            doubtful = [node for node in (*overturned, *taken_away) if node not in self._halos]
            if doubtful:
                with undone():
                    before = self._planned({node: None for node in (*nodes, *removed) if node not in added})
                wrong = [node for node in doubtful if self._differs(node, before)]
                updates = {node: verdict for node, verdict in updates.items() if node not in wrong}
                if wrong:
                    continue
            if halo > HALOS[0]:  # What needs a wide window can also move a refusal far.
                far = (node for node in self._around(graph, core, halo // 2) if node not in core)
                updates |= {
                    node: after[node] for node in far if after[node].penalty > self.verdict(node).penalty
                }
            self._halos.update(dict.fromkeys((*doubtful, *(n for n in updates if updates[n].penalty)), halo))
            break
        return updates

    def _differs(self, node: Node, verdicts: Verdicts) -> bool:
        old, new = self.verdict(node), verdicts[node]
        return old.penalty != new.penalty or (old is FOLDED) != (new is FOLDED)

    def _is_folded(self, node: Node) -> bool:
        return self.verdicts.get(node) is FOLDED

    def _may_join(self, node: Node) -> bool:
        return node in node.graph.members and not is_wide(node) and self.verdict(node) is not UNREACHED

    def _around(self, graph: Graph, nodes: Iterable[Node], hops: int) -> dict[Node, None]:
        found = dict.fromkeys(nodes)
        edge = list(found)
        for _ in range(hops):
            pending, edge = [(node, LONGEST_LOOK) for node in edge], []
            for node, look in pending:
                for other in (*neighbours(node), *self.verdict(node).unit):
                    if other in found or other.graph is not graph or self._is_folded(other):
                        continue
                    if self._may_join(other):
                        found[other] = None
                        if look and other.op in LOOKED_THROUGH:
                            pending.append((other, look - 1))
                        else:
                            edge.append(other)
        parts = (part for node in edge for part in self.verdict(node).unit if self._may_join(part))
        return found | dict.fromkeys(part for part in parts if part.graph is graph)

    def _planned(self, nodes: Collection[Node]) -> Verdicts:
        return self._verdicts(Plan(self._model, self.profile, Window(nodes, self._is_folded), self._support))

    def _verdicts(self, plan: Plan, accepted: Collection[Node] = ()) -> Verdicts:
        """`accepted` are steps that need not be asked about again."""
        found = dict.fromkeys(plan.reached, GONE) | dict.fromkeys(plan.folded, FOLDED)
        for step in plan.walk():
            listed = plan.listed[step]
            unit = [*listed, *plan.absorbed.get(step, ())]
            is_own = step not in plan.inserted or step.op == listed[0].op
            if is_own and not found[listed[0]].runs:
                old = found[listed[0]]
                found[listed[0]] = RUNS if old is GONE else old._replace(runs=True)
            for node in unit if len(unit) > 1 else ():
                found[node] = found[node]._replace(unit=unit)
            if refusals := _refusals(plan, step, None if step in accepted else self._chooser):
                callers = [plan.callers[node] for node in listed if node in plan.callers]
                for node in (*listed, *callers):
                    found[node] = self._with(found[node], refusals, step in plan.inserted)
                    if step in plan.late:
                        found[node] = found[node]._replace(is_expanded=True)
        return found

    def _with(self, verdict: Verdict, refusals: list[Refusal], is_added: bool) -> Verdict:
        is_fatal = self.profile.partitioning.whole_graph or any(each.effect == "fail" for each in refusals)
        penalty = FAILS if is_fatal else 1
        more = penalty if is_added or verdict.is_taken else max(0, penalty - verdict.penalty)
        is_layout = not is_fatal and all(each.kind == "runtime" and each.op in LAYOUTS for each in refusals)
        return Verdict(
            verdict.penalty + more,
            [*verdict.refusals, *refusals],
            verdict.unit,
            verdict.layouts + more * is_layout,
            verdict.is_taken and (is_added or all(each.effect == "slow" for each in refusals)),
            verdict.runs,
            verdict.is_expanded,
        )


def is_beyond_price(node: Node) -> bool:
    node = as_run(node)
    return bool(node.subgraphs) or not all(t.is_static for t in (*node.inputs, *node.outputs) if t)


def _refusals(plan: Plan, step: Node, chooser: Chooser | None) -> list[Refusal]:
    """With no `chooser`, the step is known to be taken, if perhaps computed wrongly."""
    seen = plan.views.get(step, step)
    choice = chooser.choose(seen, plan.verdicts.get(step)) if chooser else ""
    if isinstance(choice, str) and step in plan.late:
        note = "the runtime expands the node only after it has partitioned the others"
        return [Refusal("runtime", plan.profile.name, "", note=note)]
    if isinstance(choice, str):
        wrong = plan.miscomputed.get(step)
        return [wrong] if wrong else plan.support.miscomputations(seen) or _slowdowns(plan, step)
    return [refusal for refusal in choice if refusal.fact != "partition"]


def _slowdowns(plan: Plan, step: Node) -> list[Refusal]:
    """Why a layer is on a slow engine, unless that is for its floats, which only quantising changes."""
    reasons = plan.support.engine(step)[1] if plan.profile.engines and macs_of(step) else []
    return [] if any(each.is_of_floats for each in reasons) else reasons
