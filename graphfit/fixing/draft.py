"""A model on its way to being fixed: its interface changed as asked, and then searched."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from graphfit.fixing.interface import split_tail
from graphfit.fixing.interface.requested import change_interface
from graphfit.fixing.repair import NORM_CURES, Repair, Survey
from graphfit.fixing.request import Request
from graphfit.graph import Model, Unknown
from graphfit.numerics.arithmetic import Arithmetic
from graphfit.preprocessing.write_back import shows_raw_pixels, state_raw_pixels
from graphfit.rewrite.editor import Editor
from graphfit.rewrite.moves import Step
from graphfit.rewrite.rule import Kind
from graphfit.rewrite.search import Search
from graphfit.rewrite.steps_before import FREEZE_SHAPES, OPSET_CONVERSION
from graphfit.simulate.hazards import hazards_on

# Above this share of the MACs, what was split off is more than post-processing.
HEAVY_TAIL = 0.1


@dataclass(frozen=True)
class Applied:
    rule: str
    count: int
    kind: Kind


class Draft:
    def __init__(
        self,
        model: Model,
        request: Request,
        left_out: Collection[str],
        converted: bool,
        keeps_rounding: bool,
        arithmetic: Arithmetic,
    ):
        self.model, self.editor, self.is_converted = model, Editor(model, arithmetic), converted
        self.interface = change_interface(self.editor, request)
        self.changes = self.interface.changes
        self.rules = [rule for rule in request.rules if rule.name not in left_out]
        self._profiles, self._keeps_rounding = request.profiles, keeps_rounding
        self._splits_tail, self._start = request.interface.split_tail, self.editor.journal.position
        self.steps: list[Step] = []
        takes_raw_pixels = shows_raw_pixels(model)
        self.search = self._searched()
        if takes_raw_pixels:
            state_raw_pixels(model)
        self.cure(
            Survey([found for each in self.search.standing.simulations for found in hazards_on(each, {})])
        )

    def _searched(self) -> Search:
        search = Search(self.editor, self._profiles, self.rules)
        search.mover.keeps_rounding = self._keeps_rounding
        search.run()
        self.steps += search.steps
        return search

    def cure(self, survey: Survey) -> bool:
        """Whether anything changed."""
        repair = Repair(self.editor, self.rules, self.search.ledger.accepts)
        repair.cure(survey)
        self.steps += repair.steps
        # The new nodes may merge with old ones, or be refused. Those of a norm's cures do neither.
        if any(step.rule.name not in NORM_CURES for step in repair.steps):
            self.search = self._searched()
        self.search.mover.crashes |= repair.crashes
        return bool(repair.steps)

    def find_cut(self) -> split_tail.Cut | None:
        on_cpu = self.search.standing.on_cpu
        return split_tail.find_cut(self.model.graph, on_cpu) if self._splits_tail else None

    @property
    def is_unchanged(self) -> bool:
        return not (self.steps or self.changes or self.is_converted or self.model.frozen or self.find_cut())

    @property
    def exact_steps(self) -> int:
        """How many steps come before the first approximate one."""
        kinds = [step.rule.kind for step in self.steps]
        return kinds.index(Kind.APPROXIMATE) if Kind.APPROXIMATE in kinds else len(kinds)

    def go_to(self, steps: int) -> None:
        """Make the model what it was after that many steps."""
        self.editor.journal.seek(self.steps[steps - 1].position if steps else self._start)

    def keep(self, steps: int) -> None:
        """Give up the steps after that many."""
        self.go_to(steps)
        del self.steps[steps:]

    def applied(self) -> list[Applied]:
        counts = Counter((change.rule, Kind.INTERFACE) for change in self.changes)
        counts[FREEZE_SHAPES, Kind.EXACT] = len(self.model.frozen)
        counts[OPSET_CONVERSION, Kind.EXACT] = int(self.is_converted)
        counts.update((step.rule.name, step.rule.kind) for step in self.steps)
        counts[split_tail.RULE, Kind.INTERFACE] = int(self.find_cut() is not None)
        return [Applied(rule, count, kind) for (rule, kind), count in counts.items() if count]

    def write_split(self, cut: split_tail.Cut, path: Path, tail_path: Path) -> list[Path]:
        journal, written = self.editor.journal, []
        start = journal.position
        for keep, destination in ((split_tail.keep_first_part, path), (split_tail.keep_tail, tail_path)):
            keep(self.editor, cut)
            written += self.model.dialect.write(self.model, destination)
            journal.seek(start)
        return written

    def describe_cut(self, cut: split_tail.Cut) -> str:
        macs = {}
        for node in self.model.graph.nodes:
            try:
                macs[node] = self.model.dialect.macs(node)
            except Unknown:
                macs[node] = -1 if node in cut.tail else 0
        moved = [macs[node] for node in cut.tail]
        is_heavy = min(moved) < 0 or sum(moved) > HEAVY_TAIL * sum(macs.values())
        names = ", ".join(tensor.name for tensor in cut.tensors)
        text = f"the outputs are now {names}; the tail model takes them and runs {len(cut.tail)} more nodes"
        return text + ("; it holds heavy layers, not just post-processing" if is_heavy else "")
