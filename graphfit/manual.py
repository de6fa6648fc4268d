"""The manual's entries on rules and findings, taken from the code that implements them."""

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any

from graphfit.files import StrPath
from graphfit.fixing import interface
from graphfit.linting import policy
from graphfit.linting.finding import catalogue
from graphfit.profiles.facts import computed_facts
from graphfit.profiles.facts.tensors import PROPERTIES
from graphfit.rewrite.catalogue import all_rules
from graphfit.rewrite.rule import Kind, Rule
from graphfit.rewrite.steps_before import FREEZE_SHAPES, MANUALS
from graphfit.simulate.checks import CHECKS
from graphfit.simulate.lowerings import LOWERINGS
from graphfit.simulate.policies import POLICIES

SCHEMA = 1
BOTH_FORMATS = ("onnx", "tflite")


@dataclass(frozen=True)
class Page:
    name: str
    text: str

    @property
    def summary(self) -> str:
        return " ".join(self.text.partition("\n\n")[0].split())

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **self.fields()}

    def fields(self) -> dict[str, Any]:
        return {**asdict(self), "summary": self.summary}


@dataclass(frozen=True)
class RulePage(Page):
    kind: str
    formats: tuple[str, ...]
    flag: str | None = None  # What asks for it, unless the search may choose it unasked.


@dataclass(frozen=True)
class FindingPage(Page):
    code: str
    severity: str


def rule_pages(extra: Sequence[StrPath | Rule] = ()) -> list[RulePage]:
    pages = [
        RulePage(
            r.name, r.manual, r.kind.value, r.formats, "--approximate" if r.kind is Kind.APPROXIMATE else None
        )
        for r in all_rules(extra)
    ]
    for name, text in MANUALS.items():
        formats, flag = (BOTH_FORMATS, "--shape") if name == FREEZE_SHAPES else (("onnx",), None)
        pages.append(RulePage(name, text, Kind.EXACT.value, formats, flag))
    for found in pkgutil.iter_modules(interface.__path__, f"{interface.__name__}."):
        module = import_module(found.name)
        if hasattr(module, "RULE"):
            text = inspect.getdoc(module) or ""
            pages.append(
                RulePage(
                    module.RULE,
                    text,
                    Kind.INTERFACE.value,
                    getattr(module, "FORMATS", BOTH_FORMATS),
                    module.FLAG,
                )
            )
    return sorted(pages, key=lambda page: page.name)


def finding_pages() -> list[FindingPage]:
    manuals = catalogue() | {manual.code: manual for manual in policy.MANUALS}
    return [FindingPage(m.name, m.text, code, m.severity) for code, m in sorted(manuals.items())]


def fact_meanings() -> dict[str, dict[str, str]]:
    """What a profile can name: the description of each fact, lowering, policy and check, by kind."""
    groups = {"Properties of a tensor": {name: f"{each.meaning}." for name, each in PROPERTIES.items()}}
    for name, function in sorted(computed_facts().items()):
        vendor = function.__module__.partition(".targets.")[2].partition(".")[0]
        heading = f"Facts of a node, for {vendor.capitalize()}" if vendor else "Facts of a node"
        groups.setdefault(heading, {})[name] = " ".join((function.__doc__ or "").split())
    parts: dict[str, Mapping[str, object]] = {
        "Lowerings": LOWERINGS.entries(),
        "Partition policies": POLICIES.entries(),
        "Checks of a partition": CHECKS.entries(),
    }
    for heading, entries in parts.items():
        functions = {name: getattr(entry, "function", entry) for name, entry in sorted(entries.items())}
        groups[heading] = {name: Page(name, each.__doc__ or "").summary for name, each in functions.items()}
    return groups
