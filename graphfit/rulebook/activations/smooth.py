"""Smooth activations in simpler operators. No intermediate value overflows before the result does."""

from graphfit.graph import Node
from graphfit.numerics.guards import magnifier_of
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import Term
from graphfit.rulebook.activations._formulas import log1p, spelled_out_gelu

# A minimax fit of atanh(erf(x)) / x in x**2, on [0, 4]. The relative error of erf is under 1e-7.
ERF_COEFFICIENTS = (
    *(1.12837927, 0.102769055, -1.91827188e-4, -6.19789356e-4),
    *(8.76397902e-5, -5.66901581e-6, 1.4189305e-7),
)
ERF_SATURATION = 4.0
SOFTSIGN_UNIT = 2.0**-3


@rule("decompose-softsign", root="Softsign", cures_only=True)
def decompose_softsign(node: Node, build: Builder) -> Proposal:
    """Write Softsign as x / (1 + |x|), with both sides made smaller if the target fails on large divisors."""
    x, ceiling = Term.of(node, build), build.ceiling_for("Div")
    unit = 1.0 if build.arithmetic.stays_within(x.tensor, 1 - ceiling, ceiling - 1) else SOFTSIGN_UNIT
    x = x * unit
    return (x / (unit + abs(x))).tensor


@rule("decompose-softplus", root="Softplus", cures_only=True)
def decompose_softplus(node: Node, build: Builder) -> Proposal:
    """Write Softplus as Relu(x) + log(1 + exp(-|x|)).

    The plain log(1 + exp(x)) overflows in float16 from x = 11. Here the exponent is never positive, and
    what the sum 1 + exp(-|x|) rounds away is added back, so that small results keep their precision.
    """
    x = Term.of(node, build)
    return (x.maximum(0) + log1p((-abs(x)).decayed())).tensor


@rule("decompose-mish", root="Mish", cures_only=True)
def decompose_mish(node: Node, build: Builder) -> Proposal:
    """Write Mish as x * Tanh(Softplus(x)), or with Exp alone where the target's Softplus is absent or coarse.

    With a = exp(min(x, 0)), b = exp(-max(x, 0)) and p = a * (a + 2 * b), the gate is p / (p + 2 * b**2).
    """
    x = Term.of(node, build)
    if "Softplus" not in build.arithmetic.coarse and (soft := x.decayed("Softplus")).accepted:
        return (x * soft.op("Tanh")).tensor
    a, b = x.decayed(most=0), (-x.maximum(0)).decayed()
    twice = b * 2
    p = a * (a + twice)
    return (x * (p / (p + twice * b))).tensor


@rule("decompose-swish", root="Swish", cures_only=True)
def decompose_swish(node: Node, build: Builder) -> Proposal:
    """Write Swish (SiLU) as x * Sigmoid(alpha * x)."""
    x = Term.of(node, build)
    return (x * (x * float(node.attrs["alpha"])).op("Sigmoid")).tensor


@rule("decompose-gelu", root="Gelu", cures_only=True)
def decompose_gelu(node: Node, build: Builder) -> Proposal:
    """Write Gelu with Erf, or with Tanh if the node asks for that form.

    The two forms differ by up to 0.0005, so neither stands in for the other: see `approximate-gelu`.
    """
    return spelled_out_gelu(Term.of(node, build), node.attrs["approximate"] == "tanh").tensor


@rule("decompose-elu", root=("Celu", "Elu", "Selu"), cures_only=True)
def decompose_elu(node: Node, build: Builder) -> Proposal:
    """Write Elu with Exp, and Selu and Celu with Elu.

    Elu(x) is Relu(x) + alpha * (exp(min(x, 0)) - 1), Selu is gamma * Elu(x), and Celu is
    alpha * Elu(x / alpha). A Celu whose alpha is not positive is left alone.
    """
    x, alpha = Term.of(node, build), float(node.attrs["alpha"])
    if node.op == "Selu":
        return (x.op("Elu", alpha=alpha) * float(node.attrs["gamma"])).tensor
    if node.op == "Elu":
        return (x.maximum(0) + (x.decayed(most=0) - 1) * alpha).tensor
    if alpha <= 0:
        return Skip(f"alpha is {alpha}, not positive")
    if alpha >= 1:
        return ((x * (1 / alpha)).op("Elu", alpha=1.0) * alpha).tensor
    # Dividing a large x by a small alpha would overflow.
    return (x.maximum(0) + ((x.minimum(0) / alpha).decayed() - 1) * alpha).tensor


@rule("swap-sigmoid-and-tanh", root=("Sigmoid", "Tanh"), cures_only=True)
def swap_sigmoid_and_tanh(node: Node, build: Builder) -> Proposal:
    """Write Sigmoid with Tanh, or Tanh with Sigmoid: Tanh(x) = 2 * Sigmoid(2 * x) - 1.

    The error is the rounding of a number near 1, also where the result is near 0. So it does not apply
    ahead of a Log, a root or a division by the result.
    """
    x = Term.of(node, build)
    if reader := magnifier_of(node.output):
        return Skip(f"{reader.name} needs the digits of its smallest values")
    if node.op == "Tanh":
        return ((x * 2).op("Sigmoid") * 2 - 1).tensor
    return ((x * 0.5).op("Tanh") * 0.5 + 0.5).tensor


@rule("erf-to-tanh", root="Erf", cures_only=True)
def erf_to_tanh(node: Node, build: Builder) -> Proposal:
    """Compute Erf as the Tanh of a polynomial, to the precision of float32.

    Every runtime computes Erf from some polynomial. This one has a relative error under 1e-7, which is
    float32's own rounding, and beyond |x| = 4 Erf rounds to 1. It does not apply to float64.
    """
    if node.output.type_name not in ("float16", "float32"):
        return Skip(f"the polynomial is too coarse for {node.output.type_name}")
    # In terms of x / 4, no coefficient is too small for float16.
    scaled = Term.of(node, build).clip(-ERF_SATURATION, ERF_SATURATION) * (1 / ERF_SATURATION)
    *lower, highest = (c * ERF_SATURATION ** (2 * k + 1) for k, c in enumerate(ERF_COEFFICIENTS))
    square = scaled * scaled
    total = square * highest + lower.pop()
    for coefficient in reversed(lower):
        total = total * square + coefficient
    return (total * scaled).op("Tanh").tensor
