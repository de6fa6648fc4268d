"""The axes of a reduction."""

from graphfit.graph.views import reduced_axes

__all__ = ["reduced_axes"]
