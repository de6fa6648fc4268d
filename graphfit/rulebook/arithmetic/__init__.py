"""Elementwise arithmetic and mathematical functions, in terms of those that a target has."""
