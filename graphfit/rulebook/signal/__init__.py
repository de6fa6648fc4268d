"""Fourier transforms as the matrix products and convolutions that accelerators have."""
