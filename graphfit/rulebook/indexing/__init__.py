"""Gathers, scatters and slices whose indices are known before the model runs."""
