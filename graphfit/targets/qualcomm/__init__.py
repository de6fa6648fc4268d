"""Qualcomm's Hexagon NPUs, through ONNX Runtime's QNN provider and LiteRT's plug-in."""
