"""How the WebGPU toolchains are probed."""

from graphfit.probing.cases import Plan
from graphfit.probing.plans import ORT, PLANS

PLANS.add("ort-webgpu", Plan(options=ORT.options, quantized=False, sizes=False))
# Random combinations crash it often, and each crash is slow to single out.
PLANS.add("litert-webgpu", Plan(effort=0.3, rounds=0, pack=120, sizes=False))
