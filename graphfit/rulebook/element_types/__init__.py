"""Casts, and element types narrowed where that is provably safe."""
