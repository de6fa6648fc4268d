"""A report as a list of blocks, so that its content is written once for text, Markdown and HTML."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from graphfit.wording import printable


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    #: Empty for a list of names and values.
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Figure:
    """Shown only in HTML."""

    svg: str


Block = str | Heading | Table | Bullets | Figure


def _aligned(table: Table) -> list[str]:
    rows = [
        [printable(cell) for cell in row]
        for row in ([table.header] if table.header else []) + list(table.rows)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def as_text(blocks: Sequence[Block]) -> str:
    lines: list[str] = []
    for block in blocks:
        if isinstance(block, Heading):
            lines += ["", printable(block.text)]
        elif isinstance(block, Table):
            lines += _aligned(block)
        elif isinstance(block, Bullets):
            lines += [f"  - {printable(item)}" for item in block.items]
        elif isinstance(block, str):
            lines.append(printable(block))
    return "\n".join(lines).strip("\n")


def escape(text: str) -> str:
    """Text for an HTML page."""
    return html.escape(printable(text))


def markdown_text(text: str) -> str:
    """Text for Markdown, where GitHub also reads mentions, references and formulas."""
    return re.sub(r"([\\`*\[\]<>|&~@#$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))


def as_markdown(title: str, blocks: Sequence[Block]) -> str:
    parts = [f"# {markdown_text(title)}"]
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"## {markdown_text(block.text)}")
        elif isinstance(block, Table) and block.rows:
            header = block.header or [""] * len(block.rows[0])
            rows = [header, ["---"] * len(header), *block.rows]
            parts.append("\n".join(f"| {' | '.join(map(markdown_text, row))} |" for row in rows))
        elif isinstance(block, Bullets):
            parts.append("\n".join(f"- {markdown_text(item)}" for item in block.items))
        elif isinstance(block, str):
            parts.append(markdown_text(block))
    return "\n\n".join(parts) + "\n"


STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.15rem; margin-top: 2rem; }
h1, p, li { overflow-wrap: anywhere; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #8884; }
svg { display: block; width: 100%; min-width: 36rem; max-width: 48rem; margin: 1rem 0; }
svg text { fill: currentColor; font-size: 12px; }
"""


def as_html(title: str, blocks: Sequence[Block]) -> str:
    """One file, with no script and nothing to fetch."""
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{STYLE}</style><main><h1>{escape(title)}</h1>",
    ]
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"<h2>{escape(block.text)}</h2>")
        elif isinstance(block, Table):
            rows = [_html_row("th", block.header)] * bool(block.header) + [
                _html_row("td", row) for row in block.rows
            ]
            parts.append(f'<div class="scroll"><table>{"".join(rows)}</table></div>')
        elif isinstance(block, Bullets):
            parts.append(f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in block.items)}</ul>")
        elif isinstance(block, Figure):
            parts.append(f'<div class="scroll">{block.svg}</div>')
        else:
            parts.append(f"<p>{escape(block)}</p>")
    return "\n".join([*parts, "</main></html>\n"])


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
