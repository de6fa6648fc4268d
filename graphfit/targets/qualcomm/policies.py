"""The QNN provider groups in waves, and gives up a partition that is one lone conversion."""

from __future__ import annotations

from collections.abc import Sequence

from graphfit.graph import Node
from graphfit.profiles import Profile
from graphfit.simulate.policies import Labels, policy
from graphfit.simulate.policies.waves import waves


@policy("qnn")
def qnn(nodes: Sequence[Node], labels: Labels, profile: Profile) -> list[list[Node]]:
    """As `waves`, less a partition that is one lone QuantizeLinear or DequantizeLinear."""
    return [
        steps
        for steps in waves(nodes, labels, profile)
        if len(steps) > 1 or steps[0].op_type not in ("QuantizeLinear", "DequantizeLinear")
    ]
