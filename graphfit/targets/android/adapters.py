"""ONNX Runtime's NNAPI provider."""

from graphfit.runtimes.adapters import ORT, Adapter, add_adapters

add_adapters(
    Adapter(
        "ort-nnapi",
        "onnx",
        ORT,
        "attach a phone that has onnxruntime_perf_test, and give --device adb://SERIAL",
        {"provider": "NnapiExecutionProvider"},
        on_device={"adb": "graphfit.targets.android.phone:NnapiPhone"},
    )
)
