"""A finding, and the catalogue of their codes.

A detector is a generator marked with `@detector`, whose docstring is the manual that `explain` prints. Those
in graphfit.linting.findings are found by themselves, and `detect` runs them. A later stage adds its own
codes to the catalogue with `document`, and makes findings with the `Manual` that it gets back.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from graphfit.graph import Node
from graphfit.registry import Registry

if TYPE_CHECKING:
    from graphfit.simulate.simulation import Simulation

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Source:
    """Where a node comes from, as far as its exporter recorded that."""

    file: str | None = None
    line: int | None = None
    module: str | None = None
    in_project: bool = False  # The file is here, and is given from the working folder.

    def __str__(self) -> str:
        return " in ".join(filter(None, (self.file and f"{self.file}:{self.line}", self.module)))


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    nodes: tuple[str, ...] = ()
    fix: str | None = None  # The rule that removes it. The simulator knows no rules, and leaves this out.
    sources: tuple[Source, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"nodes": list(self.nodes), "sources": [dict(vars(s)) for s in self.sources]}


@dataclass(frozen=True)
class Manual:
    code: str
    name: str
    severity: Severity
    text: str

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]

    def finding(self, message: str, nodes: Iterable[Node] = (), fix: str | None = None) -> Finding:
        return Finding(self.code, self.severity, message, tuple({node.name: None for node in nodes}), fix)


Detected = Iterator[tuple[str, Iterable[Node]]]
Detector = Callable[["Simulation"], Detected]
_MANUALS: Registry[Manual] = Registry("graphfit.linting.findings", "findings")
_DETECTORS: dict[str, Detector] = {}


def document(code: str, name: str, severity: Severity, text: str) -> Manual:
    """Add a code to the catalogue. The first line of `text` is its summary."""
    manual = Manual(code, name, severity, inspect.cleandoc(text))
    _MANUALS.add(code, manual)
    return manual


def detector(code: str, severity: Severity) -> Callable[[Detector], Detector]:
    """The function yields a message and the user's nodes for each finding."""

    def register(function: Detector) -> Detector:
        document(code, function.__name__.replace("_", "-"), severity, function.__doc__ or "")
        _DETECTORS[code] = function
        return function

    return register


def catalogue() -> dict[str, Manual]:
    return dict(sorted(_MANUALS.entries().items()))


def detect(simulation: Simulation) -> list[Finding]:
    """Errors first, and among those of one severity the blockers first, largest gain first."""
    manuals = catalogue()
    findings = [
        manual.finding(message, nodes)
        for code, manual in manuals.items()
        if code in _DETECTORS
        for message, nodes in _DETECTORS[code](simulation)
    ]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
