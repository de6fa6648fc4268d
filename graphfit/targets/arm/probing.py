"""How Vela is probed."""

from graphfit.probing.cases import Plan
from graphfit.probing.plans import PLANS

SIZED = ("ARG_MAX", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN")
# The default allocator searches for seconds among many unconnected tensors.
PLANS.add(
    "vela", Plan(options={"allocator": "Greedy"}, effort=0.4, rounds=4, pack=40, sizes=SIZED, timeout=60)
)
