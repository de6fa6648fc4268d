"""The placement that an outside toolchain reports: `ok`, `error`, `partitions` and `cpu`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from graphfit.errors import ToolchainError, first_line
from graphfit.runtimes.placement import PlacedNode, Placement

FORM = '{"ok": true, "error": null, "partitions": 1, "cpu": [{"name": "act", "op": "Erf"}]}'


def read_report(
    report: Any, nodes: Sequence[PlacedNode], find: Callable[[str, str], PlacedNode]
) -> Placement:
    """All of `nodes` that it does not list are taken to be on the accelerator."""
    match report:
        case {"ok": False}:
            return Placement(loads=False, error=first_line(report.get("error") or "it gave no reason", 700))
        case {"ok": True, "partitions": int(partitions), "cpu": list(listed)} if partitions >= 0 and all(
            isinstance(each, dict) and isinstance(each.get("name"), str) and isinstance(each.get("op"), str)
            for each in listed
        ):
            cpu = tuple(
                replace(find(each["name"], each["op"]), reason=str(each.get("reason") or "") or None)
                for each in listed
            )
            left = {node.name for node in cpu}
            taken = tuple(node for node in nodes if partitions and node.name not in left)
            return Placement(loads=True, partitions=partitions, cpu=cpu, accelerator=taken)
    raise ToolchainError(f"the toolchain's last line must be like {FORM}, and is: {first_line(report)}")
