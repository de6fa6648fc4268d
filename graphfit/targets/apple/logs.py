"""Core ML's lines, for `inspect`."""

from graphfit.inspecting.accelerators import Accelerator, add_accelerators

add_accelerators(Accelerator("CoreML", "onnx", "coreml", ("coreml",), shows=r"\bcoreml_execution_provider\."))
