"""Quantised operators that a target lacks, and needless changes of scale."""

from typing import Any

import numpy as np

from graphfit.formats.tflite.evaluate import real_values
from graphfit.formats.tflite.source import is_block_quantized
from graphfit.formats.tflite.views import CONVOLUTIONS, is_hybrid
from graphfit.graph import Node, Tensor
from graphfit.graph.views import keeps_scale
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rulebook.tflite._declare import approximate, cure, exact
from graphfit.rulebook.tflite._integers import (
    BYTES,
    Grid,
    magnitude_like,
    multiplied,
    requantized,
    with_negative_side,
)
from graphfit.rulebook.tflite._tables import TABULATED, Table

CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
HAVE_FLOAT_KERNELS = (
    *("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "PRELU", "LEAKY_RELU", "HARD_SWISH", "ABS", "RSQRT"),
    *("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "MEAN", "SUM", "AVERAGE_POOL_2D", "BATCH_MATMUL"),
    *("RESIZE_BILINEAR", "SQRT", "RELU_0_TO_1", *TABULATED),
)


@cure("tflite-activation-to-products", root=(*CLAMPS, "PRELU", "LEAKY_RELU", "ABS"))
def activation_to_products(node: Node, build: Builder) -> Proposal:
    """Write an 8-bit RELU, RELU6, ABS, LEAKY_RELU or PRELU with MUL and ADD, bit for bit.

    A MUL by 1 with a fused RELU rescales the positive side with the activation's own multiplier. The negative
    side is split off without rounding, multiplied by the slope in the same way, and added.
    """
    data = node.inputs[0]
    if data.type_name not in BYTES or data.dtype != node.output.dtype or node.is_constant:
        return None
    Grid.of(node.output)
    positive = multiplied(build, data, 1, 1, node.output, node.op if node.op in CLAMPS else "RELU")
    if node.op in CLAMPS:
        return positive
    if node.op == "PRELU":
        alpha, grid = node.inputs[1], Grid.of(node.inputs[1])
        return with_negative_side(
            build, positive, data, alpha.array().astype(np.int64) - grid.zero, grid.scale
        )
    slope = -1 if node.op == "ABS" else node.attrs["alpha"]
    return with_negative_side(build, positive, data, int(np.sign(slope)), abs(slope)) if slope else positive


@cure("tflite-extreme-to-sums", root=("MAXIMUM", "MINIMUM"))
def extreme_to_sums(node: Node, build: Builder) -> Proposal:
    """Write an 8-bit MAXIMUM as b + relu(a - b), and MINIMUM as a - relu(a - b), bit for bit.

    Both inputs and the output must have the same quantisation, so that nothing rounds.
    """
    if node.output.type_name not in BYTES or node.is_constant:
        return None
    if not keeps_scale(node, node.inputs):
        return Skip("its inputs are quantised differently")
    first, second = node.inputs
    excess = build.op("SUB", first, second, like=magnitude_like(first), fused_activation_function="RELU")
    op, base = ("ADD", second) if node.op == "MAXIMUM" else ("SUB", first)
    return build.op(op, base, excess, like=node.output)


@exact("tflite-drop-vanishing-addend", root=("ADD", "SUB"))
def drop_vanishing_addend(node: Node, _build: Builder) -> Proposal:
    """Drop the 8-bit addition of a constant far below one step, such as an epsilon, where the scale stays."""
    data, constant = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    if (
        data.type_name not in BYTES
        or data.is_constant
        or not constant.is_constant
        or not keeps_scale(node, [data])
    ):
        return None
    if node.attrs["fused_activation_function"] != "NONE" or (node.op == "SUB" and data is not node.inputs[0]):
        return None
    step = Grid.of(data).scale
    broadcasts = data.shape != node.output.shape or (constant.size > 1 and not data.is_static)
    vanishes = Grid.of(constant).scale <= step and np.abs(real_values(constant)).max(initial=0) < step / 8
    return data if vanishes and not broadcasts else None


def _twice_rescaled(node: Node) -> Tensor | None:
    first = node.inputs[0].made_by("QUANTIZE")
    return first.inputs[0] if first and first.inputs[0].quantization and not first.is_constant else None


def _rescale(build: Builder, data: Tensor, like: Tensor) -> Tensor:
    is_same = (data.dtype, data.quantization) == (like.dtype, like.quantization)
    return data if is_same else build.op("QUANTIZE", data, like=like)


@exact("tflite-merge-rescalings", root="QUANTIZE")
def merge_rescalings(node: Node, build: Builder) -> Proposal:
    """Merge two 8-bit QUANTIZE in a row into one or none, if all 256 inputs give the same results."""
    if (data := _twice_rescaled(node)) is None:
        return None
    source, middle, result = map(Grid.of, (data, node.inputs[0], node.output))
    halfway, direct = requantized(source.steps, source, middle), requantized(source.steps, source, result)
    both = None if halfway is None else requantized(halfway, middle, result)
    if both is None or direct is None or not np.array_equal(both, direct):
        return Skip("the first one rounds or clips")
    return _rescale(build, data, node.output)


@approximate("tflite-skip-rescaling", root="QUANTIZE", cures_only=False)
def skip_rescaling(node: Node, build: Builder) -> Proposal:
    """Merge two QUANTIZE of integers in a row, which loses the first one's rounding and clipping."""
    data = _twice_rescaled(node)
    return data and _rescale(build, data, node.output)


def _in_floats(node: Node, build: Builder) -> Tensor:
    inputs = [
        tensor
        if tensor.quantization is None
        else build.constant(real_values(tensor))
        if tensor.is_constant
        else build.op("DEQUANTIZE", tensor)
        for tensor in node.inputs
    ]
    return build.op("QUANTIZE", build.again(node, *inputs), like=node.output)


@cure("tflite-table-to-floats", root=tuple(TABULATED))
def table_to_floats(node: Node, build: Builder) -> Proposal:
    """Run an int8 EXP, LOG, ELU, GELU, LOGISTIC or TANH in floats, for a target that has only those.

    Their kernels tabulate the float function, so all 256 results stay, unless one lies near a tie.
    """
    if node.output.type_name != "int8" or node.is_constant:
        return None
    if not Table(Grid.of(node.inputs[0]), Grid.of(node.output), [node]).is_certain():
        return Skip("its rounding depends on the kernel")
    return _in_floats(node, build)


@approximate("tflite-operator-to-floats", root=HAVE_FLOAT_KERNELS)
def operator_to_floats(node: Node, build: Builder) -> Proposal:
    """Run a quantised operator between DEQUANTIZE and QUANTIZE, for a target that takes it only in floats.

    It then rounds once, so results may be a step away from the integer kernel's.
    """
    return _in_floats(node, build) if node.output.quantization and not node.is_constant else None


@approximate(
    "tflite-weights-to-floats", root=(*CONVOLUTIONS, "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL")
)
def weights_to_floats(node: Node, build: Builder) -> Proposal:
    """Give float weights to a layer with dynamic-range quantisation: float data and integer weights.

    The layer then no longer rounds its input to 8 bits, and its weights take four times the room.
    """
    data, weights, *rest = node.inputs
    if not is_hybrid(node) or weights.quantization is None or is_block_quantized(weights):
        return None
    if node.attrs.get("weights_format", "DEFAULT") != "DEFAULT":
        return None
    plain: dict[str, Any] = (
        {"asymmetric_quantize_inputs": False} if "asymmetric_quantize_inputs" in node.attrs else {}
    )
    return build.again(node, data, build.constant(real_values(weights)), *rest, like=node.output, **plain)
