"""How each toolchain is probed: with which cases, how hard, and with which options of its adapter."""

from graphfit.probing.cases import Cases, Plan
from graphfit.profiles import Profile

# With its optimiser off, ONNX Runtime shows the provider each node as it was written.
ORT = Plan(options={"optimization": "off", "verbose": "0", "keep_warm": "1"})
# HTP's compiler takes seconds over one large tensor, so only one operator of each kind is bisected.
SIZED_ON_QNN = (
    *("Add", "ArgMax", "AveragePool", "Concat", "Conv", "ConvTranspose", "Gather", "GlobalAveragePool"),
    *("LayerNormalization", "MatMul", "MaxPool", "ReduceMean", "Resize", "Softmax", "Split", "TopK"),
    "Transpose",
)
# Not those that get Transposes: whether these cancel depends on the neighbours, which the simulator follows.
SIZED_ON_RKNN = (
    *("Add", "AveragePool", "Concat", "Conv", "ConvTranspose", "Gather", "Gemm", "GlobalAveragePool"),
    *("GlobalMaxPool", "MaxPool", "Resize", "Slice", "Softmax", "Split"),
)
SIZED_ON_VELA = ("ARG_MAX", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN")
PLANS = {
    "ort": ORT,
    "ort-qnn": Plan(options=ORT.options, sizes=SIZED_ON_QNN),
    "ort-webgpu": Plan(options=ORT.options, quantized=False, sizes=False),
    "rknn": Plan(pack=12, sizes=SIZED_ON_RKNN, fails_first=True, timeout=10),
    "litert-xnnpack": Plan(effort=0.5, rounds=5, pack=40, sizes=False),
    # Partitioning alone is seven times as fast as compiling, and is where the plug-in asks QNN.
    "litert-qualcomm": Plan(options={"stage": "partition"}, effort=0.3, rounds=3, pack=120, sizes=False),
    # Random combinations crash it often, and each crash is slow to single out.
    "litert-webgpu": Plan(effort=0.3, rounds=0, pack=120, sizes=False),
    # The default allocator searches for seconds among many unconnected tensors.
    "vela": Plan(
        options={"allocator": "Greedy"}, effort=0.4, rounds=4, pack=40, sizes=SIZED_ON_VELA, timeout=60
    ),
}


def plan_for(adapter: str) -> Plan:
    return PLANS.get(adapter, Plan())


def cases_for(profile: Profile, plan: Plan) -> Cases:
    if profile.toolchain and profile.toolchain.adapter == "rknn":
        from graphfit.targets.rockchip.probing import RknnCases

        return RknnCases(plan)
    if profile.format == "onnx":
        from graphfit.probing.onnx.cases import OnnxCases

        return OnnxCases(plan, inlines=profile.runtime.inlines)
    from graphfit.probing.tflite.cases import TfliteCases

    return TfliteCases(profile)
