"""`explain`: the manual's page on one finding or rule."""

from collections.abc import Sequence

from graphfit.errors import InputError, suggest
from graphfit.files import StrPath
from graphfit.manual import FindingPage, RulePage, finding_pages, rule_pages
from graphfit.rewrite.former_names import FORMER_NAMES
from graphfit.rewrite.rule import Rule


def explain(code: str, *, rules: Sequence[StrPath | Rule] = ()) -> FindingPage | RulePage:
    """`code` is a finding's code or name, or a rule's name."""
    pages: dict[str, FindingPage | RulePage] = {page.name: page for page in rule_pages(rules)}
    pages = {old: pages[names[0]] for old, names in FORMER_NAMES.items()} | pages
    pages |= {key: page for page in finding_pages() for key in (page.code, page.name)}
    for key, page in pages.items():
        if key.casefold() == code.strip().casefold():
            return page
    raise InputError(f"no finding or rule is called '{code}'{suggest(code, pages)}")
