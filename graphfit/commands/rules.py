"""`rules`: what `fix` can do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphfit.files import StrPath
from graphfit.manual import SCHEMA, RulePage, rule_pages
from graphfit.rewrite.rule import Rule


@dataclass(frozen=True)
class RuleList:
    rules: tuple[RulePage, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "rules": [page.fields() for page in self.rules]}


def rules(rules: Sequence[StrPath | Rule] = ()) -> RuleList:
    """The built-in and installed rules, with those in the given files."""
    return RuleList(tuple(rule_pages(rules)))
