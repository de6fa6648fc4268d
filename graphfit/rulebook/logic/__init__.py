"""Comparisons, boolean operators and masks."""
