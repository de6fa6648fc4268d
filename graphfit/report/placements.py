"""Real and predicted placements, in words."""

from collections.abc import Sequence

from graphfit.report.document import Bullets
from graphfit.runtimes import PlacedNode, Placement

MOST_GROUPS, MOST_NAMES = 8, 3


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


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
        names = [node.name or "unnamed" for node in members[:MOST_NAMES]]
        more = f" and {len(members) - MOST_NAMES} more" if len(members) > MOST_NAMES else ""
        reason = next((f": {node.reason}" for node in members if node.reason), "")
        lines.append(f"{op} ({', '.join(names)}{more}){reason}")
    rest = len(groups) - MOST_GROUPS
    return Bullets(lines + [f"{counted(rest, 'other operator type')}; --format json lists all"] * (rest > 0))
