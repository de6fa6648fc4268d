"""Probe cases for TFLite."""
