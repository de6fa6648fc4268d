"""One offline HTML page that draws where a model runs. Names from the model are escaped."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files

from graphfit.linting.picture import Box, Link, Picture
from graphfit.linting.result import LintResult
from graphfit.report import phrases
from graphfit.report.document import escape

BOX_WIDTH, BOX_HEIGHT, GAP_X, GAP_Y, MARGIN = 210, 46, 18, 40, 12
LANE_WIDTH, MOST_LANES = 9, 12
BOXES_PER_ROW = 3
LABEL_LENGTH = 30
MOST_LISTED_NODES = 200
PLACES = ("accelerator", "island", "head", "tail")
POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
Point = tuple[float, float]


def page(title: str, rows: Sequence[Sequence[tuple[str, LintResult]]], notes: Sequence[str] = ()) -> str:
    """Each row holds the results to show side by side, each with a label such as "before"."""
    assets = files("graphfit.report")
    style, script = (assets.joinpath(f"islands_page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    legend = "".join(f'<span class="key {place}">{place}</span>' for place in PLACES)
    body = "".join(f'<div class="row">{"".join(_section(*each) for each in row)}</div>' for row in rows)
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style></head><body><main>"
        f"<h1>{escape(title)}</h1><p>{legend} A thicker line carries more bytes. This is a prediction from "
        f"the target's profile.</p>{''.join(f'<p>{escape(note)}</p>' for note in notes)}{body}</main>"
        '<aside id="panel" aria-live="polite"><p>Click a box for its nodes, reason and cure.</p></aside>'
        f"<script>{script}</script></body></html>"
    )


def _section(label: str, result: LintResult) -> str:
    if result.picture is None:
        raise ValueError("lint with picture=True to draw a result")
    findings = "".join(
        f'<li><b class="{finding.severity}">{finding.code}</b> {escape(finding.message)}</li>'
        for finding in result.findings
    )
    return (
        f"<section><h2>{escape(label)}</h2>"
        f'<p class="verdict {"fits" if result.fits else "error"}">{escape(phrases.state(result))}</p>'
        f"<p>{escape(phrases.shares(result))}</p>{_strip(result.picture)}"
        + (
            f"<details><summary>Findings ({len(result.findings)})</summary><ul>{findings}</ul></details>"
            * bool(findings)
        )
        + f"{_drawing(result.picture)}<div hidden>{''.join(_panels(result, result.picture))}</div></section>"
    )


def _strip(picture: Picture) -> str:
    """The whole model in one bar, in running order."""
    total, start, parts = sum(count for _, count in picture.runs) or 1, 0, []
    for box, count in picture.runs:
        place = picture.boxes[box].place
        # One CPU node among thousands must still be seen, so it is drawn wider, and on top.
        width = max(count / total * 100, 0 if place == "accelerator" else 0.4)
        extent = f'x="{start / total * 100:.3f}%" width="{width:.3f}%" height="100%"'
        parts.append((place != "accelerator", f'<rect class="{place}" data-box="{box}" {extent}/>'))
        start += count
    bars = "".join(bar for _, bar in sorted(parts))
    return f'<svg class="strip" role="img" aria-label="Nodes in running order">{bars}</svg>'


def _positions(picture: Picture) -> dict[int, Point]:
    """The top left of each box. A wide layer wraps, and a box sits near the boxes that feed it."""
    layers, sources = defaultdict(list), defaultdict(list)
    for index, box in enumerate(picture.boxes):
        layers[box.layer].append(index)
    for link in picture.links:
        sources[link.destination].append(link.source)
    columns = min(BOXES_PER_ROW, max(map(len, layers.values())))
    corners: dict[int, Point] = {}

    def pull(index: int) -> float:
        placed = [corners[source][0] for source in sources[index] if source in corners]
        return sum(placed) / len(placed) if placed else 0

    y = MARGIN
    for _, members in sorted(layers.items()):
        members.sort(key=pull)
        for start in range(0, len(members), BOXES_PER_ROW):
            row = members[start : start + BOXES_PER_ROW]
            for column, index in enumerate(row):
                corners[index] = MARGIN + (column + (columns - len(row)) / 2) * (BOX_WIDTH + GAP_X), y
            y += BOX_HEIGHT + GAP_Y
    return corners


def _drawing(picture: Picture) -> str:
    corners = _positions(picture)
    right = max(x for x, _ in corners.values()) + BOX_WIDTH
    height = max(y for _, y in corners.values()) + BOX_HEIGHT + MARGIN
    width = right + GAP_X + LANE_WIDTH * MOST_LANES // 2 + 70
    links = "".join(_link(link, corners, right) for link in picture.links)
    boxes = "".join(_box(index, box, corners[index]) for index, box in enumerate(picture.boxes))
    return (
        f'<svg class="graph" viewBox="0 0 {width:.0f} {height:.0f}" width="{width:.0f}">{links}{boxes}</svg>'
    )


def _link(link: Link, corners: dict[int, Point], right: float) -> str:
    (x1, y1), (x2, y2) = corners[link.source], corners[link.destination]
    rows = round((y2 - y1) / (BOX_HEIGHT + GAP_Y))
    if rows == 1:
        x1, y1, x2 = x1 + BOX_WIDTH / 2, y1 + BOX_HEIGHT, x2 + BOX_WIDTH / 2
        path = f"M{x1},{y1} C{x1},{y1 + GAP_Y / 2} {x2},{y2 - GAP_Y / 2} {x2},{y2}"
        label = (x1 + x2) / 2 + 10, (y1 + y2) / 2 + 4
    else:
        # Round the side, so that it passes behind no box.
        lane = right + GAP_X + LANE_WIDTH * min(abs(rows), MOST_LANES) / 2
        x1, y1, x2, y2 = x1 + BOX_WIDTH, y1 + BOX_HEIGHT * 0.7, x2 + BOX_WIDTH, y2 + BOX_HEIGHT * 0.3
        path = f"M{x1},{y1} Q{lane},{y1} {lane},{y1 + GAP_Y} L{lane},{y2 - GAP_Y} Q{lane},{y2} {x2},{y2}"
        label = lane + 8, (y1 + y2) / 2
    thickness = min(14, 1 + math.sqrt(link.bytes or 0) / 150) if link.is_crossing else 1
    hint = escape(f"{phrases.some_of(link.tensors)}: {phrases.size(link.bytes)}")
    text = f'<text x="{label[0]}" y="{label[1]}">{phrases.size(link.bytes)}</text>' * link.is_crossing
    kind = "link crossing" if link.is_crossing else "link"
    return (
        f'<g class="{kind}"><title>{hint}</title><path d="{path}" stroke-width="{thickness:.1f}"/>{text}</g>'
    )


def _box(index: int, box: Box, corner: Point) -> str:
    def short(text: str) -> str:
        return escape(text if len(text) <= LABEL_LENGTH else f"...{text[3 - LABEL_LENGTH :]}")

    return (
        f'<g class="box" data-box="{index}" tabindex="0" role="button" transform="translate{corner}">'
        f'<rect class="{box.place}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="6"/>'
        f'<text class="title" x="10" y="19">{short(box.title)}</text>'
        f'<text x="10" y="36">{short(box.subtitle)}</text></g>'
    )


def _panels(result: LintResult, picture: Picture) -> Iterator[str]:
    reasons = {entry.name: entry.reason for entry in result.cpu}
    cures = {name: phrases.cure(None, cause) for cause in reversed(result.blockers) for name in cause.nodes}
    for index, box in enumerate(picture.boxes):
        by_cause = defaultdict(list)
        for name, op in box.nodes:
            is_cpu = box.place != "accelerator"
            by_cause[(reasons.get(name), cures.get(name)) if is_cpu else (None, None)].append((name, op))
        parts = [f'<h2>{escape(box.title)}</h2><p><span class="key {box.place}">{box.place}</span></p>']
        for (reason, cure), nodes in list(by_cause.items())[:MOST_LISTED_NODES]:
            parts += [
                f"<p><b>{key}:</b> {escape(text)}</p>"
                for key, text in (("Why", reason), ("Cure", cure))
                if text
            ]
            items = [
                f"<li><b>{escape(op)}</b> {escape(_with_source(name, result))}</li>"
                for name, op in nodes[:MOST_LISTED_NODES]
            ]
            more = f"<li>and {len(nodes) - len(items):,} more</li>" * (len(nodes) > len(items))
            parts.append(f"<ul>{''.join(items)}{more}</ul>")
        yield f'<div data-panel="{index}">{"".join(parts)}</div>'


def _with_source(name: str, result: LintResult) -> str:
    return f"{name}, from {result.sources[name]}" if name in result.sources else name
