"""ONNX Runtime's own fused operators, which its optimiser leaves in a model, back in standard ones."""
