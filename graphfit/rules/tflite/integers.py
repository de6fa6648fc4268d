"""Quantised operators that a target lacks, and needless changes of scale."""

from functools import partial

import numpy as np

from graphfit.formats.tflite.evaluate import real_values
from graphfit.graph import Array, Node, Quantization, Tensor
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rules._axes import accepted_form
from graphfit.rules._terms import Term
from graphfit.rules.tflite._declare import approximate, cure, exact
from graphfit.rules.tflite._integers import (
    BYTES,
    F32,
    Grid,
    magnitude_like,
    multiplied,
    requantized,
    rescaled,
    staircase,
    whole_numbers,
    with_negative_side,
)
from graphfit.rules.tflite._moves import keeps_scale, typed
from graphfit.rules.tflite._tables import COMPARE, TABULATED, Table
from graphfit.rules.tflite._windows import sweeps_of

CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
HAVE_FLOAT_KERNELS = (
    *("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "PRELU", "LEAKY_RELU", "HARD_SWISH", "ABS", "RSQRT"),
    *("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "MEAN", "SUM", "AVERAGE_POOL_2D", "BATCH_MATMUL"),
    *("RESIZE_BILINEAR", "SQRT", *TABULATED),
)
MAX_WINDOW = 1024
MAX_FLOAT_WINDOW = 81  # Beyond this, float32 rounding in the sum could outweigh the nudge.
COMPARISON_HEADROOM = 256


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


def _pool_as_depthwise(node: Node, build: Builder, weight: int) -> Tensor:
    data, (down, across) = node.inputs[0], sweeps_of(node)
    scale = F32(1 / (down.kernel * across.kernel * weight))
    shape = (1, down.kernel, across.kernel, data.dim(3))
    kernel = whole_numbers(build, np.full(shape, weight), scale, data)
    bias = build.constant(
        np.zeros(shape[3]), np.int32, Quantization((float(scale * Grid.of(data).scale),), (0,))
    )
    settings = {name: value for name, value in node.attrs.items() if not name.startswith("filter")}
    return build.op("DEPTHWISE_CONV_2D", data, kernel, bias, like=typed(node.output), **settings)


def _whole_windows(node: Node) -> int | None:
    """The pixels in each window of an int8 average, if none is cut by the border."""
    down, across = sweeps_of(node)
    if node.output.type_name != "int8" or not keeps_scale(node) or down.is_padded or across.is_padded:
        return None
    return down.kernel * across.kernel


@cure("tflite-average-to-depthwise", root="AVERAGE_POOL_2D")
def average_to_depthwise(node: Node, build: Builder) -> Proposal:
    """Write an int8 AVERAGE_POOL_2D over an odd number of pixels as a depthwise convolution, bit for bit.

    Every possible sum of a window is checked. An even number has ties, which the two kernels round
    differently. It does not apply where padding cuts a window.
    """
    count = _whole_windows(node)
    if count is None or count > MAX_WINDOW:
        return None
    if count % 2 == 0:
        return Skip("the two kernels round its ties differently")
    steps = Grid.of(node.output).steps
    sums = np.arange(steps[0] * count, steps[-1] * count + 1)
    wanted = (2 * sums + count) // (2 * count)

    def with_weight(weight: int) -> Tensor | None:
        results = (rescaled(sums * weight, F32(1 / (count * weight)), tie) for tie in (False, True))
        return (
            _pool_as_depthwise(node, build, weight)
            if all(np.array_equal(r, wanted) for r in results)
            else None
        )

    return accepted_form(build, [partial(with_weight, weight) for weight in (127, 113, 64)])


@approximate("tflite-even-average-to-depthwise", root="AVERAGE_POOL_2D")
def even_average_to_depthwise(node: Node, build: Builder) -> Proposal:
    """Write any int8 AVERAGE_POOL_2D without padding as a depthwise convolution. A tie may round the other
    way.
    """
    return _pool_as_depthwise(node, build, 127) if _whole_windows(node) else None


@cure("tflite-average-to-floats", root="AVERAGE_POOL_2D")
def average_to_floats(node: Node, build: Builder) -> Proposal:
    """Run an int8 AVERAGE_POOL_2D of up to 81 pixels in floats, bit for bit.

    The integer kernel rounds a tie away from the stored zero. So the average is nudged that way, by less than
    the distance between two possible averages, before it is quantised.
    """
    count = node.attrs["filter_height"] * node.attrs["filter_width"]
    if node.output.type_name != "int8" or not keeps_scale(node) or not 0 < count <= MAX_FLOAT_WINDOW:
        return None
    grid = Grid.of(node.output)
    average = Term(
        build, build.again(node, build.op("DEQUANTIZE", node.inputs[0]), fused_activation_function="NONE")
    )
    stored = average * float(1 / grid.scale) + grid.zero
    nudge = stored.op("RELU_N1_TO_1") * float(grid.scale / (4 * count))
    nudged = average.op("ADD", nudge, fused_activation_function=node.attrs["fused_activation_function"])
    return build.op("QUANTIZE", nudged.tensor, like=node.output)


@cure("tflite-threshold-to-convolutions", root=("SELECT", "SELECT_V2"))
def threshold_to_convolutions(node: Node, build: Builder) -> Proposal:
    """Replace an int8 comparison with a number, and the SELECT of that input or of numbers, by convolutions.

    The pair is a table of 256 results with a few bends, each of which takes one channel of a 1x1 convolution.
    """
    test = node.inputs[0].made_by(*COMPARE)
    if test is None or node.output.type_name != "int8" or not keeps_scale(node, node.inputs[1:]):
        return None
    variable = {tensor for tensor in (*test.inputs, *node.inputs[1:]) if tensor.scalar() is None}
    if len(variable) != 1 or (data := variable.pop()).is_constant or data.shape != node.output.shape:
        return None

    def steps(tensor: Tensor) -> Array:
        grid = Grid.of(tensor)
        return grid.steps if tensor is data else np.array(tensor.scalar() - grid.zero)

    if max(Grid.of(tensor).scale for tensor in test.inputs) >= 1:
        return Skip("the comparison's kernel cannot take a scale of 1 or more")
    sides = (rescaled(steps(tensor) * COMPARISON_HEADROOM, Grid.of(tensor).scale) for tensor in test.inputs)
    return staircase(
        build, data, np.where(COMPARE[test.op](*sides), *map(steps, node.inputs[1:])), node.output
    )
