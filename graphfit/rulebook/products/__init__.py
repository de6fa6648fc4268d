"""Einsum, Gemm and MatMul in terms of one another, and their integer forms in floats."""
