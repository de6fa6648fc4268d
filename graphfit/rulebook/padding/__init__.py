"""Pad, and the padding of convolutions and pools."""
