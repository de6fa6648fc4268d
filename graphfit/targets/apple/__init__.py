"""Core ML, through ONNX Runtime's provider."""
