"""WebGPU, through ONNX Runtime's provider and LiteRT's accelerator."""
