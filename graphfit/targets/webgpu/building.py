"""WebGPU compiles on the device, so a bundle holds the model itself."""

from graphfit.building.packagers import COMPILED_MODEL, PACKAGERS, PROVIDER, Packager, provider_options

PACKAGERS.add(
    "ort-webgpu",
    Packager(
        PROVIDER,
        "onnxruntime with onnxruntime-ep-webgpu",
        lambda options: {**provider_options(options), "plugin": "onnxruntime_ep_webgpu"},
    ),
)
PACKAGERS.add("litert-webgpu", Packager(COMPILED_MODEL, "ai-edge-litert", lambda options: {"unit": "GPU"}))
