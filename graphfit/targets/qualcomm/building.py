"""A precompiled context for ONNX Runtime, and the output of LiteRT's plug-in."""

from graphfit.building.packagers import COMPILED_MODEL, PACKAGERS, Packager, provider_options

PACKAGERS.add(
    "ort-qnn",
    Packager(
        "graphfit.targets.qualcomm.script:open_model",
        "onnxruntime with onnxruntime-qnn",
        provider_options,
        suffix=".onnx",
        chip_option="soc_model",
    ),
)
PACKAGERS.add(
    "litert-qualcomm",
    Packager(
        COMPILED_MODEL,
        "ai-edge-litert, with libLiteRtDispatch_Qualcomm.so and the HTP's libraries",
        lambda options: {"unit": "NPU"},
        suffix=".tflite",
        chip_option="soc_model",
    ),
)
