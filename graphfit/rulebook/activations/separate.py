"""Put a Relu, which changes no probability, between a Softmax and the product that reads it.

A compiler that fuses attention, and fails on some forms of it or repeats shared keys on the CPU, then
builds the three layers apart.
"""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, rule


@rule("separate-attention", root="Softmax", cures_only=True)
def separate_attention(softmax: Node, build: Builder) -> Proposal:
    reader = softmax.output.only_consumer
    if reader is None or reader.op != "MatMul":
        return None
    return build.op("Relu", build.again(softmax, softmax.inputs[0]))
