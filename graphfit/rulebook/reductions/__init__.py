"""Reductions, running sums and searches along an axis."""
