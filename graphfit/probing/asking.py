"""Put cases to a toolchain many at a time, and single out those that make it fail."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from graphfit.errors import first_line
from graphfit.probing.cases import Case, Cases, Outcome
from graphfit.probing.journal import Answer, Journal
from graphfit.progress import report_progress
from graphfit.runtimes import Placement

Place = Callable[[bytes], Placement]
INVALID: Answer = (Outcome.INVALID, "")


def by_group(cases: Sequence[Case], limit: int) -> Iterator[list[Case]]:
    """Packs of cases that can share a model."""
    groups: defaultdict[Hashable, list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    for members in groups.values():
        pack: list[Case] = []
        load = 0
        for case in members:
            if pack and load + case.load > limit:
                yield pack
                pack, load = [], 0
            pack.append(case)
            load += case.load
        yield pack


class Asker:
    def __init__(self, cases: Cases, place: Place, journal: Journal, pack: int) -> None:
        self._cases = cases
        self._place = place
        self._journal = journal
        self._pack = pack
        self.counts = Counter[str]()  # Of "models" compiled, and of cases "asked" and "remembered".

    def valid(self, cases: Sequence[Case]) -> list[Case]:
        unknown = [case for case in cases if self._journal.get(case) is None]
        self._journal.record({case: INVALID for case in unknown if not self._cases.is_valid(case)})
        return [case for case in cases if self._journal.get(case) != INVALID]

    def ask(self, cases: Sequence[Case], risky: set[Case], activity: str) -> dict[Case, Answer]:
        """`risky` cases are likely to fail, so each gets a model of its own."""
        new = [case for case in cases if self._journal.get(case) is None]
        self.counts["remembered"] += len(cases) - len(new)
        done = 0
        alone = [[case] for case in new if case in risky]
        for pack in [*by_group([case for case in new if case not in risky], self._pack), *alone]:
            report_progress(activity, done, len(new))
            self._settle(pack)
            done += len(pack)
        self.counts["asked"] += len(new)
        return {case: answer for case in cases if (answer := self._journal.get(case))}

    def _settle(self, cases: list[Case]) -> None:
        pending = [cases]
        while pending:
            if not (pack := pending.pop()):
                continue
            placement = self._place(self._cases.pack(pack))
            self.counts["models"] += 1
            if placement.loads:
                outcomes = self._cases.outcomes(pack, placement)
                self._journal.record({case: (each, "") for case, each in zip(pack, outcomes, strict=True)})
            elif len(pack) == 1:
                self._journal.record({pack[0]: (Outcome.FAILS, first_line(placement.error or "", 700))})
            else:
                pending += _split(pack, placement)


def _split(pack: list[Case], failure: Placement) -> list[list[Case]]:
    """Each case that the error names, by itself, and the rest; or else two halves."""
    complaints = " ".join([failure.error or "", *failure.reasons])
    named = [case for case in pack if case.name in complaints]
    if 0 < len(named) <= max(len(pack) // 4, 1):
        return [[case for case in pack if case not in named], *([case] for case in named)]
    return [pack[len(pack) // 2 :], pack[: len(pack) // 2]]
