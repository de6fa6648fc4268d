"""The nearest activation that a target has. These change results, so only `--approximate` allows them."""

from graphfit.graph import Node
from graphfit.rewrite import Builder, Kind, Proposal, rule
from graphfit.rewrite.term import Term

GELU_SIGMOID_SLOPE = 1.702
MISH_SIGMOID_SLOPE = 1.25


@rule("approximate-gelu", root="Gelu", kind=Kind.APPROXIMATE, cures_only=True)
def approximate_gelu(node: Node, build: Builder) -> Proposal:
    """Replace Gelu by its other form (error under 0.0005), or by x * Sigmoid(1.702 * x) (under 0.021)."""
    x = Term.of(node, build)
    other = x.op("Gelu", approximate="none" if node.attrs["approximate"] == "tanh" else "tanh")
    return (other if other.accepted else x * (x * GELU_SIGMOID_SLOPE).op("Sigmoid")).tensor


@rule("approximate-erf", root="Erf", kind=Kind.APPROXIMATE, cures_only=True)
def approximate_erf(node: Node, build: Builder) -> Proposal:
    """Replace Erf by Tanh(1.1284 * x + 0.1009 * x**3), as the Tanh form of GELU does (error under 0.0004)."""
    x = Term.of(node, build)
    return (x * (x * x * 0.100906 + 1.128379)).op("Tanh").tensor


@rule("approximate-sigmoid", root=("Sigmoid", "Tanh"), kind=Kind.APPROXIMATE, cures_only=True)
def approximate_sigmoid(node: Node, build: Builder) -> Proposal:
    """Replace Sigmoid by a HardSigmoid (error under 0.07), or Tanh by a Clip (under 0.14)."""
    x = Term.of(node, build)
    if node.op == "Tanh":
        return (x * 0.77).clip(-1, 1).tensor
    return x.op("HardSigmoid", alpha=0.1925, beta=0.5).tensor


@rule("approximate-mish", root="Mish", kind=Kind.APPROXIMATE, cures_only=True)
def approximate_mish(node: Node, build: Builder) -> Proposal:
    """Replace Mish by x * Sigmoid(1.25 * x + 0.45) (error under 0.05)."""
    x = Term.of(node, build)
    return (x * (x * MISH_SIGMOID_SLOPE + 0.45).op("Sigmoid")).tensor


@rule("approximate-softplus", root="Softplus", kind=Kind.APPROXIMATE, cures_only=True)
def approximate_softplus(node: Node, build: Builder) -> Proposal:
    """Replace Softplus by Relu(x) + 1.36 * Sigmoid(-1.12 * |x|) (error under 0.025)."""
    x = Term.of(node, build)
    return (x.maximum(0) + (abs(x) * -1.12).op("Sigmoid") * 1.36).tensor
