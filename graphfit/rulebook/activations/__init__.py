"""Activations: taken apart where a target lacks them, and put together where it has them."""
