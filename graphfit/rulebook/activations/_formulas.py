"""Pieces that several activations share."""

import math

from graphfit.rewrite.term import Term

# The Tanh form of GELU is x * (1 + tanh(GELU_LINEAR * x + GELU_CUBIC * x**3)) / 2.
GELU_LINEAR = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


def log1p(small: Term) -> Term:
    """log(1 + small), for values from -1 to about 2. What the sum rounds away is added back."""
    total = small + 1
    return total.op("Log") + (small - (total - 1))


def spelled_out_gelu(x: Term, is_tanh: bool) -> Term:
    """In the order in which exporters write it, which is the one that vendors' compilers look for."""
    gate = (x * (x * x * GELU_CUBIC + GELU_LINEAR)).op("Tanh") if is_tanh else (x / math.sqrt(2)).op("Erf")
    return x * 0.5 * (gate + 1)
