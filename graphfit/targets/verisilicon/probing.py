"""How the VX delegate is probed."""

from graphfit.probing.cases import Plan
from graphfit.probing.plans import PLANS

# The driver compiles shaders for each model, and names no case when it fails.
PLANS.add("vx-delegate", Plan(effort=0.2, rounds=2, pack=16, sizes=False, timeout=120))
