"""Why a piece of ONNX cannot be used. In a file that is bad input; in a rule's proposal, a skip."""

from graphfit.graph import Unknown


class Invalid(Unknown):
    """It breaks ONNX's rules, or one of our limits."""


class Misfit(Invalid):
    """A node cannot take the shapes that reach it."""
