"""Probe cases for ONNX."""
