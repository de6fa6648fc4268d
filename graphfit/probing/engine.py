"""Study many operators side by side, so that their cases share the toolchain's models."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from graphfit.probing.asking import Asker, by_group
from graphfit.probing.cases import Case, Cases, Plan
from graphfit.probing.knowledge import Experiment, Finding
from graphfit.probing.study import Study
from graphfit.profiles.facts.paths import parse
from graphfit.progress import report_progress

NODES_PER_LOAD = 400
LONGEST_LIST = 64


def measure(ops: Sequence[str], cases: Cases, asker: Asker, plan: Plan) -> list[Finding]:
    studies = [Study(op, cases, plan) for op in ops]
    run(studies, cases, asker)
    findings = []
    for done, study in enumerate(studies):
        report_progress("writing limits", done, len(studies))
        findings.append(study.knowledge.finding(study.op))
    return findings


def run(studies: Sequence[Study], cases: Cases, asker: Asker) -> None:
    active = {study: study.steps() for study in studies}
    for number in count(1):
        wanted: dict[Study, list[Experiment]] = {}
        for done, (study, steps) in enumerate(active.items()):
            report_progress(f"round {number}: choosing cases, operator", done, len(active))
            if (experiments := next(steps, None)) is not None:
                wanted[study] = experiments
        if not wanted:
            return
        active = {study: active[study] for study in wanted}
        _answer(wanted, cases, asker, f"round {number}, {len(active)} of {len(studies)} operators left: case")


def _answer(wanted: dict[Study, list[Experiment]], cases: Cases, asker: Asker, activity: str) -> None:
    owners: dict[Case, tuple[Study, Experiment]] = {
        each.case: (study, each) for study, experiments in wanted.items() for each in experiments if each.case
    }
    chosen: dict[Case, Experiment] = {}
    for pack in by_group(asker.valid(list(owners)), NODES_PER_LOAD):
        for case, node in zip(pack, cases.nodes(pack), strict=True):
            if node is None:
                continue
            study, experiment = owners[case]
            experiment.row = tuple(_plain(parse(fact)(node)) for fact in study.knowledge.facts)
            if study.is_worth_asking(experiment):
                chosen[case] = experiment
    risky = {case for case, each in chosen.items() if case.risky or owners[case][0].expects_failure(each)}
    for case, answer in asker.ask(list(chosen), risky, activity).items():
        chosen[case].outcome, chosen[case].message = answer
    for _, experiment in owners.values():
        experiment.case = None


def _plain(value: Any) -> Any:
    """A fact's value as a scalar or a flat tuple, with floats as short as a profile writes them."""
    if isinstance(value, float):
        return float(f"{value:.7g}")
    if not isinstance(value, list):
        return value
    items = [_plain(item) for item in value[:LONGEST_LIST] if item is not None]
    return tuple(part for item in items for part in (item if isinstance(item, tuple) else (item,)))
