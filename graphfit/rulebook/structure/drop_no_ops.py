"""Drop Identity, and Dropout outside training.

One that gives a graph output its name stays, where no other node can. A Dropout whose mask is read
stays too, unless it is known to be all true.
"""

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip, rule

FIRST_WITH_DEFINED_MASK = 12


@rule("drop-no-op", root=("Identity", "Dropout"))
def drop_no_op(node: Node, build: Builder) -> Proposal:
    data = node.inputs[0]
    if node.op == "Dropout" and node.arg("training_mode") and node.arg("ratio", 0.5) != 0:
        return Skip("it drops values at random")
    if len(node.outputs) == 1 or not (node.outputs[1].consumers or node.outputs[1].is_output):
        can_be_renamed = data.producer is not None and not data.is_output and data.graph is node.graph
        return data if node.op == "Dropout" or can_be_renamed or not node.output.is_output else None
    if node.version < FIRST_WITH_DEFINED_MASK:
        return Skip("its mask is read, and this opset does not say what the mask holds")
    return [data, build.op("Expand", np.array(True), shape=list(data.dims))]
