"""Small charts as inline SVG."""

import math
from collections.abc import Mapping, Sequence

from graphfit.report.document import escape

#: Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
WIDTH, LEFT, RIGHT, TOP = 720, 50, 690, 50
BAR_PITCH, PLOT_HEIGHT = 42, 150


def _ticks(largest: float) -> list[float]:
    """Round numbers from zero to just past `largest`."""
    rough = (largest if largest > 0 else 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * index for index in range(max(1, math.ceil(largest / step)) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _rule(x1: float, y1: float, x2: float, y2: float, stroke: str = "#8884") -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" stroke="{stroke}"/>'


def _chart(title: str, names: Sequence[str], height: float, body: Sequence[str]) -> str:
    legend, x = [], float(LEFT)
    for name, colour in zip(names, COLOURS, strict=False):
        legend += [f'<rect x="{x}" y="24" width="10" height="10" fill="{colour}"/>', _text(x + 14, 33, name)]
        x += 28 + 6.2 * len(name)
    opening = f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{escape(title)}">'
    return "".join([opening, _text(LEFT, 14, title), *legend, *body, "</svg>"])


def bars(title: str, rows: Sequence[tuple[str, Mapping[str, float], float]]) -> str:
    """For each row: its label, the parts of its bar, and a value to mark."""
    names = list(dict.fromkeys(name for _, parts, _ in rows for name in parts))
    ticks = _ticks(max(max(sum(parts.values()), mark) for _, parts, mark in rows))
    scale, bottom = (RIGHT - LEFT) / ticks[-1], TOP + BAR_PITCH * len(rows)
    body = []
    for tick in ticks:
        x = LEFT + tick * scale
        body += [_rule(x, TOP, x, bottom), _text(x, bottom + 14, f"{tick:g}", "middle")]
    for index, (label, parts, mark) in enumerate(rows):
        x, y = float(LEFT), TOP + BAR_PITCH * index + 18
        body.append(_text(LEFT + 3, y - 5, label))
        for name, value in parts.items():
            place = f'x="{x:.1f}" y="{y}" width="{value * scale:.1f}" height="16"'
            tip = f"<title>{escape(name)}: {value:.4g}</title>"
            body.append(f'<rect {place} fill="{COLOURS[names.index(name)]}">{tip}</rect>')
            x += value * scale
        body.append(_rule(LEFT + mark * scale, y - 2, LEFT + mark * scale, y + 18, "currentColor"))
    return _chart(title, names, bottom + 20, body)


def lines(title: str, seconds: Sequence[float], series: Mapping[str, Sequence[float]]) -> str:
    """The series that change most, if there are more than colours."""
    names = sorted(series, key=lambda name: min(series[name]) - max(series[name]))[: len(COLOURS)]
    across, up = _ticks(seconds[-1]), _ticks(max(max(series[name]) for name in names))
    bottom = TOP + PLOT_HEIGHT

    def x_of(time: float) -> float:
        return LEFT + time / across[-1] * (RIGHT - LEFT)

    def y_of(value: float) -> float:
        return bottom - max(value, 0) / up[-1] * PLOT_HEIGHT

    body = [_text(x_of(tick), bottom + 16, f"{tick:g} s", "middle") for tick in across]
    for tick in up:
        body += [
            _rule(LEFT, y_of(tick), RIGHT, y_of(tick)),
            _text(LEFT - 6, y_of(tick) + 4, f"{tick:g}", "end"),
        ]
    for name, colour in zip(names, COLOURS, strict=False):
        points = " ".join(f"{x_of(t):.1f},{y_of(v):.1f}" for t, v in zip(seconds, series[name], strict=True))
        body.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
    return _chart(title, names, bottom + 22, body)
