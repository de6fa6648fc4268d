"""Reorder independent nodes, so that those on the CPU do not interrupt those on the accelerator.

Some compilers run a model in the order of its file. An embedding lookup on the CPU then cuts the model in
two, merely because the arithmetic on an attention mask was written before it. No node changes.

It acts on the whole graph, after the other rules, and only if there are then fewer partitions.
"""

from graphfit.rewrite.rule import Kind, Rule
from graphfit.rewrite.schedule import REORDER_NODES

# It has no root: the search itself applies it, with `graphfit.rewrite.schedule`.
reorder_nodes = Rule(REORDER_NODES, (), Kind.EXACT, ("onnx",), lambda _node, _build: None, __doc__.strip())
