"""Exact conversions between quantisation schemes."""
