"""The toolchains that graphfit can drive."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from graphfit.errors import InputError, suggest


@dataclass(frozen=True)
class Adapter:
    format: Literal["onnx", "tflite"]
    #: The worker's module and class.
    backend: str
    install: str
    defaults: Mapping[str, str] = field(default_factory=dict)
    required: str | None = None
    #: The `graphfit setup` entry that says where it lives.
    setup: str | None = None
    #: False for a compiler, which gives a verdict and no outputs.
    runs: bool = True

    @property
    def is_ort(self) -> bool:
        return self.backend == ORT


ORT, LITERT = "ort:OrtSession", "litert:InterpreterSession"
VULKAN_HINT = "a Vulkan driver (`graphfit setup webgpu` installs one that needs no GPU)"

ADAPTERS = {
    "ort-cpu": Adapter("onnx", ORT, "pip install onnxruntime"),
    "ort-qnn": Adapter(
        "onnx",
        ORT,
        "pip install 'graphfit[qnn]'",
        {"provider": "QNNExecutionProvider", "soc_model": "57", "htp_arch": "75", "verbose": "1"},
    ),
    "ort-webgpu": Adapter(
        "onnx",
        ORT,
        f"pip install 'graphfit[webgpu]', and {VULKAN_HINT}",
        {"provider": "WebGpuExecutionProvider"},
        setup="webgpu",
    ),
    "ort": Adapter(
        "onnx", ORT, "use a build of ONNX Runtime that has it, here or through --device", required="provider"
    ),
    "rknn": Adapter("onnx", "rockchip:RknnSession", "graphfit setup rknn", {"chip": "rk3588"}, setup="rknn"),
    "litert-cpu": Adapter("tflite", LITERT, "pip install ai-edge-litert"),
    "litert-xnnpack": Adapter("tflite", LITERT, "pip install ai-edge-litert", {"kernels": "xnnpack"}),
    "litert-delegate": Adapter(
        "tflite",
        LITERT,
        "give the vendor's library with --delegate PATH, here or on a --device",
        required="path",
    ),
    # Its options are flags of benchmark_model, such as use_gpu or use_nnapi.
    "litert-android": Adapter("tflite", "", "attach a phone and give --device adb://SERIAL", runs=False),
    "litert-webgpu": Adapter(
        "tflite", "litert_gpu:GpuSession", f"pip install ai-edge-litert, and {VULKAN_HINT}", setup="webgpu"
    ),
    "litert-qualcomm": Adapter(
        "tflite",
        "compilers:QualcommSession",
        "pip install 'graphfit[qnn]' && graphfit setup litert-qualcomm",
        {"soc_model": "SM8650"},
        setup="litert-qualcomm",
        runs=False,
    ),
    "vela": Adapter(
        "tflite",
        "compilers:VelaSession",
        "pip install 'graphfit[ethos-u]'",
        {"accelerator": "ethos-u55-128"},
        runs=False,
    ),
}
CPU_ADAPTERS = {"onnx": "ort-cpu", "tflite": "litert-cpu"}


def find_adapter(name: str) -> Adapter:
    if name not in ADAPTERS:
        raise InputError(f"no toolchain adapter is named '{name}'{suggest(name, ADAPTERS)}")
    return ADAPTERS[name]
