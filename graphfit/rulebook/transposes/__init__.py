"""Transposes: merged, cancelled, moved and absorbed."""
