"""Find normalisations that an exporter has spelled out.

Besides saving work, a target's own kernel keeps its sums in more precision than float16.
"""

from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.views import reduced_axes
from graphfit.rewrite import Builder, Kind, Proposal, Replace, rule
from graphfit.rewrite.term import FLOAT16_MAX
from graphfit.rulebook._polynomials import polynomial
from graphfit.rulebook.activations.piecewise import clip_bounds


@dataclass(frozen=True)
class RootMeanSquare:
    """`result` is `data / sqrt(mean(data**2) + epsilon)`, with the mean over `axis` and all after it."""

    data: Tensor
    axis: int
    epsilon: float
    result: Tensor


def _first_trailing_axis(mean: Node) -> int | None:
    axes, rank = reduced_axes(mean), mean.inputs[0].rank
    return axes[0] if axes and mean.attrs["keepdims"] and axes == list(range(axes[0], rank)) else None


def _other_input(node: Node, known: Tensor) -> Tensor:
    return node.inputs[1] if node.inputs[0] is known else node.inputs[0]


def root_mean_square(mean: Node) -> RootMeanSquare | None:
    square, axis = mean.inputs[0].made_by("Mul", "Pow"), _first_trailing_axis(mean)
    if square is None or axis is None or mean.output.type_name not in ("float16", "float32"):
        return None
    data, shift = square.inputs[0], mean.output.only_consumer
    if polynomial(square.output, data) != {(2, 0): 1} or shift is None or shift.op != "Add":
        return None
    epsilon = polynomial(_other_input(shift, mean.output), data)
    if epsilon is None or epsilon.keys() != {(0, 0)} or epsilon[0, 0] <= 0:
        return None
    result = _quotient(data, shift.output)
    return RootMeanSquare(data, axis, epsilon[0, 0], result) if result else None


def _quotient(data: Tensor, variance: Tensor) -> Tensor | None:
    """`data / sqrt(variance)`, by way of Sqrt, Pow, Reciprocal, Div and Mul in any usual order."""
    current, power = variance, 1.0
    while (node := current.only_consumer) is not None:
        if node.op == "Div" and node.inputs == [data, current]:
            return node.output if power == 0.5 else None
        if node.op == "Mul" and _other_input(node, current) is data:
            return node.output if power == -0.5 else None
        if node.op in ("Reciprocal", "Sqrt"):
            power *= 0.5 if node.op == "Sqrt" else -1
        elif node.op == "Pow" and node.inputs[1].scalar() in (0.5, -0.5):
            power *= node.inputs[1].scalar()
        elif node.op == "Div" and node.inputs[0].scalar() == 1:
            power = -power
        else:
            return None
        if node.output.shape != current.shape:
            return None
        current = node.output
    return None


def _absorb(op: str, result: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Array | None]:
    """Step over a following Mul or Add whose constant varies only along the normalised axes."""
    node = result.only_consumer
    if node is None or node.op != op or not (weights := _other_input(node, result)).is_constant:
        return result, None
    leading = max(weights.rank - len(dims), 0)
    if node.output.shape != result.shape or any(size != 1 for size in weights.dims[:leading]):
        return result, None
    return node.output, np.broadcast_to(weights.array().reshape(weights.dims[leading:]), dims).copy()


def _normalized_dims(found: RootMeanSquare) -> tuple[int, ...]:
    return tuple(found.data.dim(axis) for axis in range(found.axis, found.data.rank))


@rule("fuse-layer-norm", root="ReduceMean", min_opset=17)
def fuse_layer_norm(variance: Node, build: Builder) -> Proposal:
    """Put LayerNormalization in place of (x - mean) / sqrt(variance + epsilon), with its scale and bias.

    Both means must be over the same trailing axes and keep them. Epsilon must be inside the root.
    """
    found = root_mean_square(variance)
    centring = found.data.made_by("Sub") if found else None
    if found is None or centring is None:
        return None
    x, mean = centring.inputs[0], centring.inputs[1].made_by("ReduceMean")
    if mean is None or mean.inputs[0] is not x or _first_trailing_axis(mean) != found.axis:
        return None
    dims = _normalized_dims(found)
    result, scale = _absorb("Mul", found.result, dims)
    result, bias = _absorb("Add", result, dims)
    weights = [
        np.ones(dims, x.dtype) if scale is None else scale,
        np.zeros(dims, x.dtype) if bias is None else bias,
    ]
    build.fused.add(x.name)
    fused = build.op("LayerNormalization", x, *weights, axis=-len(dims), epsilon=found.epsilon)
    return Replace({result: fused})


def _guarded(mean: Node) -> RootMeanSquare | None:
    """As `guard-norm` leaves it: both x and the root of epsilon are divided by a peak, which cancels out."""
    square, shift = mean.inputs[0].made_by("Mul"), mean.output.only_consumer
    axis = _first_trailing_axis(mean)
    if square is None or axis is None or shift is None or shift.op != "Add":
        return None
    pair = square, _other_input(shift, mean.output).made_by("Mul")
    scaled, margin = (
        each.inputs[0].made_by("Div") if each and each.inputs[0] is each.inputs[1] else None for each in pair
    )
    if scaled is None or margin is None or scaled.inputs[1] is not margin.inputs[1]:
        return None
    peak, root = scaled.inputs[1], margin.inputs[0].scalar()
    is_positive = (clip := peak.made_by("Clip")) is not None and clip_bounds(clip)[0] > 0
    result = _quotient(scaled.output, shift.output)
    if not (root and result and is_positive and peak.shape == mean.output.shape):
        return None
    return RootMeanSquare(scaled.inputs[0], axis, root**2, result)


def is_rms_norm(mean: Node) -> bool:
    """As against the second half of a layer normalisation."""
    found = root_mean_square(mean) or _guarded(mean)
    centring = found.data.made_by("Sub") if found else None
    return found is not None and not (centring and centring.inputs[1].made_by("ReduceMean"))


@rule("fuse-rms-norm", root="ReduceMean", min_opset=23)
def fuse_rms_norm(mean: Node, build: Builder) -> Proposal:
    """Put RMSNormalization in place of x / sqrt(mean(x**2) + epsilon) over trailing axes, with its scale."""
    found = root_mean_square(mean) or _guarded(mean)
    if found is None or not is_rms_norm(mean):
        return None
    dims = _normalized_dims(found)
    result, scale = _absorb("Mul", found.result, dims)
    weights = np.ones(dims, found.data.dtype) if scale is None else scale
    build.fused.add(found.data.name)
    fused = build.op("RMSNormalization", found.data, weights, axis=-len(dims), epsilon=found.epsilon)
    return Replace({result: fused})


@rule("fuse-l2-norm", root="ReduceL2", kind=Kind.APPROXIMATE, cures_only=True)
def fuse_l2_norm(norm: Node, build: Builder) -> Proposal:
    """Put LpNormalization in place of x / ReduceL2(x) along one axis, also as PyTorch's `normalize` writes
    it.

    The two differ only for a vector of zeros, which then gives zeros instead of 0 / 0, and for one shorter
    than the lower bound that `normalize` puts on the norm. A bound above 1e-6 is left alone.
    """
    x, divisor, axes = norm.inputs[0], norm.output, reduced_axes(norm)
    if len(axes) != 1 or not norm.attrs["keepdims"] or not x.is_float:
        return None
    while (reader := divisor.only_consumer) is not None and reader.op in ("Clip", "Expand"):
        if reader.op == "Clip" and (clip_bounds(reader)[0] > 1e-6 or clip_bounds(reader)[1] < FLOAT16_MAX):
            return None
        divisor = reader.output
    if (
        reader is None
        or reader.op != "Div"
        or reader.inputs != [x, divisor]
        or reader.output.shape != x.shape
    ):
        return None
    return Replace({reader.output: build.op("LpNormalization", x, axis=axes[0], p=2)})
