"""Compare a rewritten model with its original: on the CPU for exactness, and on the target for placement."""

from graphfit.validation.feeds import Feed
from graphfit.validation.interface import interface_changes
from graphfit.validation.metrics import OutputError
from graphfit.validation.reference import Comparison, Reference

__all__ = ["Comparison", "Feed", "OutputError", "Reference", "interface_changes"]
