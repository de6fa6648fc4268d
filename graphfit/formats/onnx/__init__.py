"""The ONNX format."""

from graphfit.formats.onnx.loading import read_onnx, read_proto

__all__ = ["read_onnx", "read_proto"]
