"""Choose the rewrites that help the targets.

A move is judged by the plan of a window around it, which is quick, and each round of moves by a simulation
of the whole model, which sees partitions. Every move lowers a whole-number cost and rounds are capped, so the
search ends.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from graphfit.graph import Node
from graphfit.graph.order import CycleError
from graphfit.profiles import Profile
from graphfit.progress import report_progress
from graphfit.rewrite.editor import Editor, is_live
from graphfit.rewrite.ledger import Ledger
from graphfit.rewrite.moves import LOOK_AHEAD, Mover, Step, in_working_order
from graphfit.rewrite.rule import Kind, Rule
from graphfit.rewrite.schedule import (
    DROP_UNIFORM_LOOKUP,
    INDEX_ON_FOUR_AXES,
    JOIN_OUTPUTS,
    REORDER_NODES,
    reorder,
)
from graphfit.rewrite.standing import Standing
from graphfit.simulate import simulate
from graphfit.simulate.window import is_wide, neighbours

Item = TypeVar("Item")
MOST_ROUNDS = 12
# Nodes simulated, over all the simulations that sort helpful moves from harmful ones.
CAUTION_BUDGET = 80_000
FEWEST_CAUTIOUS_CHECKS = 12
LEAST_GAIN = 0.005  # The share of time or work for which a file is worth changing at all.
SMALL_GROWTH = 256  # Bytes: some shapes and indices.


class Search:
    def __init__(
        self,
        editor: Editor,
        profiles: Sequence[Profile],
        rules: Sequence[Rule],
    ) -> None:
        self.editor, self._profiles = editor, profiles
        self._has_approximate = any(rule.kind is Kind.APPROXIMATE for rule in rules)
        self._by_name = {rule.name: rule for rule in rules if editor.model.format in rule.formats}
        self.standing = self.first = self._simulate()
        self.ledger = Ledger(editor, self.standing.simulations)
        self._rounds = 0
        self.mover = Mover(editor, self.ledger, rules)
        self.start = editor.journal.position
        size = sum(1 for _ in editor.model.walk())
        self._checks_left = max(FEWEST_CAUTIOUS_CHECKS, CAUTION_BUDGET // max(size, 1))

    @property
    def steps(self) -> list[Step]:
        return self.mover.steps

    def run(self) -> None:
        """Exact rules as far as they go, and then approximate ones, if given, on what is still refused."""
        first, cost, running = self.standing, self.ledger.total, self.ledger.running_work()
        self._rewrite()
        if self._has_approximate and (rules := self._half_cures()):
            self._try_without(rules, first)
        is_changed_anyway = self.start > 0 or bool(self.editor.model.frozen)
        # Folding that the runtime does by itself is no gain, nor is a larger model all on the CPU.
        is_same = self.standing.ranks == first.ranks and self.ledger.total.penalty >= cost.penalty
        places = zip(self.standing.places, first.places, strict=True)
        is_faster = any(new.ms < old.ms * (1 - LEAST_GAIN) for new, old in places)
        is_lighter = self.ledger.running_work() < running * (1 - LEAST_GAIN)
        is_larger_on_cpu = self.standing.is_all_on_cpu and self.ledger.total.work > cost.work
        is_futile = (is_same and not is_faster and not is_lighter) or is_larger_on_cpu
        if is_futile and not is_changed_anyway:
            self.editor.journal.seek(self.start)
            self.standing = first

    def _rewrite(self) -> None:
        # Plain gains first: there is no point in curing a node that can be dropped.
        self.mover.approximate = False
        self._round(depth=0)
        self._tidy_indices()
        self._settle()
        self._reorder()
        self._try_on_whole(JOIN_OUTPUTS)
        if self._has_approximate and self.ledger.total.penalty:
            self.mover.approximate = True
            self._settle()

    def _half_cures(self) -> set[str]:
        """The exact rules that began a rewrite of which some node still cuts or stops the model."""
        origin: dict[Node, Rule] = {}
        for step in self.steps:
            if step.change and step.rule.cures_only:
                earlier = (origin[node] for node in step.change.removed if node in origin)
                origin.update(dict.fromkeys(step.change.added, next(earlier, step.rule)))
        simulations = self.standing.simulations
        cuts = (
            cpu.node for each in simulations for cpu in each.cpu if cpu.place == "island" or not each.loads
        )
        left = [origin[node] for node in cuts if node in origin]
        return {rule.name for rule in left if rule.kind is Kind.EXACT}

    def _try_without(self, rules: set[str], first: Standing) -> None:
        """Half a cure can take apart the very pattern that an approximate rule would have cured whole."""
        journal, reached = self.editor.journal, self.standing
        steps = journal.take_back(self.start)
        self.standing, self.mover.barred = first, rules
        self.mover.settled.clear()
        self._rewrite()
        if self.standing.ranks == reached.ranks or not self.standing.is_no_worse_than(reached):
            journal.seek(self.start)
            journal.replay(steps)
            self.standing, self.mover.barred = reached, set()

    def _settle(self) -> None:
        for _ in range(MOST_ROUNDS):
            if not self._round(0 if self.standing.needs_shapes else LOOK_AHEAD):
                break

    def _reorder(self) -> None:
        if REORDER_NODES not in self._by_name or not self.standing.is_cut:
            return
        journal, start = self.editor.journal, self.editor.journal.position
        reorder(self.editor, self.standing.on_cpu)
        after = self._simulate()
        if after.ranks == self.standing.ranks or not after.is_no_worse_than(self.standing):
            journal.seek(start)
            return
        self.standing = after
        step = Step(self._by_name[REORDER_NODES], self.editor.model.graph.name, journal.position + 1)
        journal.do(partial(self.steps.append, step), self.steps.pop)

    def _tidy_indices(self) -> None:
        """Dropping a needless lookup may pay only once the indices beside it are on four axes."""
        journal, rule = self.editor.journal, self._by_name.get(DROP_UNIFORM_LOOKUP)
        start, before = journal.position, self.standing
        for node in before.on_cpu:
            if rule and node.op in rule.roots and is_live(node):
                self.mover.force(rule, node)
        if journal.position != start:
            self.standing = self._simulate()
            self.ledger.adopt(self.standing.simulations)
            self._try_on_whole(INDEX_ON_FOUR_AXES)
            if self.standing.is_no_worse_than(before):
                return
            journal.seek(start)
            self.standing = before
        self._try_on_whole(INDEX_ON_FOUR_AXES)

    def _try_on_whole(self, name: str) -> None:
        """Keep a rule's step at a CPU node if it joins partitions. The first that does not ends the tries."""
        journal, rule = self.editor.journal, self._by_name.get(name)
        for node in self.standing.on_cpu:
            start = journal.position
            if rule is None or not self.standing.is_cut:
                return
            if not (is_live(node) and self.mover.force(rule, node)):
                continue
            after = self._simulate()
            if after.cuts >= self.standing.cuts or not after.is_no_worse_than(self.standing):
                journal.seek(start)
                return
            self.standing = after
            self.ledger.adopt(after.simulations)

    def _round(self, depth: int) -> bool:
        journal, before, cost = self.editor.journal, self.standing, self.ledger.total
        start = journal.position
        nodes = in_working_order(list(self.editor.model.walk()))
        self.mover.tried_regions.clear()
        self._rounds += 1
        self._sweep(self._counted(nodes, "rewriting"), depth, spreads=True)
        if journal.position == start:
            return False
        reached = self._simulate_unless_circular()
        bold = reached if reached and self._is_better(reached, before) else None
        # Gains at one island can hide a new partition at another, which calls for a second, cautious try.
        if bold is None or (self.ledger.total.penalty < cost.penalty and bold.has_opened_partition(before)):
            has_grown_much, steps = self.ledger.has_grown_much, journal.take_back(start)
            self.mover.settled.clear()
            if bold is None and reached and reached.is_placed_no_worse_than(before):
                self._sweep_thriftily(nodes, depth, has_grown_much)
            else:
                self._sweep_cautiously(nodes, depth)
            if bold is not None and bold.is_no_worse_than(self.standing):
                journal.seek(start)
                journal.replay(steps)
                self.standing = bold
        else:
            self.standing = bold
        if journal.position == start:
            return False
        self.ledger.adopt(self.standing.simulations)
        if self.standing.ranks == before.ranks and self.ledger.total >= cost:
            journal.seek(start)  # The windows promised a gain that the whole plan does not show.
            self.standing = before
        return journal.position != start

    def _counted(self, items: Sequence[Item], activity: str) -> Iterator[Item]:
        for index, item in enumerate(items):
            report_progress(f"{activity}, round {self._rounds}", index, len(items))
            yield item

    def _sweep(self, nodes: Iterable[Node], depth: int, spreads: bool) -> None:
        wide: dict[Node, None] = {}  # Tried once at the end, and not after a move on each of its branches.
        for first in nodes:
            pending = [first]
            while pending:
                node = pending.pop()
                if is_wide(node) and node is not first:
                    wide[node] = None
                elif is_live(node) and (touched := self.mover.improve(node, depth)):
                    pending += [n for n in reversed(touched) if spreads or n.source is None]
        if wide:
            self._sweep(wide, depth, spreads)

    def _sweep_cautiously(self, nodes: Sequence[Node], depth: int) -> None:
        """One group of CPU nodes at a time, keeping only what the whole model gains from."""
        for group in self._in_turn(_connected(nodes, self.standing.on_cpu), nodes):
            self._keep_what_helps(group, depth)

    def _sweep_thriftily(self, nodes: Sequence[Node], depth: int, is_bloated: bool) -> None:
        """All the moves together cost too much time or space. Keep the stretches that pay by themselves."""
        stretches = self.standing.stretches()
        for group in self._in_turn(stretches, nodes) if len(stretches) > 1 else ():
            self._keep_if_better(group, depth, is_strict=True)
        # What is left is plain gains, and cures that only shared a stretch with a large one.
        self.mover.most_growth = SMALL_GROWTH
        self._keep_if_better(nodes, depth if is_bloated else 0, is_strict=True)
        self.mover.most_growth = math.inf

    def _in_turn(self, cpu_groups: Sequence[Sequence[Node]], nodes: Sequence[Node]) -> Iterator[list[Node]]:
        """Each group with the nodes at its rim, where a cure may be rooted; and then all the other nodes."""
        place, on_cpu = {node: index for index, node in enumerate(nodes)}, self.standing.on_cpu
        groups = []
        for members in cpu_groups:
            rim = (other for node in members for other in neighbours(node) if other not in on_cpu)
            groups.append(sorted({node for node in (*members, *rim) if node in place}, key=place.__getitem__))
        most = max(1, self._checks_left // 2)
        merged = [[node for group in groups[index::most] for node in group] for index in range(most)]
        grouped = {node for group in groups for node in group}
        rest = [node for node in nodes if node not in grouped]
        return self._counted([*filter(None, merged), rest], "trying the cures one by one")

    def _keep_what_helps(self, nodes: Sequence[Node], depth: int) -> None:
        if not self._keep_if_better(nodes, depth) and len(nodes) > 1:
            self._keep_what_helps(nodes[: len(nodes) // 2], depth)
            self._keep_what_helps(nodes[len(nodes) // 2 :], depth)

    def _keep_if_better(self, nodes: Sequence[Node], depth: int, is_strict: bool = False) -> bool:
        """False if there were moves at these nodes, and they have been taken back."""
        start = self.editor.journal.position
        if self._checks_left > 0:
            self._sweep(nodes, depth, spreads=False)
        if self.editor.journal.position == start:
            return True
        self._checks_left -= 1
        after = self._simulate_unless_circular()
        if after and self._is_better(after, self.standing, is_strict):
            self.standing = after
            return True
        self.editor.journal.seek(start)
        for node in nodes:
            self.mover.settled.pop(node, None)
        return False

    def _simulate(self) -> Standing:
        return Standing([simulate(self.editor.model, profile) for profile in self._profiles])

    def _simulate_unless_circular(self) -> Standing | None:
        try:
            return self._simulate()
        except CycleError:
            return None

    def _is_better(self, standing: Standing, other: Standing, is_strict: bool = False) -> bool:
        """Or as good. `standing` is that of the model as it now is."""
        is_bloated = self.ledger.has_grown_much and not standing.earns_growth(self.first)
        return standing.is_no_worse_than(other, is_strict) and not is_bloated


def _connected(nodes: Sequence[Node], on_cpu: dict[Node, None]) -> list[list[Node]]:
    import networkx as nx

    place = {node: index for index, node in enumerate(nodes)}
    links: nx.Graph[int] = nx.Graph()
    for node in on_cpu:
        if node in place:
            links.add_node(place[node])
            near = (other for other in neighbours(node) if other in on_cpu and other in place)
            links.add_edges_from((place[node], place[other]) for other in near)
    return [[nodes[index] for index in group] for group in sorted(nx.connected_components(links), key=min)]
