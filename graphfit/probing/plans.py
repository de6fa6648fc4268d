"""How each toolchain is probed: with which cases, how hard, and with which options of its adapter."""

from graphfit.probing.cases import Cases, Plan
from graphfit.profiles import Profile
from graphfit.registry import Registry

# With its optimiser off, ONNX Runtime shows the provider each node as it was written.
ORT = Plan(options={"optimization": "off", "verbose": "0", "keep_warm": "1"})
#: By adapter. A vendor adds its own in a module called `probing`.
PLANS: Registry[Plan] = Registry(__name__, "probing")
PLANS.add("ort", ORT)
PLANS.add("litert-xnnpack", Plan(effort=0.5, rounds=5, pack=40, sizes=False))


def plan_for(adapter: str) -> Plan:
    return PLANS.entries().get(adapter, Plan())


def cases_for(profile: Profile, plan: Plan) -> Cases:
    if plan.cases:
        return plan.cases(plan)
    if profile.format == "onnx":
        from graphfit.probing.onnx.cases import OnnxCases

        return OnnxCases(plan, inlines=profile.runtime.inlines)
    from graphfit.probing.tflite.cases import TfliteCases

    return TfliteCases(profile)
