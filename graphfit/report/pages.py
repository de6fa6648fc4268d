"""The manual's pages as Markdown, which also reads well in a terminal."""

from collections.abc import Mapping, Sequence

from graphfit.manual import FindingPage, RulePage

GENERATED = (
    "<!-- Generated from the code by `python docs/generate.py`. Edit the docstring, not this file. -->"
)


def markdown_page(page: FindingPage | RulePage, level: int = 1) -> str:
    if isinstance(page, FindingPage):
        title, facts = f"{page.code} {page.name}", f"Severity: {page.severity}."
    else:
        flag = f" Asked for by `{page.flag}`." if page.flag else ""
        title, facts = page.name, f"Kind: {page.kind}. Formats: {', '.join(page.formats)}.{flag}"
    return f"{'#' * level} {title}\n\n{facts}\n\n{page.text}\n"


def generated_files(
    rules: Sequence[RulePage], findings: Sequence[FindingPage], facts: Mapping[str, Mapping[str, str]]
) -> dict[str, str]:
    """The text of each generated file, by its path in the repository."""
    rows = [
        f"| [{p.name}]({p.name}.md) | {p.kind} | {', '.join(p.formats)} | {_cell(p.summary)} |" for p in rules
    ]
    index = [
        "# Rules\n",
        "An exact rule keeps the results, up to float rounding. An approximate rule changes them, and needs",
        "`--approximate`. An interface rule changes what the caller feeds or gets, and needs its own flag.\n",
        "| rule | kind | formats | what it does |\n| --- | --- | --- | --- |",
        *rows,
    ]
    intro = "# Findings\n\nOnly an error makes `lint` exit 1. A code never changes its meaning.\n"
    files = {f"rules/{page.name}.md": markdown_page(page) for page in rules}
    files["rules/README.md"] = "\n".join(index) + "\n"
    files["docs/findings.md"] = "\n".join([intro, *(markdown_page(page, 2) for page in findings)])
    files["device_profiles/README.md"] = _facts_page(facts)
    return {path: f"{GENERATED}\n{text}" for path, text in files.items()}


def _facts_page(groups: Mapping[str, Mapping[str, str]]) -> str:
    lines = [
        "# Facts, lowerings and policies",
        "",
        "What a [profile](../docs/profiles.md) can name, besides a node's settings.",
    ]
    for heading, meanings in groups.items():
        lines += ["", f"## {heading}", "", "| name | meaning |", "| --- | --- |"]
        lines += [f"| `{name}` | {_cell(meaning)} |" for name, meaning in meanings.items()]
    return "\n".join(lines) + "\n"


def _cell(text: str) -> str:
    return text.replace("|", "\\|")
