"""The result of `diff` for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from graphfit.linting.difference import Difference, DiffResult
from graphfit.linting.result import CpuEntry
from graphfit.report import phrases
from graphfit.report.terminal import Terminal, printable


def render(result: DiffResult, terminal: Terminal) -> str:
    return "\n\n".join("\n".join(_lines(difference, terminal)) for difference in result.results)


def _lines(difference: Difference, terminal: Terminal) -> Iterator[str]:
    old, new = difference.old, difference.new
    yield f"{terminal.paint(f'{old.model} -> {new.model}', 'bold')} on {printable(new.target)}"
    for label, result in (("old", old), ("new", new)):
        yield terminal.labelled(label, f" {phrases.state(result)}; {phrases.shares(result)}", 2)
    yield from _moved(difference.now_on_cpu, terminal.paint("+ CPU", "error"), terminal)
    yield from _moved(difference.no_longer_on_cpu, terminal.paint("- CPU", "good"), terminal)
    if difference.regressions:
        yield terminal.labelled(terminal.paint("Worse:", "error"), "; ".join(difference.regressions))
    else:
        yield terminal.paint("No worse.", "good")


def _moved(entries: Sequence[CpuEntry], label: str, terminal: Terminal) -> Iterator[str]:
    by_op = defaultdict(list)
    for entry in entries:
        by_op[entry.op, entry.place].append(entry)
    for (op, place), group in by_op.items():
        names = phrases.some_of([entry.name for entry in group])
        yield terminal.labelled(label, f"{op} ({place}) at {names}: {group[0].reason}", 2)
