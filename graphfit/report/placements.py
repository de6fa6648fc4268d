"""Real and predicted placements, in words."""

from collections.abc import Sequence

from graphfit.report.document import Bullets
from graphfit.report.phrases import some_of
from graphfit.runtimes import PlacedNode, Placement
from graphfit.wording import counted

MOST_GROUPS = 8


def summary(placement: Placement | None) -> str:
    if placement is None:
        return "-"
    if not placement.loads:
        return "does not load"
    return f"{counted(placement.partitions, 'partition')}, {counted(len(placement.cpu), 'CPU node')}"


def cpu_nodes(nodes: Sequence[PlacedNode]) -> Bullets:
    """One line for each operator type."""
    groups: dict[str, list[PlacedNode]] = {}
    for node in nodes:
        groups.setdefault(node.op, []).append(node)
    lines = []
    for op, members in sorted(groups.items(), key=lambda group: -len(group[1]))[:MOST_GROUPS]:
        names = some_of([node.name or "unnamed" for node in members])
        reason = next((f": {node.reason}" for node in members if node.reason), "")
        lines.append(f"{op} ({names}){reason}")
    rest = len(groups) - MOST_GROUPS
    return Bullets(lines + [f"{counted(rest, 'other operator type')}; --format json lists all"] * (rest > 0))
