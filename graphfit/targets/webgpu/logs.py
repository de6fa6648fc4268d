"""WebGPU's lines, for `inspect`."""

from graphfit.inspecting.accelerators import Accelerator, add_accelerators

NO_ADAPTER = "(?:No adapters found|Failed to get a WebGPU adapter).*"

add_accelerators(
    Accelerator(
        "WebGpu", "onnx", "webgpu", ("webgpu",), r"\bwebgpu_(?:execution_provider|context)\.", NO_ADAPTER
    ),
    Accelerator("WebGPU", "tflite", "webgpu", ("webgpu",), "delegate_webgpu|Created a WebGPU environment"),
)
