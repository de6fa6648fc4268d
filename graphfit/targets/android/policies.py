"""ONNX Runtime's NNAPI provider picks its partitions, and NNAPI then splits each among its devices."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from graphfit.graph import Node
from graphfit.profiles import Profile
from graphfit.simulate.policies import Labels, policy
from graphfit.simulate.policies.waves import waves


@policy("nnapi")
def nnapi(nodes: Sequence[Node], labels: Labels, profile: Profile) -> list[list[Node]]:
    """As `waves`, less a partition that is one of `options.lone_ops` or reads only constants; by device."""
    lone_ops = profile.partitioning.options.get("lone_ops", ())
    offered = waves(nodes, dict.fromkeys(labels, "NNAPI"), profile)
    kept = {node: labels[node] for steps in offered if _is_kept(steps, lone_ops) for node in steps}
    return waves(nodes, kept, profile)


def _is_kept(steps: list[Node], lone_ops: Collection[str]) -> bool:
    # A QDQ group is one step here, but several nodes to the provider.
    if len(steps) == 1 and steps[0].op in lone_ops and steps[0].output.type_name not in ("uint8", "int8"):
        return False
    inside = set(steps)
    return any(not t.is_constant and t.producer not in inside for step in steps for t in step.reads())
