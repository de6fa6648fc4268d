"""What a rule is written with. See docs/python.md."""

from graphfit.rewrite.builder import Builder
from graphfit.rewrite.rule import Kind, Proposal, Replace, Skip, rule
from graphfit.rewrite.term import Term

__all__ = ["Builder", "Kind", "Proposal", "Replace", "Skip", "Term", "rule"]
