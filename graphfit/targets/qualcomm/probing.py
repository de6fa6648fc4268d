"""How Qualcomm's toolchains are probed."""

from graphfit.probing.cases import Plan
from graphfit.probing.plans import ORT, PLANS

# HTP's compiler takes seconds over one large tensor, so only one operator of each kind is bisected.
SIZED = (
    *("Add", "ArgMax", "AveragePool", "Concat", "Conv", "ConvTranspose", "Gather", "GlobalAveragePool"),
    *("LayerNormalization", "MatMul", "MaxPool", "ReduceMean", "Resize", "Softmax", "Split", "TopK"),
    "Transpose",
)
PLANS.add("ort-qnn", Plan(options=ORT.options, sizes=SIZED))
# Partitioning alone is seven times as fast as compiling, and is where the plug-in asks QNN.
PLANS.add(
    "litert-qualcomm", Plan(options={"stage": "partition"}, effort=0.3, rounds=3, pack=120, sizes=False)
)
