"""Piecewise linear activations in simpler operators."""

import math

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import BOTH_FORMATS, Term


@rule("decompose-hard-swish", root="HardSwish", cures_only=True)
def decompose_hard_swish(node: Node, build: Builder) -> Proposal:
    """Write HardSwish as HardSigmoid(x) * x, with a slope of 1/6."""
    x = Term.of(node, build)
    return (x.op("HardSigmoid", alpha=1 / 6, beta=0.5) * x).tensor


@rule("gate-first", root="Mul", cures_only=True)
def gate_first(node: Node, build: Builder) -> Proposal:
    """Write x * HardSigmoid(x) as HardSigmoid(x) * x.

    A compiler that fuses the pair into HardSwish may take the wrong operand for x in the other order.
    """
    x, gate = node.inputs
    made = gate.made_by("HardSigmoid")
    return build.op("Mul", gate, x) if made and made.inputs[0] is x else None


@rule("decompose-hard-sigmoid", root="HardSigmoid", cures_only=True)
def decompose_hard_sigmoid(node: Node, build: Builder) -> Proposal:
    """Write HardSigmoid as a Clip of alpha * x + beta to [0, 1], or as a scaled Relu6 if need be."""
    x, alpha, beta = Term.of(node, build), float(node.attrs["alpha"]), float(node.attrs["beta"])
    if (clipped := (x * alpha + beta).clip(0, 1)).accepted:
        return clipped.tensor
    return ((x * (6 * alpha) + 6 * beta).clip(0, 6) * (1 / 6)).tensor


@rule("decompose-leaky-relu", root=("LeakyRelu", "PRelu"), formats=BOTH_FORMATS, cures_only=True)
def decompose_leaky_relu(node: Node, build: Builder) -> Proposal:
    """Write LeakyRelu or PRelu as Relu(x) - slope * Relu(-x), which holds for any slope.

    Integer inputs are left alone, since the most negative one has no opposite.
    """
    x = Term.of(node, build)
    if not x.tensor.is_float:
        return Skip(f"{x.tensor.name} is not a float")
    slope = node.attrs["alpha"] if node.kind == "LeakyRelu" else node.inputs[1]
    return (x.maximum(0) - (-x).maximum(0) * slope).tensor


@rule("swap-leaky-relu-and-prelu", root=("LeakyRelu", "PRelu"), formats=BOTH_FORMATS, cures_only=True)
def swap_leaky_relu_and_prelu(node: Node, build: Builder) -> Proposal:
    """Write LeakyRelu as PRelu, or a PRelu whose slopes are one constant as LeakyRelu."""
    x = Term.of(node, build)
    if node.kind == "LeakyRelu":
        return x.op("PRelu", np.full([1] * min(x.rank, 1), node.attrs["alpha"])).tensor
    slope = node.inputs[1].scalar()
    # The attribute is a float32, which a float64 slope may not fit.
    if slope is None or x.tensor.type_name not in ("float16", "float32"):
        return None
    return x.op("LeakyRelu", alpha=float(slope)).tensor


@rule("decompose-thresholded-relu", root="ThresholdedRelu", cures_only=True)
def decompose_thresholded_relu(node: Node, build: Builder) -> Proposal:
    """Write ThresholdedRelu as max(x, alpha) times the mask x > alpha, so that -inf gives 0."""
    x, alpha = Term.of(node, build), node.attrs["alpha"]
    return (x.maximum(alpha) * x.op("Greater", alpha).cast(x.dtype)).tensor


@rule("decompose-shrink", root="Shrink", cures_only=True)
def decompose_shrink(node: Node, build: Builder) -> Proposal:
    """Write Shrink as x - Clip(x, -lambda, lambda), or with two masks if its bias is not lambda.

    Integer inputs and a negative lambda are left alone.
    """
    x, bias, limit = Term.of(node, build), node.attrs["bias"], node.attrs["lambd"]
    if not x.tensor.is_float or limit < 0:
        return Skip("it is not a Shrink of floats by a positive lambda")
    if bias == limit:
        return (x - x.clip(-limit, limit)).tensor
    above, below = x.op("Greater", limit).cast(x.dtype), x.op("Less", -limit).cast(x.dtype)
    kept = x * (above + below)
    return (kept + (below - above) * bias if bias else kept).tensor


@rule("clip-to-min-max", root=("Clip", "Relu"), cures_only=True, min_opset=8)
def clip_to_min_max(node: Node, build: Builder) -> Proposal:
    """Write Clip or Relu with Max and Min, which also take bounds that are computed at run time.

    Max comes first, so that the upper bound wins if the two cross, as it does in Clip.
    """
    x = Term.of(node, build)
    if node.kind == "Relu":
        return x.op("Max", 0).tensor
    for name, op, open_end in (("min", "Max", -math.inf), ("max", "Min", math.inf)):
        bound: Tensor | float | None = node.attrs.get(name, node.input(name))
        number = bound.scalar() if isinstance(bound, Tensor) else bound
        if isinstance(bound, Tensor) and bound.rank > x.rank:
            bound = build.reshape(bound, ())
        if bound is not None and number != open_end:
            x = x.op(op, bound)
    return x.tensor


@rule("min-max-to-clip", root=("Max", "Min"), formats=BOTH_FORMATS, cures_only=True)
def min_max_to_clip(node: Node, build: Builder) -> Proposal:
    """Write the Max or Min of a float tensor and one constant number as Relu or Clip."""
    if len(node.inputs) != 2 or not node.output.is_float:
        return None
    data, bound = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    number = bound.scalar()
    if number is None or math.isnan(number) or data.shape != node.output.shape or bound.size != 1:
        return None
    x = Term(build, data)
    return (x.maximum(number) if node.kind == "Max" else x.minimum(number)).tensor


@rule("merge-clips", root=("Clip", "Relu"))
def merge_clips(node: Node, build: Builder) -> Proposal:
    """Merge two Clips or Relus in a row, with constant bounds, into one Clip."""
    first = node.inputs[0].made_by("Clip", "Relu")
    if first is None or not node.output.is_float:
        return None
    low, high = clip_bounds(node)
    merged = [min(max(bound, low), high) for bound in clip_bounds(first)]
    x = Term.of(first, build)
    return (x.maximum(0) if merged == [0, math.inf] else x.clip(min(merged), merged[1])).tensor


def clip_bounds(node: Node) -> tuple[float, float]:
    if node.kind == "Relu":
        return 0.0, math.inf
    low, high = node.arg("min", -math.inf), node.arg("max", math.inf)
    return float(np.asarray(low).item()), float(np.asarray(high).item())
